#include "rocev2/rc/send_window.hpp"

#include <algorithm>

namespace softrnic::roce {
namespace {

/// Requests may use this many units of a PeerBuffer. QPs of different MTUs pay different costs.
constexpr uint64_t kWhole = 1 << 24;
/// A turn starts with at least this much room, or contended QPs would trickle single packets.
constexpr uint64_t kLeastRoom = kWhole / 8;

constexpr uint32_t kLeastPackets = 8;
constexpr uint64_t kAcknowledgedPerGrowth = 8;

/// Half of the buffer is left for responses and for the part that a kernel is slow to give back.
size_t usable(size_t capacity) { return std::clamp<size_t>(capacity / 2, 1, kLeastRoom); }

}  // namespace

SendWindow::SendWindow(PeerBuffer& buffer, size_t capacity, std::function<void()> wake)
    : buffer_(buffer),
      wake_(std::move(wake)),
      packet_cost_(kWhole / usable(capacity)),
      basic_size_(uint32_t(std::min<size_t>(usable(capacity), kMostPackets))) {}

SendWindow::~SendWindow() {
  unlink();
  release_all();
}

uint32_t SendWindow::open_turn(uint64_t in_flight) {
  if (in_flight >= size()) {
    close_turn(0, renewed_);
    return 0;
  }
  if (probing_) return 1;
  auto& waiting = buffer_.waiting_;
  if (!has_room() || (!waiting.empty() && &waiting.front() != this)) {
    if (!is_linked()) waiting.push_back(*this);
    return 0;
  }
  const uint64_t open = size() - in_flight;
  const uint64_t room = kWhole * buffer_.scale - buffer_.used_;
  return uint32_t(open * packet_cost_ <= room ? open : std::max<uint64_t>(room / packet_cost_, 1));
}

void SendWindow::close_turn(uint64_t packets, Time now) {
  if (charged_ == 0) renewed_ = now;
  charged_ += packets;
  buffer_.used_ += packets * packet_cost_;
  unlink();
  wake_next();
}

void SendWindow::on_acknowledged(uint64_t packets, Time now) {
  probing_ = false;
  renewed_ = now;
  growth_ += packets;
  if (size_ != kMostPackets)
    size_ = uint32_t(std::min<uint64_t>(size_ + growth_ / kAcknowledgedPerGrowth, kMostPackets));
  growth_ %= kAcknowledgedPerGrowth;
  release(std::min(packets, charged_));
}

void SendWindow::on_loss(bool probe) {
  probing_ = probe;
  size_ = std::max(std::min(size_, largest()) / 2, kLeastPackets);
  release_all();
}

void SendWindow::on_single_loss() {
  size_ = std::min(size_, largest());
  size_ = std::max(size_ - size_ / 8, kLeastPackets);
}

bool SendWindow::has_room() const {
  return buffer_.used_ + kLeastRoom * buffer_.scale <= kWhole * buffer_.scale;
}

void SendWindow::release(uint64_t packets) {
  charged_ -= packets;
  buffer_.used_ -= packets * packet_cost_;
  wake_next();
}

void SendWindow::wake_next() {
  if (!buffer_.waiting_.empty() && has_room()) {
    static_cast<SendWindow&>(buffer_.waiting_.front()).wake_();
  }
}

}  // namespace softrnic::roce
