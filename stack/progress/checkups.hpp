// Decides how often the progress thread looks whether the program still polls.
#pragma once

#include <algorithm>
#include <optional>

#include "stack/progress/idling.hpp"

namespace softrnic::progress {

/// The interval is about how long a batched post or a packet can be left waiting. It grows while
/// the program polls, since on a shared core each look holds the program up.
class Checkups {
 public:
  /// Looks that are costly are spaced out until they take one part in this many of the time.
  static constexpr int kTimePerCost = 100;
  static constexpr Duration kLongestInterval = 8ms;

  /// The usual times are multiplied by the machine's `slowness`.
  explicit Checkups(int slowness = 1) : slowness_(slowness) {}

  Duration interval() const { return interval_; }
  void restart() { *this = Checkups(slowness_); }

  /// The program is still polling. `read_cpu_time` is called only where the looks are rare, and
  /// returns the thread's own time, or always the same if that costs the program nothing.
  template <typename ReadCpuTime>
  void on_look(ReadCpuTime read_cpu_time) {
    Duration longest = slowness_ * Idling::kLongestNap;
    if (interval_ >= longest) {
      const Duration cpu_time = read_cpu_time();
      const Duration cost = cpu_time - cpu_time_.value_or(cpu_time);
      longest = std::max(longest, std::min(kTimePerCost * cost, kLongestInterval));
      cpu_time_ = cpu_time;
    }
    interval_ = std::min(interval_ + interval_ / 4, longest);
  }

 private:
  int slowness_;
  Duration interval_ = slowness_ * Idling::kShortestNap;
  std::optional<Duration> cpu_time_;
};

}  // namespace softrnic::progress
