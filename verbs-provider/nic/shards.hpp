// A process's shards, and the lock that stops them all.
#pragma once

#include <array>
#include <mutex>
#include <span>

#include "stack/base/shard_limit.hpp"
#include "verbs-provider/nic/shard.hpp"

namespace softrnic::provider {

/// Posts and polls take one shard's lock. Every other verb takes them all, in rising order. So
/// whatever only those verbs change, such as the keys, can be read under the lock of any one.
class Shards final : public progress::Lockable {
 public:
  Shards() { shards_.front() = std::make_unique<Shard>(0); }

  void lock() override;
  bool try_lock_for(Duration limit);
  void unlock() override;

  /// The first shard has the connection manager and the listeners. It needs no lock.
  Shard& first() const { return *shards_.front(); }
  /// Returns the shard, which must have been made. It needs no lock.
  Shard& made(size_t index) const { return *shards_[index]; }
  /// Calls `news` on the worker of each shard that has its bit. It needs no lock.
  void tell(uint32_t shards, void (progress::Worker::*news)()) const;

  /// For a thread that has the lock of the first shard, or of the `other` itself.
  [[nodiscard]] std::unique_lock<progress::BiasedMutex> visit(Shard& from, Shard& other) const;

  // The caller of these holds all the locks.

  std::span<const std::unique_ptr<Shard>> all() const { return std::span(shards_).first(count_); }
  /// Makes the shard if need be, without starting it.
  Shard& at(size_t index);
  /// Sends what is being held back or batched. The first shard comes last, so that no message of
  /// its connection manager overtakes an ACK.
  void flush() const;

 private:
  void on_locked();

  std::array<std::unique_ptr<Shard>, kMostShards> shards_;
  size_t count_ = 1;
  bool are_all_locked_ = false;
};

/// The shard of a CQ or an SRQ, which its first QP chooses.
class Home {
 public:
  explicit Home(Shard& first) : shard_(&first) {}

  Shard& shard() const { return *shard_.load(std::memory_order_acquire); }

  [[nodiscard]] std::unique_lock<Shard> enter() const {
    while (true) {
      std::unique_lock lock(shard());
      if (lock.mutex() == &shard()) return lock;
    }
  }

  /// A QP of `shard` is about to use the object. The caller holds every shard's lock.
  void settle(Shard& shard, bool is_in_use) {
    is_in_use ? shard.tie_to(this->shard()) : shard_.store(&shard, std::memory_order_release);
  }

 private:
  std::atomic<Shard*> shard_;
};

}  // namespace softrnic::provider
