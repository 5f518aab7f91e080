// DCQCN's reaction point: how fast a QP may send, given the CNPs that it has had.
#pragma once

#include <cstdint>

#include "stack/base/time.hpp"

namespace softrnic::roce {

/// An RNIC starts at its line rate. We know of none, so a QP has no limit until its first CNP,
/// which cuts the rate that it was seen to send at. Its timer runs only while the QP uses its
/// rate: one that is idle or waits for a time-out learns nothing of the path. Rates are in bits a
/// second.
class Dcqcn {
 public:
  static constexpr double kLeastRate = 10e6;
  /// The limit is lifted when the rate reaches this.
  static constexpr double kMostRate = 400e9;

  bool is_limiting() const { return is_limiting_; }
  double rate() const { return rate_; }

  void on_cnp(Time now);
  /// Returns how many packets of `size` may leave now, up to `most`. The rate must be limited.
  uint32_t allowance(uint32_t size, uint32_t most, Time now);
  /// Returns how many packets of `size` may be unacknowledged. The rate must be limited.
  uint64_t window(uint32_t size) const;
  /// Returns when the allowance is next above 0.
  Time next_send() const { return next_send_; }

  void on_sent(uint64_t bytes, Time now) {
    if (is_limiting()) return charge(bytes);
    if (now - meter_start_ >= kMeterInterval) {
      earlier_bytes_ = now - meter_start_ < 2 * kMeterInterval ? metered_bytes_ : 0;
      metered_bytes_ = 0;
      meter_start_ = now;
    }
    metered_bytes_ += bytes;
  }

 private:
  static constexpr Duration kMeterInterval = 1ms;

  double metered_rate(Time now) const;
  void increase();
  void charge(uint64_t bytes);

  bool is_limiting_ = false;
  double rate_ = 0;
  /// The rate recovers towards this.
  double target_ = 0;
  /// Alpha estimates, from 0 to 1, how much of the time there have been CNPs.
  double alpha_ = 1;
  Time last_cut_;
  Time next_send_;

  /// These count from the last cut of the rate.
  struct Recovery {
    uint64_t bytes = 0;
    Duration timer{};
    uint32_t periods = 0;
    uint32_t hyper_periods = 0;
  } recovery_;

  Time meter_start_;
  uint64_t metered_bytes_ = 0;
  uint64_t earlier_bytes_ = 0;
};

}  // namespace softrnic::roce
