// One of a DPDK port's transmit queues, with the frames that wait to enter it.
#pragma once

#include <rte_mbuf.h>

#include <array>

#include "stack/base/fair_mutex.hpp"
#include "stack/base/relaxed.hpp"
#include "stack/link/dpdk/ethdev.hpp"

namespace softrnic::link {

/// Bursts are short, so that the peer works on one while we build the next, and so that a driver
/// that copies finds the frames in the first-level cache, or leaves them there.
inline constexpr size_t kBurstBytes = 12 << 10;

/// What all the queues of a port need to know of it.
struct PortState {
  bool can_send() const { return started && up; }

  Ethdev device;
  /// A NIC, unlike a ring in memory, has a shortest frame.
  bool drives_nic = false;
  Relaxed<bool> started;
  Relaxed<bool> up{true};
};

class SendQueue final : public FrameSender {
 public:
  /// Whoever else uses the `pool` holds the `mutex`.
  SendQueue(const PortState& port, uint16_t index, rte_mempool* pool, progress::FairMutex& mutex,
            Counters& counters)
      : port_(port), index_(index), pool_(pool), mutex_(mutex), counters_(counters) {}
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue() override;

  MutableBytes reserve(size_t size) override;
  bool offloads_checksums() const override { return port_.device.fills_tcp_checksums; }
  void offload_checksum(size_t ethernet_size, size_t ip_size) override;
  void commit() override;
  size_t reserve_run(size_t size, std::span<uint8_t*> frames) override;
  void commit_run(size_t used) override;
  bool flush() override { return queued_ == 0 || send_queued(); }

 private:
  bool allocate();
  uint8_t* prepare_frame(size_t index, size_t size);
  bool prepare_checksum(rte_mbuf* frame) const;
  bool send_queued();

  const PortState& port_;
  uint16_t index_;
  rte_mempool* pool_;
  progress::FairMutex& mutex_;
  Counters& counters_;

  /// The committed frames, then empty buffers.
  std::array<rte_mbuf*, kLongestBurst> outgoing_{};
  uint16_t queued_ = 0;
  uint16_t allocated_ = 0;
  size_t queued_bytes_ = 0;
};

}  // namespace softrnic::link
