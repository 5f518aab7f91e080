// A mutex that a polling loop cannot keep to itself.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "stack/base/time.hpp"

namespace softrnic::progress {

/// A poller takes a plain mutex again long before a sleeping waiter has woken. Here a newcomer
/// lets the waiters go first.
class FairMutex {
 public:
  void lock() {
    while (waiters_.load(std::memory_order_relaxed) != 0) std::this_thread::yield();
    if (mutex_.try_lock()) return;
    ++waiters_;
    if (!spin_for(kSpin)) mutex_.lock();
    --waiters_;
  }

  void unlock() { mutex_.unlock(); }

  bool try_lock_for(Duration limit) {
    ++waiters_;
    const bool locked = spin_for(limit);
    --waiters_;
    return locked;
  }

 private:
  /// About what sleeping and waking would cost.
  static constexpr Duration kSpin = 5us;

  bool spin_for(Duration limit) {
    for (const Time end = Clock::now() + limit; Clock::now() < end;) {
      if (mutex_.try_lock()) return true;
    }
    return false;
  }

  std::mutex mutex_;
  std::atomic<int> waiters_{0};
};

}  // namespace softrnic::progress
