// The round-trip time, and the retransmission time-out that follows from it (RFC 6298).
#pragma once

#include <algorithm>

#include "stack/base/time.hpp"

namespace softrnic::net::tcp {

class RoundTrip {
 public:
  static constexpr Duration kFirstTimeout = 1s;
  /// Linux's floor. The second that section 2.4 recommends is an age on an RDMA network.
  static constexpr Duration kLeastTimeout = 200ms;
  static constexpr Duration kMostTimeout = 60s;

  Duration smoothed() const { return smoothed_; }
  Duration least() const { return least_; }
  Duration timeout() const { return timeout_; }

  void measure(Duration sample) {
    if (measured_) {
      variation_ += (std::chrono::abs(smoothed_ - sample) - variation_) / 4;
      smoothed_ += (sample - smoothed_) / 8;
    } else {
      variation_ = sample / 2;
      smoothed_ = least_ = sample;
    }
    measured_ = true;
    least_ = std::min(least_, sample);
    timeout_ = std::clamp(smoothed_ + 4 * variation_, kLeastTimeout, kMostTimeout);
  }

  /// It lasts until the next measurement.
  void back_off() { timeout_ = std::min(2 * timeout_, kMostTimeout); }

  /// Section 5.7, for a handshake that gave no measurement.
  void on_established() {
    if (!measured_) timeout_ = 3 * kFirstTimeout;
  }

 private:
  bool measured_ = false;
  Duration smoothed_ = kFirstTimeout;
  Duration variation_{};
  Duration least_{};
  Duration timeout_ = kFirstTimeout;
};

}  // namespace softrnic::net::tcp
