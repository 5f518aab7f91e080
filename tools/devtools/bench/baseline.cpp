// What the kernel gives without RDMA: the floors that `tools/dev bench` compares with.
// Each test runs between two threads, and prints one number.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "stack/base/crc.hpp"
#include "stack/base/descriptor.hpp"
#include "stack/base/error.hpp"
#include "stack/base/time.hpp"
#include "stack/link/sockets/segment_runs.hpp"
#include "tools/devtools/bench/cores.hpp"
#include "tools/devtools/bench/endpoint.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

/// The median of half a round trip, in microseconds, with 8 bytes and both ends busy-polling.
double ping_pong(int client, int server, Duration length) {
  const std::jthread echo = on_other_core([&](const std::stop_token& stop) {
    uint64_t word = 0;
    while (!stop.stop_requested()) {
      if (recv(server, &word, sizeof word, MSG_DONTWAIT) > 0) {
        send(server, &word, sizeof word, 0);
      }
    }
  });
  uint64_t word = 0;
  const auto round_trip = [&] {
    checked(send(client, &word, sizeof word, 0), "send");
    while (recv(client, &word, sizeof word, MSG_DONTWAIT) < 0) {
    }
  };
  return time_round_trips(length, round_trip).median;
}

double udp_ping_pong(Duration length) {
  const Endpoint client(SOCK_DGRAM);
  const Endpoint server(SOCK_DGRAM);
  client.connect_to(server);
  server.connect_to(client);
  return ping_pong(client.socket.get(), server.socket.get(), length);
}

/// Returns the other end.
Descriptor connect_by_tcp(const Endpoint& client, const Endpoint& listener) {
  checked(listen(listener.socket.get(), 1), "listen");
  client.connect_to(listener);
  return Descriptor(checked(accept(listener.socket.get(), nullptr, nullptr), "accept"));
}

double tcp_ping_pong(Duration length) {
  const Endpoint listener(SOCK_STREAM);
  const Endpoint client(SOCK_STREAM);
  for (const Endpoint* end : {&listener, &client}) end->set(SOL_TCP, TCP_NODELAY, 1);
  const Descriptor server = connect_by_tcp(client, listener);
  return ping_pong(client.socket.get(), server.get(), length);
}

/// As `tcp_ping_pong`, but both ends block, and share one core.
double tcp_ping_pong_on_one_core(Duration length) {
  const Endpoint listener(SOCK_STREAM);
  const Endpoint client(SOCK_STREAM);
  for (const Endpoint* end : {&listener, &client}) end->set(SOL_TCP, TCP_NODELAY, 1);
  const Descriptor server = connect_by_tcp(client, listener);
  pin_this_thread(TwoCores().first());
  const std::jthread echo([&] {
    for (uint64_t word = 0; recv(server.get(), &word, sizeof word, 0) > 0;)
      send(server.get(), &word, sizeof word, 0);
  });
  const Latency latency = time_round_trips(length, [&] {
    uint64_t word = 0;
    checked(send(client.socket.get(), &word, sizeof word, 0), "send");
    checked(recv(client.socket.get(), &word, sizeof word, 0), "receive");
  });
  shutdown(client.socket.get(), SHUT_WR);
  return latency.median;
}

/// Stands for the FPDUs of a 64 KiB message, each of which fills a segment at MTU 1500.
class Fpdus {
 public:
  static constexpr size_t kSize = 1448;

  void build(MutableBytes stream) {
    for (Writer out(stream); !out.rest().empty();) {
      const MutableBytes fpdu = out.take(kSize);
      std::memcpy(&fpdu[kHeader], next_payload(), kPayload);
      const uint32_t crc = crc32c(fpdu.first(kHeader + kPayload));
      std::memcpy(&fpdu[kHeader + kPayload], &crc, sizeof crc);
    }
  }

  /// Returns the bytes that are left over.
  Bytes place(Bytes stream) {
    Reader in(stream);
    while (in.remaining() >= kSize) {
      const Bytes fpdu = in.take(kSize);
      const uint32_t crc = crc32c(fpdu.first(kHeader + kPayload));
      if (std::memcmp(&fpdu[kHeader + kPayload], &crc, sizeof crc) != 0)
        refuse(EIO, "a CRC is wrong");
      std::memcpy(next_payload(), &fpdu[kHeader], kPayload);
    }
    return in.rest();
  }

  static uint64_t payload_in(uint64_t bytes) { return bytes / kSize * kPayload; }

 private:
  static constexpr size_t kHeader = 16;
  static constexpr size_t kPayload = kSize - kHeader - sizeof(uint32_t);
  static constexpr size_t kInMessage = 45;

  uint8_t* next_payload() { return &memory_[count_++ % kInMessage * kPayload]; }

  std::vector<uint8_t> memory_ = std::vector<uint8_t>(kInMessage * kPayload, 1);
  size_t count_ = 0;
};

