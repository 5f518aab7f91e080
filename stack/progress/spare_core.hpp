// Tells the progress thread whether spinning would take a core from the program.
#pragma once

#include "stack/base/time.hpp"

namespace softrnic::progress {

/// A core is spare if the program's own threads are asleep, or if the machine has no more
/// runnable threads than this process has cores. Use it on the progress thread only.
class SpareCore {
 public:
  bool available(Time now);
  /// Whether the thread was confined to one core at the latest `available`.
  bool is_confined() const { return is_confined_; }
  /// Returns the calling thread's CPU time if it is confined, and else none.
  Duration time_taken_from_program() const;

 private:
  Time sampled_;
  Duration program_time_{};
  bool available_ = false;
  bool is_confined_ = false;
};

}  // namespace softrnic::progress
