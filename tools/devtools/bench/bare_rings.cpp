// What memif gives without RDMA when its rings are used in place, as softrnic uses them. Each test
// runs between two threads, and prints one number.

#include <CLI/CLI.hpp>
#include <cstring>
#include <map>

#include "stack/base/copy.hpp"
#include "stack/base/crc.hpp"
#include "stack/link/dpdk/port_spec.hpp"
#include "stack/link/memif/memif_port.hpp"
#include "stack/net/checksum.hpp"
#include "tools/devtools/bench/cores.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

/// A kind of frame has headers, a payload and a CRC, which begins at `crc_start`.
struct Shape {
  size_t headers;
  size_t payload;
  size_t crc_start;
  bool is_tcp = false;

  size_t size() const { return headers + payload + sizeof(uint32_t); }
  uint32_t crc(Bytes frame) const {
    const Bytes covered = frame.subspan(crc_start, headers + payload - crc_start);
    return is_tcp ? crc32c(covered) : crc32(covered);
  }
  static uint16_t checksum(Bytes frame) {
    constexpr size_t kTcpStart = 34;
    return net::transport_checksum({}, net::Protocol::kTcp, frame.subspan(kTcpStart));
  }
};

constexpr Shape kSend{54, 8, 42};
constexpr Shape kAck{58, 0, 42};
constexpr Shape kSmallWrite{70, 8, 42};
constexpr Shape kLongFpdu{82, 4128, 66, true};
constexpr Shape kWriteAtMtu1500{54, 1024, 42};
constexpr Shape kFpduAtMtu1500{82, 1428, 66, true};

class End {
 public:
  explicit End(const std::string& role) : port_(options_for(role), counters_) {}

  /// Returns when the peer has come.
  void send_first() {
    for (uint64_t dropped = UINT64_MAX;
         std::exchange(dropped, counters_[Drop::kLinkDown]) != counters_[Drop::kLinkDown];) {
      send(kAck);
      flush();
    }
  }

  void send(const Shape& shape) {
    MutableBytes frame;
    while ((frame = port_.reserve(shape.size())).empty()) port_.flush();
    std::memset(frame.data(), 1, shape.headers);
    copy_in_steps(&frame[shape.headers], {next_payload(shape.payload), shape.payload});
    boost::endian::store_little_u32(&frame[shape.headers + shape.payload], shape.crc(frame));
    if (shape.is_tcp) Writer(frame).u16(Shape::checksum(frame));
    port_.commit();
  }
  void flush() { port_.flush(); }

  /// Checks and places the frames of that shape, and returns their number.
  size_t receive(const Shape& shape) {
    size_t count = 0;
    for (const Bytes frame : port_.receive({})) {
      if (frame.size() != shape.size()) continue;
      if ((shape.is_tcp && Reader(frame).u16() != Shape::checksum(frame)) ||
          shape.crc(frame) != boost::endian::load_little_u32(&frame[frame.size() - 4])) {
        refuse(EBADMSG, "a frame is damaged");
      }
      copy_in_steps(next_payload(shape.payload), frame.subspan(shape.headers, shape.payload));
      ++count;
    }
    return count;
  }

 private:
  static link::memif::Options options_for(const std::string& role) {
    auto spec = link::DpdkPortSpec::parse(
        fmt::format("net_memif0,role={},socket-abstract=yes,socket=bare-{}", role, getpid()));
    spec.complete(spec.default_mtu(), net::IpAddress::loopback(true));
    return spec.memif_options(spec.default_mtu());
  }

  uint8_t* next_payload(size_t size) {
    if (used_ + size > message_.size()) used_ = 0;
    return &message_[std::exchange(used_, used_ + size)];
  }

  Counters counters_;
  link::memif::Port port_;
  std::vector<uint8_t> message_ = std::vector<uint8_t>(64 << 10, 1);
  size_t used_ = 0;
};

/// Returns whether a SEND has come. Its ACK then leaves before anything else can.
bool acknowledge(End& end) {
  if (end.receive(kSend) == 0) return false;
  end.send(kAck);
  end.flush();
  return true;
}

/// The median of half a round trip, in microseconds.
double ping_pong(End& client, End& server, Duration length) {
  const std::jthread echo = on_other_core([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!acknowledge(server)) continue;
      server.send(kSend);
      server.flush();
    }
  });
  const auto round_trip = [&] {
    client.send(kSend);
    client.flush();
    while (!acknowledge(client)) {
    }
  };
  return time_round_trips(length, round_trip).median;
}

/// Millions of frames a second.
double stream(End& client, End& server, Duration length, const Shape& shape) {
  constexpr int kBetweenClockReadings = 512;
  const std::jthread sink = on_other_core([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) server.receive(shape);
  });
  const Time start = Clock::now();
  for (uint64_t frames = kBetweenClockReadings;; frames += kBetweenClockReadings) {
    for (int frame = 0; frame < kBetweenClockReadings; ++frame) client.send(shape);
    const Duration elapsed = Clock::now() - start;
    if (elapsed >= length) return double(frames) / microseconds(elapsed);
  }
}

double small_writes(End& client, End& server, Duration length) {
  return stream(client, server, length, kSmallWrite);
}

/// Gb/s of payload.
template <const Shape& kShape>
double bandwidth(End& client, End& server, Duration length) {
  return stream(client, server, length, kShape) * double(kShape.payload) * 8 / 1e3;
}

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic::bench;
  const std::map<std::string, decltype(&ping_pong)> tests{
      {"ping-pong", ping_pong},
      {"small-writes", small_writes},
      {"fpdus", bandwidth<kLongFpdu>},
      {"writes-at-mtu-1500", bandwidth<kWriteAtMtu1500>},
      {"fpdus-at-mtu-1500", bandwidth<kFpduAtMtu1500>}};
  CLI::App app("Measures memif's rings.");
  std::string name;
  app.add_option("TEST", name)->required()->check(CLI::IsMember(tests));
  double seconds = 1;
  app.add_option("--seconds", seconds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  End server("server");
  End client("client");
  client.send_first();
  // The server has the connection once it has read a frame, and buffers once the client has looked.
  while (server.receive(kAck) == 0) {
  }
  client.receive(kAck);
  fmt::print("{:.3f}\n", tests.at(name)(client, server, from_seconds(seconds)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_rings: %s\n", error.what());
  return 1;
}
