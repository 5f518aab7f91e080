// The floor for 1,000 iWARP QPs on sockets: as many fresh TCP connections on loopback, each with
// 64 KiB of memory at both ends. Prints the Gb/s, with a copy and a CRC at each end.

#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <CLI/CLI.hpp>
#include <vector>

#include "stack/base/crc.hpp"
#include "tools/devtools/bench/cores.hpp"
#include "tools/devtools/bench/endpoint.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

constexpr size_t kConnections = 1000;
constexpr size_t kMessage = 64 << 10;

/// One end of a connection, whose stream repeats its memory.
struct End {
  /// Returns the memory from the stream's position to the end of the message.
  MutableBytes rest() { return MutableBytes(memory).subspan(position % kMessage); }

  Descriptor socket;
  std::vector<uint8_t> memory = std::vector<uint8_t>(kMessage, 1);
  uint64_t position = 0;
  uint32_t crc = 0;
};

/// The connections take turns, with one message each.
void send_until(Time end, std::span<End> senders) {
  std::vector<uint8_t> buffer(kMessage);
  while (Clock::now() < end) {
    for (End& sender : senders) {
      sender.crc = crc32c_of_copy(buffer.data(), sender.memory, sender.crc);
      checked(send(sender.socket.get(), buffer.data(), buffer.size(), 0), "send");
    }
  }
  for (const End& sender : senders) shutdown(sender.socket.get(), SHUT_WR);
}

/// Returns the number of bytes.
uint64_t receive_all(int watcher) {
  std::vector<uint8_t> buffer(4 * kMessage);
  std::array<epoll_event, 64> events;
  uint64_t bytes = 0;
  for (size_t open = kConnections; open != 0;) {
    const int count = checked(epoll_wait(watcher, events.data(), events.size(), 0), "poll");
    for (const epoll_event& event : std::span(events).first(size_t(count))) {
      End& receiver = *static_cast<End*>(event.data.ptr);
      const auto size =
          size_t(checked(recv(receiver.socket.get(), buffer.data(), buffer.size(), 0), "receive"));
      for (Reader in(Bytes(buffer).first(size)); in.remaining() != 0;) {
        const Bytes part = in.take(std::min(in.remaining(), receiver.rest().size()));
        receiver.crc = crc32c_of_copy(receiver.rest().data(), part, receiver.crc);
        receiver.position += part.size();
      }
      bytes += size;
      if (size != 0) continue;
      // A reset leaves no port in TIME-WAIT, where it could be in the way of a later test.
      const linger reset{1, 0};
      setsockopt(receiver.socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
      receiver.socket = {};
      --open;
    }
  }
  return bytes;
}

double measure(Duration length) {
  raise_descriptor_limit();
  const Endpoint listener(SOCK_STREAM);
  checked(listen(listener.socket.get(), 1), "listen");
  const Descriptor watcher(checked(epoll_create1(0), "create an epoll instance"));
  std::vector<End> senders(kConnections);
  std::vector<End> receivers(kConnections);
  for (size_t index = 0; index < kConnections; ++index) {
    Endpoint client(SOCK_STREAM);
    client.set(SOL_TCP, TCP_NODELAY, 1);
    client.connect_to(listener);
    senders[index].socket = std::move(client.socket);
    End& receiver = receivers[index];
    receiver.socket =
        Descriptor(checked(accept(listener.socket.get(), nullptr, nullptr), "accept"));
    epoll_event event{EPOLLIN, {&receiver}};
    checked(epoll_ctl(watcher.get(), EPOLL_CTL_ADD, receiver.socket.get(), &event), "watch");
  }

  const Time start = Clock::now();
  std::jthread sending = on_other_core([&] { send_until(start + length, senders); });
  const uint64_t bytes = receive_all(watcher.get());
  const Duration taken = Clock::now() - start;
  sending.join();
  if (!std::ranges::equal(senders, receivers, {}, &End::crc, &End::crc))
    refuse(EIO, "a CRC is wrong");
  return gigabits_per_second(bytes, taken);
}

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic::bench;
  CLI::App app("Measures 64 KiB messages on 1,000 connections of the kernel's TCP.");
  double seconds = 1;
  app.add_option("--seconds", seconds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  fmt::print("{:.3f}\n", measure(from_seconds(seconds)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_connections: %s\n", error.what());
  return 1;
}
