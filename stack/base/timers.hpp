// Deadlines of many connections, without allocation.
#pragma once

#include <boost/intrusive/set.hpp>

#include "stack/base/time.hpp"

namespace softrnic {

/// The base of anything that a TimerQueue wakes. It leaves the queue when it is destroyed.
class Timer : public boost::intrusive::set_base_hook<
                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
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
  void wake_by(Owner& owner, Time deadline) {
    Timer& timer = owner;
    if (deadline >= timer.due_) return;
    timer.unlink();
    timer.due_ = deadline;
    timers_.insert(timer);
  }

  Time next_deadline() const { return timers_.empty() ? kNever : timers_.begin()->due_; }

  /// Removes and returns one owner whose time has come, or null.
  Owner* pop_due(Time now) {
    if (next_deadline() > now) return nullptr;
    Timer& timer = *timers_.begin();
    timer.unlink();
    timer.due_ = kNever;
    return static_cast<Owner*>(&timer);
  }

 private:
  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
};

}  // namespace softrnic
