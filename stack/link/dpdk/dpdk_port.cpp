// A poll-mode ethdev port with one queue each way.

#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <array>
#include <bit>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "stack/base/error.hpp"
#include "stack/link/dpdk/eal.hpp"
#include "stack/link/dpdk/memif_control.hpp"
#include "stack/link/dpdk/module.hpp"

namespace softrnic::link {
namespace {

constexpr uint16_t kReceiveBurst = 32;
/// Short, so that the peer works on one burst while we build the next.
constexpr uint16_t kSendBurst = 32;
constexpr size_t kSendBurstBytes = 32 << 10;
constexpr unsigned kPoolCache = 128;
constexpr Duration kRestartInterval = 10ms;

/// What the port shares with memif's control channel, which outlives it.
struct Shared {
  /// Held for every call into the driver and the mempool.
  std::mutex mutex;
  /// Runs before each handler, which may be about to unmap the rings.
  std::function<void()> before_handler = [] {};
};

class DpdkPort final : public FramePort {
 public:
  /// The caller holds the shared mutex.
  DpdkPort(const DpdkRequest& request, Counters& counters, Shared& shared)
      : counters_(counters),
        shared_(shared),
        ring_size_(request.spec.ring_size()),
        restarts_(request.spec.is_memif_client()) {
    borrow_lcore();
    if (rte_eth_dev_get_port_by_name(request.spec.name.c_str(), &port_) != 0) {
      refuse(ENODEV, "no driver took the device{}. {}",
             request.spec.kind == DpdkPortSpec::Kind::kPci
                 ? "; bind it with `dpdk-devbind.py --bind=vfio-pci`"
                 : "; check its name and arguments, and that its librte-net-* is installed",
             recent_dpdk_messages());
    }
    configure(request);
    // A memif client cannot start until its server exists.
    const int result = rte_eth_dev_start(port_);
    started_ = result == 0;
    if (!restarts_) check(result, "start");
    rte_eth_allmulticast_enable(port_);  // For neighbour discovery. Virtual ports need no filter.
    shared_.before_handler = [this] { rescue_frames(); };
  }

  DpdkPort(const DpdkPort&) = delete;
  DpdkPort& operator=(const DpdkPort&) = delete;

  ~DpdkPort() override {
    const auto lock = enter();
    shared_.before_handler = [] {};
  }

  net::MacAddress mac() const {
    rte_ether_addr address{};
    check(rte_eth_macaddr_get(port_, &address), "read the MAC of");
    return std::bit_cast<net::MacAddress>(address);
  }

  size_t capacity() const override { return ring_size_; }

  std::span<const Bytes> receive(Time now) override {
    const auto lock = enter();
    rte_pktmbuf_free_bulk(lent_.data(), std::exchange(lent_count_, 0));
    if (restarts_ && now >= next_restart_) reconnect(now);
    for (; !rescued_.empty() && lent_count_ < kReceiveBurst; rescued_.pop_front()) {
      lent_[lent_count_++] = rescued_.front();
    }
    if (started_ && lent_count_ == 0) {
      lent_count_ = rte_eth_rx_burst(port_, 0, lent_.data(), kReceiveBurst);
    }
    for (size_t index = 0; index < lent_count_; ++index) {
      frames_[index] = {rte_pktmbuf_mtod(lent_[index], const uint8_t*), lent_[index]->data_len};
    }
    return std::span(frames_).first(lent_count_);
  }

  MutableBytes reserve(size_t size) override {
    if ((queued_ == kSendBurst || queued_bytes_ >= kSendBurstBytes) && !flush()) return {};
    if (queued_ == allocated_ && !allocate()) return {};
    rte_mbuf* const frame = outgoing_[queued_];
    frame->pkt_len = frame->data_len = uint16_t(size);
    return {rte_pktmbuf_mtod(frame, uint8_t*), size};
  }

  void commit() override { queued_bytes_ += outgoing_[queued_++]->pkt_len; }

  bool flush() override {
    if (queued_ == 0) return true;
    const auto lock = enter();
    uint16_t gone = started_ ? rte_eth_tx_burst(port_, 0, outgoing_.data(), queued_) : 0;
    if (gone < queued_ && !link_is_up()) {
      counters_.drop(Drop::kLinkDown, queued_ - gone);
      rte_pktmbuf_free_bulk(outgoing_.data() + gone, queued_ - gone);
      gone = queued_;
    }
    std::shift_left(outgoing_.begin(), outgoing_.begin() + allocated_, gone);
    allocated_ -= gone;
    queued_ -= gone;
    if (queued_ == 0) queued_bytes_ = 0;
    return queued_ == 0;
  }

 private:
  [[nodiscard]] std::unique_lock<std::mutex> enter() {
    borrow_lcore();
    return std::unique_lock(shared_.mutex);
  }

