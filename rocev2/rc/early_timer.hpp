// Suspects a loss after about a round trip, long before the QP's ACK time-out.
#pragma once

#include <algorithm>
#include <cstdint>

#include "stack/base/round_trip.hpp"

namespace softrnic::roce {

/// The timer measures one packet at a time, and none that has been sent twice.
class EarlyTimer {
 public:
  /// The shortest wait is twice as long as a responder holds an ACK.
  static constexpr Duration kShortest = 100us;
  static constexpr Duration kFirst = 2ms;

  Time deadline() const { return deadline_; }

  /// A packet that asks for an answer has left for the first time.
  void on_sent(uint64_t number, Time now) {
    if (timed_since_ != kNever || number < next_to_time_) return;
    timed_ = number;
    timed_since_ = now;
  }
  void on_resent() {
    timed_since_ = kNever;
    next_to_time_ = 0;
  }
  void on_acknowledged_before(uint64_t number, Time now) {
    if (timed_since_ == kNever || number <= timed_) return;
    round_trip_.measure(now - timed_since_);
    timed_since_ = kNever;
    next_to_time_ = timed_ + kLeastSpacing;
    backed_off_ = {};
  }

  void start(Time now) { deadline_ = now + wait(); }
  /// The back-off lasts until the next measurement, which too short a wait would prevent for ever.
  void back_off(Time now) {
    deadline_ = now + (backed_off_ = 2 * wait());
    next_to_time_ = 0;
  }
  void stop() { deadline_ = kNever; }

 private:
  /// While nothing is lost, a ping-pong need not pay for a measurement at each packet.
  static constexpr uint64_t kLeastSpacing = 8;

  Duration wait() const {
    if (backed_off_ != Duration()) return backed_off_;
    return round_trip_.is_measured() ? std::max(round_trip_.bound(), kShortest) : kFirst;
  }

  SmoothedRoundTrip round_trip_{kFirst};
  uint64_t timed_ = 0;
  uint64_t next_to_time_ = 0;
  Time timed_since_ = kNever;
  Duration backed_off_{};
  Time deadline_ = kNever;
};

}  // namespace softrnic::roce
