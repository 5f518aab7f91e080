#include "stack/link/sockets/tcp_link.hpp"

#include <sys/epoll.h>

#include <array>

#include "stack/base/error.hpp"
#include "stack/link/sockets/tcp_socket.hpp"

namespace softrnic::link {
namespace {

/// Reading the one busy socket directly saves a system call on each message. The others are then
/// looked at this often.
constexpr uint32_t kStreakToFavour = 8;
constexpr Duration kEpollInterval = 20us;

}  // namespace

TcpLink::TcpLink(AddressFilter is_ours)
    : is_ours_(std::move(is_ours)),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")),
      inbound_(std::make_unique_for_overwrite<uint8_t[]>(kBufferSize)),
      outbound_(std::make_unique_for_overwrite<uint8_t[]>(kBufferSize)) {}

std::unique_ptr<net::Stream> TcpLink::bind(const net::Binding& binding) {
  return std::make_unique<TcpSocket>(*this, binding);
}

size_t TcpLink::receive(Time now) {
  if (streak_ == kStreakToFavour && now < last_epoll_ + kEpollInterval) {
    return favourite_->read(now) ? 1 : 0;
  }
  last_epoll_ = now;
  std::array<epoll_event, 32> events;
  const size_t count =
      size_t(std::max(epoll_wait(epoll_.get(), events.data(), events.size(), 0), 0));
  for (const epoll_event& event : std::span(events).first(count)) {
    auto* const socket = static_cast<TcpSocket*>(event.data.ptr);
    if (!socket->on_events(event.events, now)) continue;
    streak_ = socket == favourite_ ? std::min(streak_ + 1, kStreakToFavour) : 0;
    favourite_ = socket;
  }
  return count;
}

void TcpLink::flush(Time now) {
  if (starved_.empty() || now < retry_accept_) return;
  for (TcpSocket* const listener : std::exchange(starved_, {})) listener->pause(false);
}

void TcpLink::forget(TcpSocket& socket) {
  starved_.erase(&socket);
  if (favourite_ != &socket) return;
  favourite_ = nullptr;
  streak_ = 0;
}

}  // namespace softrnic::link
