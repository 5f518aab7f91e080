// Notices that the progress thread spins on the very core that its sender needs, and moves it.
#pragma once

#include <sched.h>

#include "stack/base/time.hpp"

namespace softrnic::progress {

/// Linux tends to wake a thread on the waker's core, above all in a virtual machine, and is slow to
/// part two threads that take turns there. The sign is that traffic resumes as soon as we give up.
class Crowding {
 public:
  void on_spin_in_vain(Time now) { gave_up_ = now; }

  void on_traffic(Time now) {
    if (gave_up_ == kAtOnce) return;
    signs_ = now < gave_up_ + kSoon ? signs_ + 1 : 0;
    gave_up_ = kAtOnce;
    if (signs_ < kSignsToMove || now < next_move_) return;
    signs_ = 0;
    next_move_ = now + kBetweenMoves;
    leave_this_core();
  }

 private:
  static constexpr Duration kSoon = 150us;
  static constexpr int kSignsToMove = 2;
  static constexpr Duration kBetweenMoves = 5ms;

  /// The kernel refuses an empty set, so with one core nothing changes.
  static void leave_this_core() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(size_t(sched_getcpu()), &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) {
      sched_setaffinity(0, sizeof allowed, &allowed);
    }
  }

  Time gave_up_ = kAtOnce;
  int signs_ = 0;
  Time next_move_ = kAtOnce;
};

}  // namespace softrnic::progress