/// Gb/s of one connection with a busy-polling receiver. One that sleeps makes the sender pay for
/// waking it, which can halve the figure. A plain stream has 64 KiB writes. One that `has_fpdus`
/// has a copy and a CRC at each end, and writes of two offload packets, as on the sockets link.
double stream_between(const Endpoint& client, const Endpoint& listener, Duration length,
                      bool has_fpdus = false) {
  const Descriptor server = connect_by_tcp(client, listener);
  client.set(SOL_TCP, TCP_NODELAY, 1);
  const Time start = Clock::now();
  const std::jthread sender = on_other_core([&] {
    std::vector<uint8_t> data(
        has_fpdus ? 2 * link::SegmentRuns(Fpdus::kSize).offload_size() : 64 << 10, 1);
    for (Fpdus fpdus; Clock::now() < start + length;) {
      if (has_fpdus) fpdus.build(data);
      send(client.socket.get(), data.data(), data.size(), 0);
    }
    shutdown(client.socket.get(), SHUT_WR);
  });
  std::vector<uint8_t> buffer(128 << 10);
  Fpdus fpdus;
  uint64_t bytes = 0;
  size_t left = 0;
  while (const ssize_t size =
             recv(server.get(), &buffer[left], buffer.size() - left, MSG_DONTWAIT)) {
    if (size < 0 && errno == EAGAIN) continue;
    bytes += uint64_t(checked(size, "receive"));
    if (!has_fpdus) continue;
    const Bytes rest = fpdus.place(Bytes(buffer).first(left + size_t(size)));
    std::memmove(buffer.data(), rest.data(), left = rest.size());
  }
  return gigabits_per_second(has_fpdus ? Fpdus::payload_in(bytes) : bytes, Clock::now() - start);
}

double tcp_stream(Duration length) {
  return stream_between(Endpoint(SOCK_STREAM), Endpoint(SOCK_STREAM), length);
}

/// The receiver has the `address` here, and the sender is in the network namespace of that process.
double tcp_stream_from(pid_t process, const std::string& address, Duration length, bool has_fpdus) {
  const Endpoint listener(SOCK_STREAM, net::IpAddress::parse(address).value());
  enter_network_of(process);
  return stream_between(Endpoint(SOCK_STREAM, net::IpAddress::any_v4()), listener, length,
                        has_fpdus);
}

/// Gb/s received of 4096-byte datagrams, 15 to a send, with GRO and a busy-polling receiver.
double udp_gso_stream(Duration length) {
  constexpr int kSegment = 4096;
  const Endpoint client(SOCK_DGRAM);
  const Endpoint server(SOCK_DGRAM);
  client.connect_to(server);
  client.set(SOL_UDP, UDP_SEGMENT, kSegment);
  client.set(SOL_SOCKET, SO_SNDBUF, kSocketBuffer);
  server.set(SOL_UDP, UDP_GRO, 1);
  server.set(SOL_SOCKET, SO_RCVBUF, kSocketBuffer);
  const Time start = Clock::now();
  const std::jthread sender = on_other_core([&](const std::stop_token& stop) {
    const std::vector<uint8_t> data(size_t{15} * kSegment, 1);
    while (!stop.stop_requested()) send(client.socket.get(), data.data(), data.size(), 0);
  });
  std::vector<uint8_t> buffer(64 << 10);
  uint64_t bytes = 0;
  while (Clock::now() < start + length) {
    const ssize_t size = recv(server.socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    bytes += uint64_t(std::max<ssize_t>(size, 0));
  }
  return gigabits_per_second(bytes, length);
}

/// Microseconds for a cache line to pass between the cores. Every other figure depends on it, and
/// it changes whenever a hypervisor moves virtual cores to or from a shared cache.
double cache_line_ping_pong(Duration length) {
  struct alignas(128) Line {
    std::atomic<bool> away = false;
  } line;
  const std::jthread echo = on_other_core([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (line.away) line.away = false;
    }
  });
  const auto round_trip = [&] {
    line.away = true;
    while (line.away) {
    }
  };
  return time_round_trips(length, round_trip).median;
}

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic;
  pid_t peer = 0;
  std::string address;
  const std::map<std::string, std::function<double(Duration)>> tests{
      {"tcp-ping-pong-on-one-core", bench::tcp_ping_pong_on_one_core},
      {"tcp-stream-between-hosts",
       [&](Duration length) { return bench::tcp_stream_from(peer, address, length, false); }},
      {"fpdus-between-hosts",
       [&](Duration length) { return bench::tcp_stream_from(peer, address, length, true); }},
      {"cache-line", bench::cache_line_ping_pong},
      {"udp-ping-pong", bench::udp_ping_pong},
      {"tcp-ping-pong", bench::tcp_ping_pong},
      {"tcp-stream", bench::tcp_stream},
      {"udp-gso-stream", bench::udp_gso_stream}};
  CLI::App app("Measures the kernel's own sockets.");
  std::string name;
  app.add_option("TEST", name)->required()->check(CLI::IsMember(tests));
  app.add_option("--peer", peer, "Between hosts: a process of the sender's");
  app.add_option("--address", address, "Between hosts: the receiver's address");
  double seconds = 1;
  app.add_option("--seconds", seconds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  fmt::print("{:.3f}\n", tests.at(name)(bench::from_seconds(seconds)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "baseline: %s\n", error.what());
  return 1;
}
