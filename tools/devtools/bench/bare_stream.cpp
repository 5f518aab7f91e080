// The floor for RoCE's bandwidth between two hosts on sockets: the packets of 64 KiB WRITEs at path
// MTU 4096, with one copy and a CRC at each end. The client prints the Gb/s that have arrived.

#include <poll.h>

#include <vector>

#include "stack/base/crc.hpp"
#include "tools/devtools/bench/bare_peer.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

constexpr size_t kPayload = 4096;
constexpr size_t kMessage = 64 << 10;
constexpr size_t kCrc = 4;

/// There is no window, so the buffers must be large whatever the system's limit. That needs root.
void force_buffers(const BarePeer& peer) {
  for (const int name : {SO_RCVBUFFORCE, SO_SNDBUFFORCE}) {
    checked(setsockopt(peer.datagrams.get(), SOL_SOCKET, name, &kSocketBuffer, sizeof(int)),
            "enlarge a socket's buffers");
  }
}

void send_for(BarePeer& peer, Duration length) {
  const std::vector<uint8_t> memory(kMessage, 1);
  for (const Time end = Clock::now() + length; Clock::now() < end;) {
    for (Reader in(memory); in.remaining() != 0;) {
      const size_t headers = in.remaining() == kMessage ? 28 : 12;
      const auto room = peer.sender.reserve(peer.flow, headers + kPayload + kCrc);
      if (!room) continue;
      const uint32_t crc = crc32_of_copy(&room->payload[headers], in.take(kPayload), 0);
      boost::endian::store_little_u32(room->payload.last(kCrc).data(), crc);
      peer.sender.commit();
    }
  }
}

/// Returns the Gb/s when the client has closed its half of the TCP connection.
double receive_all(BarePeer& peer) {
  std::vector<uint8_t> memory(kMessage);
  std::array<pollfd, 2> watched{{{peer.datagrams.get(), POLLIN}, {peer.stream.get(), POLLIN}}};
  uint64_t bytes = 0;
  checked(poll(watched.data(), watched.size(), -1), "poll");
  const Time start = Clock::now();
  while (watched[0].revents != 0) {
    for (peer.trains.fetch(); !peer.trains.empty(); peer.trains.pop()) {
      const link::Train& train = peer.trains.front();
      const size_t size = train.segment_size != 0 ? train.segment_size : train.bytes.size();
      for (Reader in(train.bytes); in.remaining() != 0; bytes += kPayload) {
        const Bytes tail = in.take(std::min(size, in.remaining())).last(kPayload + kCrc);
        if (crc32_of_copy(&memory[bytes % kMessage], tail.first(kPayload), 0) !=
            boost::endian::load_little_u32(&tail[kPayload])) {
          refuse(EIO, "a CRC is wrong");
        }
      }
    }
    checked(poll(watched.data(), watched.size(), -1), "poll");
  }
  return gigabits_per_second(bytes, Clock::now() - start);
}

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 3) refuse(EINVAL, "usage: SECONDS -p PORT [SERVER]");
  bench::BarePeer peer({words.begin() + 1, words.end()});
  bench::force_buffers(peer);
  double rate = 0;
  if (!peer.is_client) {
    rate = bench::receive_all(peer);
    checked(send(peer.stream.get(), &rate, sizeof rate, 0), "send");
    return 0;
  }
  bench::send_for(peer, bench::from_seconds(std::stod(words[0])));
  shutdown(peer.stream.get(), SHUT_WR);
  checked(recv(peer.stream.get(), &rate, sizeof rate, MSG_WAITALL), "receive");
  fmt::print("{:.3f}\n", rate);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_stream: %s\n", error.what());
  return 1;
}
