// Decides for how long the progress thread spins or naps when there is nothing to do.
#pragma once

#include <algorithm>

#include "stack/base/time.hpp"

namespace softrnic::progress {

/// Spinning pays only if the next packet is about to come. So it shrinks when packets come singly,
/// as during an RNR wait, and grows back within a burst.
class Idling {
 public:
  static constexpr Duration kShortestSpin = 3us;
  static constexpr Duration kLongestSpin = 200us;
  static constexpr Duration kShortestNap = 15us;
  static constexpr Duration kLongestNap = 1ms;

  void on_traffic(Time now) {
    const bool was_silent = now - last_traffic_ > 2 * kLongestSpin;
    if (was_silent || !spins_longest())
      spin_ = std::clamp(was_silent ? spin_ / 16 : spin_ * 2, kShortestSpin, kLongestSpin);
    last_traffic_ = now;
  }

  bool spins(Time now) const { return now < last_traffic_ + spin_; }
  bool spins_longest() const { return spin_ == kLongestSpin; }

  /// On a link that must be polled, the nap grows with the silence.
  Duration nap(Time now) const {
    constexpr int kSilencePerNap = 16;
    return std::clamp((now - last_traffic_) / kSilencePerNap, kShortestNap, kLongestNap);
  }

 private:
  Time last_traffic_;
  Duration spin_ = kLongestSpin;
};

}  // namespace softrnic::progress
