// Lets the shards of a process share one frame port, each through a queue of its own.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "stack/base/counters.hpp"
#include "stack/base/fair_mutex.hpp"
#include "stack/base/shard_limit.hpp"
#include "stack/link/ethernet/frame_list.hpp"
#include "stack/link/frame_port.hpp"

namespace softrnic::link {

/// Whichever shard looks first reads the port, and hands the other shards' frames to their inboxes.
/// Each sends on a queue of its own, if the port has enough. The others build their frames apart,
/// and take the port only to copy a batch in.
class PortDivider {
 public:
  class Queue;

  explicit PortDivider(std::unique_ptr<FramePort> port) : port_(std::move(port)) {}

  /// Only the port's capacity is asked of a queue until it has been enrolled.
  std::unique_ptr<Queue> open_queue(size_t shard, Counters& counters);
  /// The caller holds every shard's lock. A lone queue passes each call straight on.
  void enroll(Queue& queue);

 private:
  std::unique_ptr<FramePort> port_;
  std::array<Queue*, kMostShards> queues_{};
  bool is_divided_ = false;
  /// A reader keeps this until it has handed its burst over, so that frames stay in order.
  alignas(64) progress::FairMutex reading_;
  alignas(64) progress::FairMutex sending_;
};

class PortDivider::Queue final : public FramePort {
 public:
  /// This many frames may wait for a shard.
  static constexpr size_t kInboxSize = 8192;

  Queue(PortDivider& divider, size_t shard, Counters& counters)
      : divider_(divider),
        port_(*divider.port_),
        shard_(shard),
        counters_(counters),
        own_sender_(port_.open_send_queue(shard, counters)) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() override { divider_.queues_[shard_] = nullptr; }

  size_t shard() const { return shard_; }
  bool is_divided() const { return divider_.is_divided_; }
  bool has_shard(size_t shard) const {
    return shard < kMostShards && divider_.queues_[shard] != nullptr;
  }

  /// Returns frames that other shards have handed over, or else a burst of the port's.
  std::span<const Bytes> receive(Time now) override;
  /// Whether that burst is the port's. It must be ended when its frames have been handed over.
  bool is_first_hand() const { return !is_divided() || is_reading_; }
  void end_burst();
  bool has_handed_over() const { return taken_ < unpacked_.size() || inbox_.has_frames; }

  void hand_over(size_t shard, Bytes frame, bool is_verified);
  void hand_to_all_others(Bytes frame, bool is_verified);

  size_t capacity() const override { return port_.capacity(); }
  bool has_verified(size_t index) const override;
  MutableBytes reserve(size_t size) override;
  bool offloads_checksums() const override { return port_.offloads_checksums(); }
  void offload_checksum(size_t ethernet_size, size_t ip_size) override;
  void commit() override;
  size_t reserve_run(size_t size, std::span<uint8_t*> frames) override {
    return sender_ != nullptr ? sender_->reserve_run(size, frames)
                              : FrameSender::reserve_run(size, frames);
  }
  void commit_run(size_t used) override {
    sender_ != nullptr ? sender_->commit_run(used) : FrameSender::commit_run(used);
  }
  bool flush() override;
  bool is_up() override;
  void join(const net::IpAddress& group) override;
  void leave(const net::IpAddress& group) override;

 private:
  friend class PortDivider;
  static constexpr size_t kBurst = 32;
  static constexpr size_t kBurstBytes = 32 << 10;

  struct alignas(64) Inbox {
    progress::FairMutex mutex;
    std::atomic<bool> has_frames{false};
    FrameList frames;
  };

  std::span<const Bytes> take_handed_over();
  MutableBytes reserve_apart(size_t size);
  bool copy_to_port();

  PortDivider& divider_;
  FramePort& port_;
  size_t shard_;
  Counters& counters_;
  std::unique_ptr<FrameSender> own_sender_;
  /// This is null if the shard shares the port's queue with others.
  FrameSender* sender_ = own_sender_ ? own_sender_.get() : &port_;

  /// These frames have been taken out of the inbox, and this many of them received.
  FrameList unpacked_;
  size_t taken_ = 0;
  size_t burst_start_ = 0;
  bool is_reading_ = false;

  /// A note holds the sizes of the headers before a checksum that the NIC is to fill in.
  FrameList outgoing_;
  size_t sent_ = 0;
  uint16_t offload_ = 0;
  bool port_is_behind_ = true;

  Inbox inbox_;
};

}  // namespace softrnic::link
