// Events behind a descriptor that a program may poll, block on or make non-blocking.
#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "stack/base/uninterrupted.hpp"
#include "verbs-provider/abi/entry.hpp"
#include "verbs-provider/nic/nic.hpp"

namespace softrnic::provider {

/// The descriptor counts the events. Any shard may add one.
template <typename Event>
class EventQueue {
 public:
  int descriptor() const { return counter_.get(); }
  bool empty() {
    const std::lock_guard lock(mutex_);
    return events_.empty();
  }

  /// Starts afresh in a forked child.
  void reset() {
    counter_ = open_counter();
    events_.clear();
    flag_changes_ = 0;
  }

  void push(const Event& event) {
    const Uninterrupted uninterrupted;
    {
      const std::lock_guard lock(mutex_);
      events_.push_back(event);
    }
    eventfd_write(counter_.get(), 1);
  }

  /// Withdraws the events of an object that is being destroyed.
  template <typename Predicate>
  void erase_if(Predicate unwanted) {
    const std::lock_guard lock(mutex_);
    if (const size_t erased = std::erase_if(events_, unwanted); erased != 0) uncount(erased);
  }

  /// Blocks like `read`, without a lock, and can be cancelled or interrupted there. It gives the
  /// event to `deliver`, under the RNIC's lock if it `enters`. Returns 0, or -1 with `errno` set.
  template <typename Deliver>
  int wait(const char* verb, Nic& nic, bool enters, Deliver deliver) {
    for (bool delivered = false; !delivered;) {
      eventfd_t one = 0;
      const uint32_t changes = flag_changes_;
      if (!nic.inherited() && read(counter_.get(), &one, sizeof one) < 0) {
        if (errno == EAGAIN && (changes % 2 != 0 || changes != flag_changes_)) continue;
        return -1;
      }
      const int error = guarded(verb, [&] {
        const auto entered = enters || nic.inherited() ? nic.enter() : std::unique_lock<Shards>();
        const std::lock_guard lock(mutex_);
        if (events_.empty()) return;
        deliver(events_.front());
        events_.pop_front();
        delivered = true;
      });
      if (error == 0) continue;
      // The event is still in the queue, so the descriptor must go on counting it.
      if (!nic.inherited()) eventfd_write(counter_.get(), 1);
      return -1;
    }
    return 0;
  }

 private:
  static Descriptor open_counter() {
    return Descriptor(checked(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), "create an eventfd"));
  }

  /// A reader may have taken a count already, and be waiting for our lock. So this must not block,
  /// and gVisor ignores RWF_NOWAIT.
  void uncount(size_t events) {
    const Uninterrupted uninterrupted;
    const int flags = fcntl(counter_.get(), F_GETFL);
    ++flag_changes_;
    fcntl(counter_.get(), F_SETFL, flags | O_NONBLOCK);
    for (eventfd_t one = 0; events != 0; --events) eventfd_read(counter_.get(), &one);
    fcntl(counter_.get(), F_SETFL, flags);
    ++flag_changes_;
  }

  Descriptor counter_ = open_counter();
  /// This is odd while the descriptor is non-blocking for our sake, and not the program's.
  std::atomic<uint32_t> flag_changes_{0};
  std::mutex mutex_;
  std::deque<Event> events_;
};

}  // namespace softrnic::provider
