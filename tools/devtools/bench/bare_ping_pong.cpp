// The floor for a ping-pong between two hosts on sockets: the packets of 8-byte SENDs, with no
// protocol. RoCE's take the system calls of the sockets link. The client prints the median of half
// a round trip, in microseconds.

#include <array>

#include "tools/devtools/bench/bare_peer.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

constexpr size_t kAckSize = 20;
constexpr size_t kSendSize = 24;
constexpr size_t kFpduSize = 32;

class Player {
 public:
  Player(bool is_roce, BarePeer& peer) : is_roce_(is_roce), peer_(peer) {}

  /// RoCE's ACK leaves ahead of the reply.
  void send(bool is_last) {
    bytes_.fill(is_last ? 1 : 0);
    if (!is_roce_)
      return void(checked(::send(peer_.stream.get(), bytes_.data(), kFpduSize, 0), "send"));
    for (const size_t size : {kAckSize, kSendSize}) {
      Writer(peer_.sender.reserve(peer_.flow, size).value().payload)
          .bytes(Bytes(bytes_).first(size));
      peer_.sender.commit();
    }
    peer_.sender.flush();
  }

  /// Polls for the peer's message, and returns whether that is its last.
  bool receive() {
    while (is_roce_) {
      if (peer_.trains.empty()) peer_.trains.fetch();
      if (peer_.trains.empty()) continue;
      const Bytes bytes = peer_.trains.front().bytes;
      peer_.trains.pop();
      if (bytes.size() >= kSendSize) return bytes.front() != 0;
    }
    while (true) {
      const ssize_t size = recv(peer_.stream.get(), bytes_.data(), bytes_.size(), MSG_DONTWAIT);
      if (size == 0) refuse(ECONNRESET, "the peer has gone");
      if (size > 0) return bytes_.front() != 0;
    }
  }

 private:
  bool is_roce_;
  BarePeer& peer_;
  std::array<uint8_t, kFpduSize> bytes_{};
};

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 4) refuse(EINVAL, "usage: RoCE|iWARP SECONDS -p PORT [SERVER]");
  bench::BarePeer peer({words.begin() + 2, words.end()});
  bench::Player player(words[0] == "RoCE", peer);
  if (!peer.is_client) {
    while (!player.receive()) player.send(false);
    return 0;
  }
  const auto round_trip = [&] {
    player.send(false);
    player.receive();
  };
  const Duration length = bench::from_seconds(std::stod(words[1]));
  fmt::print("{:.3f}\n", bench::time_round_trips(length, round_trip).median);
  player.send(true);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_ping_pong: %s\n", error.what());
  return 1;
}
