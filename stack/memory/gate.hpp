// The lock that guards the record of registered pages, and keeps copies out while they move.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <utility>

#include "stack/base/shard_limit.hpp"

namespace softrnic::memory {

/// Holds the gate for a scope. It is the last lock that a thread takes. Allocators call our hooks
/// under locks of their own, so its holder must not call `malloc` or `free`.
class Gate {
 public:
  struct alignas(64) Lane {
    std::atomic<bool> running;
  };

  /// Lets a copy by without the gate, and so without an atomic instruction, which would cost more
  /// than a small copy. A shard's lock sees to it that its lane has one pass at a time.
  class Pass {
   public:
    Pass() {
      own_.is_inside = true;
      lane_->running.store(true, std::memory_order_relaxed);
      // `stop_copies` makes this a full fence, when that matters.
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() { end(); }

    void end() {
      if (std::exchange(has_ended_, true)) return;
      lane_->running.store(false, std::memory_order_release);
      own_.is_inside = was_inside_;
    }

    /// If this is false, the copy must give up its pass and take the gate.
    explicit operator bool() const { return !copies_.stopped.load(std::memory_order_acquire); }

   private:
    const bool was_inside_ = own_.is_inside;
    bool has_ended_ = false;
    Lane* const lane_ = own_.lane;
  };

  Gate();
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  static Lane* lane_of(size_t shard) { return &lanes_[shard]; }
  /// The calling thread has taken the lock of the lane's shard.
  static void use_lane(Lane* lane) { own_.lane = lane; }
  /// From now on, other shards may be copying while one puts a key out of use.
  static void expect_several_lanes() { copies_.has_several_lanes = true; }
  /// Returns when the copies have ended that were running on other shards.
  static void await_other_lanes();

  /// The holder calls this before it moves pages or changes a piece. It lasts while the gate is
  /// held.
  static void stop_copies();

  /// From now on, no copy gets a pass. Call this before there is any.
  static void end_passes() { copies_.stopped = copies_.stay_stopped = true; }

  /// If this is false, a hook must only pass its call on. It has interrupted our own work, or is in
  /// a fork handler that runs before ours, in a child that lacks the gate's holder.
  static bool is_available() { return !own_.is_inside && (forking_ == 0 || forking_ == getpid()); }

  // A fork does not wait for the gate, since the fork handlers that follow take other locks.
  static void before_fork() { forking_ = getpid(); }
  static void after_fork() { forking_ = 0; }
  static void reset_in_child();

 private:
  struct alignas(64) Copies {
    std::atomic<bool> has_several_lanes;
    std::atomic<bool> stopped;
    /// Without `membarrier`, every copy after the first stop takes the gate.
    bool stay_stopped;
  };

  static inline constinit Copies copies_{};
  static inline constinit std::array<Lane, kMostShards> lanes_{};
  struct OfThread {
    Lane* lane;
    bool is_inside;
  };
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local OfThread own_{
      lanes_.data(), false};
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local pid_t forking_ = 0;
  const bool outermost_ = !std::exchange(own_.is_inside, true);
};

}  // namespace softrnic::memory
