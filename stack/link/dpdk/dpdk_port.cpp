// A poll-mode ethdev port.

#include <net/if.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <sys/ioctl.h>

#include <array>
#include <bit>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "stack/base/descriptor.hpp"
#include "stack/base/error.hpp"
#include "stack/base/fair_mutex.hpp"
#include "stack/base/shard_limit.hpp"
#include "stack/link/dpdk/driver_call.hpp"
#include "stack/link/dpdk/eal.hpp"
#include "stack/link/dpdk/ethdev.hpp"
#include "stack/link/dpdk/send_queue.hpp"
#include "stack/link/dpdk/xdp_filter.hpp"

namespace softrnic::link {
namespace {

constexpr Duration kCarrierPollInterval = 10ms;
/// Starting a NIC resets its link, and a program gives up on a port that is not active.
constexpr Duration kNegotiationTime = 8s;
constexpr Duration kDrainTime = 100ms;

class DpdkPort final : public FramePort {
 public:
  DpdkPort(const DpdkRequest& request, Counters& counters)
      : kind_(request.spec.kind), interface_(request.spec.kernel_interface_name()) {
    borrow_lcore();
    if (kind_ == Kind::kAfXdp) filter_.emplace(request);
    port_ = set_up_ethdev(request);
    if (filter_) filter_->attach(request);
    check_dpdk(rte_eth_dev_start(port_.id), "start");
    state_.started = true;
    // Neighbour discovery needs multicast. Virtual ports have no filter.
    if (rte_eth_allmulticast_enable(port_.id) != 0 && kind_ == Kind::kPci) {
      rte_eth_promiscuous_enable(port_.id);
    }
    if (!interface_.empty()) {
      query_socket_ =
          Descriptor(checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket"));
    }
    const Time limit = Clock::now() + kNegotiationTime;
    while (kind_ == Kind::kPci && !has_carrier() && Clock::now() < limit) {
      std::this_thread::sleep_for(kCarrierPollInterval);
    }
    state_.drives_nic = kind_ == Kind::kPci || kind_ == Kind::kAfXdp;
    first_queue_.emplace(state_, 0, port_.pool, mutex_, counters);
  }

  net::MacAddress mac() const {
    rte_ether_addr address{};
    check_dpdk(rte_eth_macaddr_get(port_.id, &address), "read the MAC of");
    return std::bit_cast<net::MacAddress>(address);
  }

  size_t capacity() const override { return port_.ring_size; }

  std::span<const Bytes> receive(Time /*now*/) override {
    const DriverCall call(mutex_);
    if (lent_count_ != 0) rte_pktmbuf_free_bulk(lent_.data(), std::exchange(lent_count_, 0));
    for (auto left = port_.receive_queues; left != 0 && state_.started && lent_count_ == 0;
         --left) {
      if (++next_queue_ == port_.receive_queues) next_queue_ = 0;
      lent_count_ = rte_eth_rx_burst(port_.id, next_queue_, lent_.data(), port_.receive_burst);
    }
    for (size_t index = 0; index < lent_count_; ++index) {
      rte_mbuf* const frame = lent_[index];
      // A NIC may use less of a buffer than there is. A frame that does not fit stays truncated.
      rte_pktmbuf_linearize(frame);
      frames_[index] = {rte_pktmbuf_mtod(frame, const uint8_t*), frame->data_len};
    }
    return std::span(frames_).first(lent_count_);
  }

  bool has_verified(size_t index) const override {
    const uint64_t verdict = lent_[index]->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
    return verdict == RTE_MBUF_F_RX_L4_CKSUM_GOOD || verdict == RTE_MBUF_F_RX_L4_CKSUM_NONE;
  }

  MutableBytes reserve(size_t size) override { return first_queue_->reserve(size); }
  bool offloads_checksums() const override { return first_queue_->offloads_checksums(); }
  void offload_checksum(size_t ethernet_size, size_t ip_size) override {
    first_queue_->offload_checksum(ethernet_size, ip_size);
  }
  void commit() override { first_queue_->commit(); }
  size_t reserve_run(size_t size, std::span<uint8_t*> frames) override {
    return first_queue_->reserve_run(size, frames);
  }
  void commit_run(size_t used) override { first_queue_->commit_run(used); }
  bool flush() override { return first_queue_->flush(); }

  // A driver frees what it has sent, so a queue that runs by itself needs a pool of its own.
  std::unique_ptr<FrameSender> open_send_queue(size_t shard, Counters& counters) override {
    if (shard == 0 || shard >= port_.send_queues) return nullptr;
    const auto index = uint16_t(shard);
    SendPool& own = send_pools_[index];
    if (own.pool == nullptr) own.pool = create_send_pool(port_, index);
    log(LogLevel::kInfo, "shard {} {}", shard,
        own.pool != nullptr ? "sends on a queue of its own"
                            : "shares a send queue, for lack of hugepages");
    if (own.pool == nullptr) return nullptr;
    return std::make_unique<SendQueue>(state_, index, own.pool, own.mutex, counters);
  }

  bool is_up() override {
    const DriverCall call(mutex_);
    if (state_.started) state_.up = has_carrier();
    return state_.up;
  }

  // Unless closed, a NIC would go on writing to memory, and an XDP program stay on its interface.
  void close() override {
    const DriverCall call(mutex_);
    if (!state_.drives_nic || !std::exchange(state_.started, false).get()) return;
    await_last_frames();
    filter_.reset();
    rte_eth_dev_stop(port_.id);
    rte_eth_dev_close(port_.id);
    port_.fills_tcp_checksums = false;
  }

 private:
  using Kind = DpdkPortSpec::Kind;

  /// The drivers for a kernel interface do not follow its state.
  bool has_carrier() const {
    if (!interface_.empty()) {
      ifreq request{};
      interface_.copy(request.ifr_name, IFNAMSIZ - 1);
      return ioctl(query_socket_.get(), SIOCGIFFLAGS, &request) == 0 &&
             (request.ifr_flags & IFF_RUNNING) != 0;
    }
    rte_eth_link link{};
    return state_.started && rte_eth_link_get_nowait(port_.id, &link) == 0 && link.link_status != 0;
  }

  /// Not every driver tells what is left in its ring, but all count what has gone.
  void await_last_frames() const {
    const Time limit = Clock::now() + kDrainTime;
    rte_eth_stats stats{};
    for (uint64_t sent = UINT64_MAX; rte_eth_stats_get(port_.id, &stats) == 0 &&
                                     std::exchange(sent, stats.opackets) != stats.opackets &&
                                     Clock::now() < limit;) {
      std::this_thread::sleep_for(2ms);
    }
  }

  /// The mutex is held for every call into the driver and the mempool.
  progress::FairMutex mutex_;
  Kind kind_;
  std::string interface_;
  Descriptor query_socket_;
  std::optional<XdpFilter> filter_;
  PortState state_;
  Ethdev& port_ = state_.device;

  std::array<rte_mbuf*, kLongestBurst> lent_{};
  std::array<Bytes, kLongestBurst> frames_;
  uint16_t lent_count_ = 0;
  uint16_t next_queue_ = 0;

  std::optional<SendQueue> first_queue_;
  struct alignas(64) SendPool {
    rte_mempool* pool = nullptr;
    progress::FairMutex mutex;
  };
  std::array<SendPool, kMostShards> send_pools_;
};

DpdkReply open_port(const DpdkRequest& request, Counters& counters) {
  set_log_level(request.log_level);
  std::unique_ptr<DpdkPort> port;
  closing_on_exec([&] {
    start_eal(request.spec.eal_arguments(request.extra_eal_arguments));
    port = std::make_unique<DpdkPort>(request, counters);
  });
  const net::MacAddress mac = port->mac();
  return {std::move(port), mac};
}

}  // namespace
}  // namespace softrnic::link

void softrnic_open_dpdk_port(const softrnic::link::DpdkRequest& request,
                             softrnic::Counters& counters,
                             softrnic::link::DpdkReply& reply) noexcept try {
  reply = softrnic::link::open_port(request, counters);
} catch (const std::exception& error) {
  reply.error_code = softrnic::errno_of(error);
  std::string_view(error.what()).copy(reply.error_message.data(), reply.error_message.size() - 1);
}
