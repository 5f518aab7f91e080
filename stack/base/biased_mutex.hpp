// A mutex that one busy thread may take without any atomic instruction.
#pragma once

#include <array>
#include <atomic>

#include "stack/base/fair_mutex.hpp"

namespace softrnic::progress {

/// An atomic instruction waits for all earlier stores, and so is a large part of a short post. The
/// owner of the bias only says that it is inside. Any other thread revokes the bias first, which
/// takes a system call and interrupts the process's other cores.
class BiasedMutex {
 public:
  /// A thread gets the bias after this many requests in a row. The number doubles whenever a bias
  /// is revoked within `kWorthwhile`.
  static constexpr uint32_t kLeastRequests = 64;
  static constexpr Duration kWorthwhile = 10ms;
  /// Only the first so many threads that earn the bias can ever have it.
  static constexpr size_t kMostOwners = 4;

  void lock() {
    if (Owner* const owner = owner_.load(std::memory_order_acquire);
        owner != nullptr && owner->enter()) {
      owner->mark = nullptr;
      return;
    }
    plain_.lock();
    if (owner_.load(std::memory_order_relaxed) != nullptr) [[unlikely]]
      revoke(kNever);
  }

  void unlock() {
    Owner* const owner = owner_.load(std::memory_order_relaxed);
    owner != nullptr ? owner->leave() : plain_.unlock();
  }

  bool try_lock_for(Duration limit);

  /// The holder expects to take the mutex many more times.
  void request_bias() {
    if (!is_biased()) count_request();
  }
  bool is_biased() const { return owner_.load(std::memory_order_relaxed) != nullptr; }

  /// A holder that has the bias may leave a mark, which lasts until any thread next calls `lock`.
  void leave_mark(const void* mark) { owner_.load(std::memory_order_relaxed)->mark = mark; }
  /// Runs `step` under the mutex and returns its result, if this thread's mark is still there. So
  /// the step finds all as the thread has left it. Otherwise this returns false. A `Guard` exists
  /// from before the mutex is taken until after.
  template <typename Guard, typename Step>
  bool resume(const void* mark, Step step) {
    Owner* const owner = owner_.load(std::memory_order_acquire);
    if (owner == nullptr) return false;
    [[maybe_unused]] const Guard guard;
    if (!owner->enter()) return false;
    const bool result = owner->mark == mark && step();
    owner->leave();
    return result;
  }

 private:
  /// A former owner may be about to write its flag at any time, so no other thread can share it.
  struct Owner {
    bool enter() {
      if (thread != __builtin_thread_pointer()) return false;
      is_inside.store(true, std::memory_order_relaxed);
      // `revoke` makes this a full fence, when that matters.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (!is_revoked.load(std::memory_order_acquire)) [[likely]]
        return true;
      leave();
      return false;
    }
    void leave() { is_inside.store(false, std::memory_order_release); }

    const void* thread = nullptr;
    const void* mark = nullptr;
    std::atomic<bool> is_inside{false};
    std::atomic<bool> is_revoked{false};
  };

  void count_request();
  /// The caller has the plain mutex. Returns false if the owner is still inside at the `end`.
  bool revoke(Time end);

  std::atomic<Owner*> owner_{nullptr};
  FairMutex plain_;
  std::array<Owner, kMostOwners> owners_;

  // The plain mutex guards these.
  const void* requester_ = nullptr;
  uint32_t requests_ = 0;
  uint32_t requests_needed_ = kLeastRequests;
  Time biased_since_;
};

}  // namespace softrnic::progress
