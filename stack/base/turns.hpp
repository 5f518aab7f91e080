// The one scheduler: RoCE's QPs, iWARP's connections and TCP's each take their turns through it.
#pragma once

#include "stack/base/list.hpp"
#include "stack/base/timers.hpp"

namespace softrnic {

/// How a member has ended its turn.
enum class Turn : uint8_t { kDone, kHasMore, kDestroyed };

/// A member is a `Timer` and a `Hook<Tag>`. One that is idle is in no list, and is never visited.
template <typename Member, typename Tag>
class Turns {
 public:
  static bool is_ready(const Member& member) { return hook(member).is_linked(); }
  void wake(Member& member) {
    if (!is_ready(member)) ready_.push_back(member);
  }
  void wake_by(Member& member, Time deadline) { timers_.wake_by(member, deadline); }

  bool has_ready() const { return !ready_.empty(); }
  size_t ready_count() const { return ready_.size(); }
  Time next_timer() const { return timers_.next_deadline(); }
  /// Returns one member whose time has come, or null.
  Member* pop_due(Time now) { return timers_.pop_due(now); }
  void refresh_earliest_timer() { timers_.refresh_earliest(); }
  void wake_due(Time now) {
    while (Member* const due = pop_due(now)) wake(*due);
  }

  /// Gives each ready member one turn, while the round `goes_on`. One that has more, or has woken
  /// itself, waits behind all the others for the next round.
  template <typename GoesOn, typename TakeTurn>
  void run_round(GoesOn goes_on, TakeTurn take_turn) {
    List<Member, Tag> unfinished;
    while (!ready_.empty() && goes_on()) {
      Member& member = ready_.front();
      ready_.pop_front();
      const Turn turn = take_turn(member);
      if (turn == Turn::kDestroyed || (turn == Turn::kDone && !is_ready(member))) continue;
      static_cast<Hook<Tag>&>(member).unlink();
      unfinished.push_back(member);
    }
    if (!unfinished.empty()) ready_.splice(ready_.end(), unfinished);
  }

 private:
  static const Hook<Tag>& hook(const Member& member) { return member; }

  List<Member, Tag> ready_;
  TimerQueue<Member> timers_;
};

}  // namespace softrnic
