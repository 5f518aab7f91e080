// What DPDK's memif driver gives without RDMA. Each test runs between two processes, with the
// device arguments that softrnic uses, and prints one number.

#include <rte_ethdev.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <CLI/CLI.hpp>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <map>
#include <span>
#include <thread>
#include <utility>

#include "stack/base/crc.hpp"
#include "stack/link/dpdk/port_spec.hpp"
#include "tools/devtools/bench/cores.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

constexpr uint16_t kBurst = 32;
constexpr uint16_t kSmallFrame = 64;
constexpr uint16_t kPayload = 4096;
constexpr Duration kPatience = 10s;

using Frames = std::span<rte_mbuf*>;

void require(bool ok, const char* action) {
  if (!ok) refuse(ENODEV, "cannot {}", action);
}

void await(const auto& condition, const char* action) {
  for (const Time limit = Clock::now() + kPatience; !condition();) {
    require(Clock::now() < limit, action);
    std::this_thread::sleep_for(1ms);
  }
}

/// The only port of this process, with one queue each way. Its thread is pinned to `core`.
class Port {
 public:
  Port(const std::string& role, const std::string& socket, unsigned core) {
    auto spec =
        link::DpdkPortSpec::parse(fmt::format("net_memif0,role={},socket={}", role, socket));
    const uint32_t mtu = spec.default_mtu();
    spec.complete(mtu, net::IpAddress::loopback(true));
    arguments_ = spec.eal_arguments({fmt::format("--lcores=0@{}", core), "--log-level=critical"});
    arguments_.insert(arguments_.begin(), "bare_memif");
    for (std::string& argument : arguments_) argv_.push_back(argument.data());
    require(rte_eal_init(int(argv_.size()), argv_.data()) >= 0, "start DPDK");

    const link::memif::Options sizes = spec.memif_options(mtu);
    const auto ring_size = uint16_t(1U << sizes.ring_order);
    const auto room = uint16_t(RTE_PKTMBUF_HEADROOM + spec.buffer_size(mtu));
    pool_ = rte_pktmbuf_pool_create("frames", 1023, 128, 0, room, SOCKET_ID_ANY);
    const rte_eth_conf configuration{};
    require(pool_ != nullptr && rte_eth_dev_get_port_by_name(spec.name.c_str(), &id_) == 0 &&
                rte_eth_dev_configure(id_, 1, 1, &configuration) == 0 &&
                rte_eth_rx_queue_setup(id_, 0, ring_size, 0, nullptr, pool_) == 0 &&
                rte_eth_tx_queue_setup(id_, 0, ring_size, 0, nullptr) == 0,
            "set up the port");
  }

  void start() const { require(rte_eth_dev_start(id_) == 0, "start the port"); }

  bool is_up() const {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(id_, &link) == 0 && link.link_status != 0;
  }

  /// Valid until the next call, as is the result of `receive`.
  Frames allocate(uint16_t count, uint16_t size) {
    require(rte_pktmbuf_alloc_bulk(pool_, burst_.data(), count) == 0, "allocate frames");
    const Frames frames(burst_.data(), count);
    for (rte_mbuf* frame : frames) frame->pkt_len = frame->data_len = size;
    return frames;
  }

  /// Waits for room in the ring.
  void send(Frames frames) const {
    while (!frames.empty()) {
      frames = frames.subspan(rte_eth_tx_burst(id_, 0, frames.data(), uint16_t(frames.size())));
    }
  }

  Frames receive(uint16_t most) {
    return {burst_.data(), rte_eth_rx_burst(id_, 0, burst_.data(), most)};
  }

 private:
  /// EAL keeps pointers into these.
  std::vector<std::string> arguments_;
  std::vector<char*> argv_;
  uint16_t id_ = 0;
  rte_mempool* pool_ = nullptr;
  std::array<rte_mbuf*, kBurst> burst_{};
};

void release(Frames frames) { rte_pktmbuf_free_bulk(frames.data(), unsigned(frames.size())); }

/// Stands for the memory of a 64 KiB message, which is walked one payload at a time.
class Message {
 public:
  Message() { bytes_.fill(1); }
  uint8_t* next_payload(size_t size) {
    if (used_ + size > bytes_.size()) used_ = 0;
    return &bytes_[std::exchange(used_, used_ + size)];
  }