  static void check(int result, const char* action) {
    if (result == 0) return;
    refuse(ENODEV, "cannot {} the port: {}. {}", action, describe_errno(std::abs(result)),
           recent_dpdk_messages());
  }

  void configure(const DpdkRequest& request) {
    rte_eth_conf configuration{};
    // The virtual drivers refuse a jumbo MTU here, and carry such frames all the same.
    if (request.spec.kind == DpdkPortSpec::Kind::kPci) configuration.rxmode.mtu = request.mtu;
    check(rte_eth_dev_configure(port_, 1, 1, &configuration), "configure");
    uint16_t send_ring_size = ring_size_;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(port_, &ring_size_, &send_ring_size), "size");

    // Only a real NIC keeps buffers in its rings.
    const unsigned in_rings = request.spec.kind == DpdkPortSpec::Kind::kPci
                                  ? unsigned{ring_size_} + send_ring_size
                                  : std::min<unsigned>(ring_size_, 1024);
    const auto room = uint16_t(RTE_PKTMBUF_HEADROOM + request.spec.buffer_size(request.mtu));
    const int node = rte_eth_dev_socket_id(port_);
    pool_ =
        rte_pktmbuf_pool_create("softrnic", in_rings + 4 * kPoolCache, kPoolCache, 0, room, node);
    if (pool_ == nullptr) check(rte_errno, "allocate buffers for");
    check(rte_eth_rx_queue_setup(port_, 0, ring_size_, unsigned(node), nullptr, pool_), "set up");
    check(rte_eth_tx_queue_setup(port_, 0, send_ring_size, unsigned(node), nullptr), "set up");
  }

  bool allocate() {
    const auto lock = enter();
    const auto wanted = uint16_t(std::min(kSendBurst - allocated_, 8));
    if (rte_pktmbuf_alloc_bulk(pool_, outgoing_.data() + allocated_, wanted) != 0) return false;
    allocated_ += wanted;
    return true;
  }

  bool link_is_up() const {
    rte_eth_link link{};
    return started_ && rte_eth_link_get_nowait(port_, &link) == 0 && link.link_status != 0;
  }

  void reconnect(Time now) {
    next_restart_ = now + kRestartInterval;
    if (memif::has_control_socket()) return;
    if (started_) rte_eth_dev_stop(port_);
    started_ = rte_eth_dev_start(port_) == 0;
  }

  /// A peer that has just exited may have left its last ACK in the ring.
  void rescue_frames() {
    rte_mbuf* frame = nullptr;
    while (started_ && rescued_.size() < std::min<size_t>(ring_size_, 1024) &&
           rte_eth_rx_burst(port_, 0, &frame, 1) == 1) {
      rescued_.push_back(frame);
    }
  }

  Counters& counters_;
  Shared& shared_;
  uint16_t port_ = 0;
  uint16_t ring_size_;
  rte_mempool* pool_ = nullptr;
  bool restarts_;
  bool started_ = false;
  Time next_restart_;

  std::array<rte_mbuf*, kReceiveBurst> lent_{};
  std::array<Bytes, kReceiveBurst> frames_;
  uint16_t lent_count_ = 0;
  std::deque<rte_mbuf*> rescued_;

  /// The committed frames, then empty buffers.
  std::array<rte_mbuf*, kSendBurst> outgoing_{};
  uint16_t queued_ = 0;
  uint16_t allocated_ = 0;
  size_t queued_bytes_ = 0;
};

FramePort* open_port(const DpdkRequest& request, Counters& counters, net::MacAddress& mac) {
  static auto* const shared = new Shared;
  set_log_level(request.log_level);
  const DpdkPortSpec& spec = request.spec;
  const auto socket_file = spec.is_memif_client() ? std::nullopt : spec.memif_socket_file();
  if (socket_file) memif::clear_stale_socket(*socket_file);

  // A waiting client connects as soon as EAL has made the socket, and would be turned away by a
  // port that has not started. So its handlers wait too.
  std::unique_lock starting(shared->mutex);
  if (spec.kind == DpdkPortSpec::Kind::kMemif) {
    memif::guard_handlers([](const std::function<void()>& handler) {
      borrow_lcore();
      const std::lock_guard lock(shared->mutex);
      shared->before_handler();
      handler();
    });
  }
  std::vector<std::string> arguments = spec.eal_arguments();
  std::ranges::copy(request.extra_eal_arguments, std::back_inserter(arguments));
  start_eal(std::move(arguments));
  auto port = std::make_unique<DpdkPort>(request, counters, *shared);
  starting.unlock();

  if (socket_file) memif::own_socket(*socket_file);
  mac = port->mac();
  return port.release();
}

}  // namespace
}  // namespace softrnic::link

softrnic::link::FramePort* softrnic_open_dpdk_port(const softrnic::link::DpdkRequest& request,
                                                   softrnic::Counters& counters,
                                                   softrnic::net::MacAddress& mac) {
  return softrnic::link::open_port(request, counters, mac);
}
