// A mutex that a polling loop cannot keep to itself, and that costs it one atomic instruction.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <thread>

#include "stack/base/time.hpp"
#include "stack/base/uninterrupted.hpp"

namespace softrnic::progress {

/// A poller takes a plain mutex again long before a sleeping waiter has woken. Here a newcomer
/// lets the waiters go first.
class FairMutex {
 public:
  void lock() {
    if (waiters_.load(std::memory_order_relaxed) != 0 || !take()) [[unlikely]]
      wait_in_turn();
  }

  void unlock() {
    held_.store(0, std::memory_order_release);
    if (sleepers_.load(std::memory_order_relaxed) != 0) [[unlikely]]
      futex(FUTEX_WAKE_PRIVATE);
  }

  bool try_lock() { return held_.load(std::memory_order_relaxed) == 0 && take(); }

  bool try_lock_for(Duration limit) {
    ++waiters_;
    const bool locked = spin_for(limit);
    --waiters_;
    return locked;
  }

 private:
  /// A waiter spins for about as long as sleeping and waking would take.
  static constexpr Duration kSpin = 5us;
  static constexpr Duration kYielding = 200us;
  /// `unlock` has no fence, so it can miss a waiter that is just falling asleep.
  static constexpr timespec kLongestSleep{0, 1ms / 1ns};

  bool take() { return held_.exchange(1, std::memory_order_acquire) == 0; }

  [[gnu::noinline]] void wait_in_turn() {
    const Uninterrupted uninterrupted;
    // Yielding never gives way to a waiter of lower real-time priority.
    for (const Time end = Clock::now() + kYielding;
         waiters_.load(std::memory_order_relaxed) != 0;) {
      Clock::now() < end ? std::this_thread::yield() : std::this_thread::sleep_for(kSpin);
    }
    ++waiters_;
    if (!spin_for(kSpin)) {
      ++sleepers_;
      while (!take()) futex(FUTEX_WAIT_PRIVATE);
      --sleepers_;
    }
    --waiters_;
  }

  bool spin_for(Duration limit) {
    for (const Time end = Clock::now() + limit; Clock::now() < end;) {
      if (try_lock()) return true;
    }
    return false;
  }

  /// Waits while the mutex is held, or wakes one waiter.
  [[gnu::noinline]] void futex(int operation) {
    syscall(SYS_futex, &held_, operation, 1, &kLongestSleep);
  }

  std::atomic<int> held_{0};
  std::atomic<int> waiters_{0};
  std::atomic<int> sleepers_{0};
};

class Lockable {
 public:
  virtual ~Lockable() = default;
  virtual void lock() = 0;
  virtual void unlock() = 0;
};

/// Gives up a lock that the thread holds, if there is one, for the length of a scope.
class Unlocked {
 public:
  explicit Unlocked(Lockable* held) : mutex_(held) {
    if (mutex_ != nullptr) mutex_->unlock();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    if (mutex_ != nullptr) mutex_->lock();
  }

 private:
  Lockable* mutex_;
};

}  // namespace softrnic::progress