 private:
  alignas(4096) std::array<uint8_t, 64 << 10> bytes_;
  size_t used_ = 0;
};

/// Bursts a second. The ring is lossless, and what it still holds at the end is negligible.
double repeat_for(Duration length, const auto& send_burst) {
  constexpr int kBetweenClockReadings = 16;
  const Time start = Clock::now();
  for (uint64_t bursts = kBetweenClockReadings;; bursts += kBetweenClockReadings) {
    for (int burst = 0; burst < kBetweenClockReadings; ++burst) send_burst();
    const Duration elapsed = Clock::now() - start;
    if (elapsed >= length) return double(bursts) * 1e6 / microseconds(elapsed);
  }
}

/// Millions of frames a second.
double send_small_frames(Port& port, Duration length) {
  return repeat_for(length, [&] { port.send(port.allocate(kBurst, kSmallFrame)); }) * kBurst / 1e6;
}

void discard(Port& port, Message& /*message*/) { release(port.receive(kBurst)); }

/// Gb/s of payload. A frame is one payload and its CRC.
double send_payloads(Port& port, Duration length) {
  Message message;
  const auto send_burst = [&] {
    const Frames frames = port.allocate(kBurst, kPayload + sizeof(uint32_t));
    for (rte_mbuf* frame : frames) {
      auto* const data = rte_pktmbuf_mtod(frame, uint8_t*);
      std::memcpy(data, message.next_payload(kPayload), kPayload);
      const uint32_t crc = crc32({data, kPayload});
      std::memcpy(data + kPayload, &crc, sizeof crc);
    }
    port.send(frames);
  };
  return repeat_for(length, send_burst) * kBurst * kPayload * 8 / 1e9;
}

void place_payloads(Port& port, Message& message) {
  const Frames frames = port.receive(kBurst);
  for (const rte_mbuf* frame : frames) {
    const auto* const data = rte_pktmbuf_mtod(frame, const uint8_t*);
    const uint32_t crc = crc32({data, kPayload});
    require(std::memcmp(data + kPayload, &crc, sizeof crc) == 0, "verify a frame's CRC");
    std::memcpy(message.next_payload(kPayload), data, kPayload);
  }
  release(frames);
}

struct Test {
  double (*client)(Port&, Duration);
  void (*serve_burst)(Port&, Message&);
};

/// In memory that both processes share. Neither may exit while the other is in a burst, because
/// the driver then unmaps the rings.
enum class Stage : uint8_t { kStarting, kListening, kMeasured };

void serve(const Test& test, Port& port, std::atomic<Stage>& stage) {
  port.start();
  stage = Stage::kListening;
  await([&] { return port.is_up(); }, "reach the client");
  Message message;
  while (stage.load(std::memory_order_relaxed) != Stage::kMeasured) test.serve_burst(port, message);
}

double measure(const Test& test, const std::string& socket, Duration length) {
  void* const page = mmap(nullptr, sizeof(std::atomic<Stage>), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(page != MAP_FAILED, "share memory");
  auto& stage = *new (page) std::atomic<Stage>(Stage::kStarting);
  const TwoCores cores;
  const pid_t server = checked(fork(), "fork");
  if (server == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Port port("server", socket, cores.second());
    serve(test, port, stage);
    _exit(0);
  }
  Port port("client", socket, cores.first());
  await([&] { return stage == Stage::kListening; }, "find the server");
  port.start();
  await([&] { return port.is_up(); }, "reach the server");
  const double result = test.client(port, length);
  stage = Stage::kMeasured;
  int status = 0;
  require(waitpid(server, &status, 0) == server && status == 0, "finish: the server failed");
  return result;
}

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic::bench;
  const std::map<std::string, Test> tests{{"packet-rate", {send_small_frames, discard}},
                                          {"copy-and-crc", {send_payloads, place_payloads}}};
  CLI::App app("Measures DPDK's memif driver.");
  std::string name;
  app.add_option("TEST", name)->required()->check(CLI::IsMember(tests));
  std::string socket;
  app.add_option("SOCKET", socket, "Where to make memif's socket")
      ->required()
      ->check(CLI::NonexistentPath);
  double seconds = 1;
  app.add_option("--seconds", seconds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  fmt::print("{:.3f}\n", measure(tests.at(name), socket, from_seconds(seconds)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_memif: %s\n", error.what());
  return 1;
}
