// The smoothed round-trip time of RFC 6298.
#pragma once

#include "stack/base/time.hpp"

namespace softrnic {

class SmoothedRoundTrip {
 public:
  /// `guess` stands until the first measurement.
  explicit SmoothedRoundTrip(Duration guess) : smoothed_(guess) {}

  bool is_measured() const { return measured_; }
  Duration smoothed() const { return smoothed_; }
  /// What an answer seldom takes longer than.
  Duration bound() const { return smoothed_ + 4 * variation_; }

  void measure(Duration sample) {
    if (measured_) {
      variation_ += (std::chrono::abs(smoothed_ - sample) - variation_) / 4;
      smoothed_ += (sample - smoothed_) / 8;
    } else {
      variation_ = sample / 2;
      smoothed_ = sample;
    }
    measured_ = true;
  }

 private:
  bool measured_ = false;
  Duration smoothed_;
  Duration variation_{};
};

}  // namespace softrnic
