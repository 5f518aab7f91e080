// One of a process's engines, with its own lock, its own queue on the link, and its own thread.
#pragma once

#include <memory>

#include "stack/progress/worker.hpp"

namespace softrnic::provider {

class Backend;
struct Settings;

/// Threads that keep to different shards share no written cache line. A shard's lock guards its
/// engine, its QPs, and the CQs and SRQs that those use.
class alignas(64) Shard {
 public:
  explicit Shard(size_t index);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  ~Shard();

  size_t index() const { return worker_.shard(); }
  progress::Worker& worker() { return worker_; }

  /// Throws in a forked child, which has its parent's shards without their threads and links.
  void lock() {
    if (is_inherited()) refuse_inherited();
    worker_.lock();
  }
  void unlock() { worker_.unlock(); }
  bool is_inherited() const { return generation_ != Descriptor::fork_generation; }
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_inherited();

  bool is_running() const { return running_ != nullptr; }
  /// The shard must be running.
  Backend& backend() const;
  void start(std::unique_ptr<Backend> backend, const Settings& settings);
  /// The worker has been stopped.
  void close();

  /// Drives this shard and those that are tied to it. Returns whether any packet has moved.
  bool poll() {
    bool has_moved = worker_.poll();
    for (Shard* tied = next_tied_; tied != this; tied = tied->next_tied_) {
      has_moved = tied->worker_.poll() || has_moved;
    }
    return has_moved;
  }

  /// Has a bit for each shard that can complete work on this one's CQs.
  uint32_t tied_shards() const { return tied_shards_; }

  /// An object that is used on both shards makes them share one lock until they close. The caller
  /// holds every shard's lock.
  void tie_to(Shard& other);

 private:
  struct Running;

  uint32_t generation_ = Descriptor::fork_generation;
  /// Tied shards form a ring.
  Shard* next_tied_ = this;
  uint32_t tied_shards_;
  std::unique_ptr<Running> running_;
  progress::Worker worker_;
};

}  // namespace softrnic::provider
