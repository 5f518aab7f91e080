// Deadlines of many connections, without allocation.
#pragma once

#include <boost/intrusive/set.hpp>

#include "stack/base/time.hpp"

namespace softrnic {

/// The base of anything that a TimerQueue wakes. It leaves the queue when it is destroyed.
class Timer : public boost::intrusive::set_base_hook<
                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  void cancel() {
    unlink();
    due_ = kNever;
  }

  friend bool operator<(const Timer& a, const Timer& b) { return a.due_ < b.due_; }

 private:
  template <typename>
  friend class TimerQueue;
  Time due_ = kNever;
};

/// Holds each owner's earliest deadline only, and never moves one later. An owner that is woken
/// early just asks again, so a timer that restarts with every ACK costs one comparison.
template <typename Owner>
class TimerQueue {
 public:
  TimerQueue() { timers_.insert(last_); }
  TimerQueue(const TimerQueue&) = delete;
  TimerQueue& operator=(const TimerQueue&) = delete;

  void wake_by(Owner& owner, Time deadline) {
    Timer& timer = owner;
    if (deadline < timer.due_) reinsert(timer, deadline);
  }

  Time next_deadline() const { return timers_.begin()->due_; }

  /// Moves the earliest timer to where its owner has its deadline by now.
  void refresh_earliest() {
    if (Owner* const earliest = pop_due(kNever - 1ns))
      wake_by(*earliest, earliest->next_deadline());
  }

  /// Removes and returns one owner whose time has come, or null. `now` is not kNever.
  Owner* pop_due(Time now) {
    if (next_deadline() > now) return nullptr;
    Timer& timer = *timers_.begin();
    timer.cancel();
    return static_cast<Owner*>(&timer);
  }

 private:
  [[gnu::noinline]] void reinsert(Timer& timer, Time deadline) {
    timer.unlink();
    timer.due_ = deadline;
    timers_.insert(timer);
  }

  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
  /// This is never due, and keeps the queue from being empty.
  Timer last_;
};

}  // namespace softrnic
