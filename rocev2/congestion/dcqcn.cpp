#include "rocev2/congestion/dcqcn.hpp"

#include <algorithm>

namespace softrnic::roce {
namespace {

using Seconds = std::chrono::duration<double>;

/// The rate changes at most once in this time. A queue takes a while to show the effect.
constexpr Duration kPeriod = 200us;
constexpr double kAlphaGain = 1.0 / 256;

/// Fast recovery lasts this long. Additive increase follows, until enough bytes have also gone
/// unmarked, and then hyper increase.
constexpr uint32_t kPeriodsOfFastRecovery = 5;
constexpr uint64_t kBytesBeforeHyper = 4 << 20;
constexpr double kAdditiveStep = 5e6;
constexpr double kHyperStep = 50e6;

constexpr uint64_t kLeastWindow = 2;
/// A thread that wakes late may make up for this much lost time.
constexpr Duration kMostCredit = 100us;
/// A QP that had hardly begun says little about the path.
constexpr double kLeastFirstRate = 100e6;

double rate_of(uint64_t bytes, Duration time) { return 8 * double(bytes) / Seconds(time).count(); }

}  // namespace

void Dcqcn::on_cnp(Time now) {
  if (!is_limiting()) {
    is_limiting_ = true;
    target_ = rate_ = std::clamp(metered_rate(now), kLeastFirstRate, kMostRate);
    next_send_ = now;
  } else if (now - last_cut_ < kPeriod) {
    return;
  }
  // Cuts in a row keep the first one's target, so that draining a queue does not empty the wire.
  if (recovery_.periods != 0) target_ = rate_;
  rate_ = std::max(rate_ * (1 - alpha_ / 2), kLeastRate);
  alpha_ += kAlphaGain * (1 - alpha_);
  recovery_ = {};
  last_cut_ = now;
}

[[gnu::noinline]] uint32_t Dcqcn::allowance(uint32_t size, uint32_t most, Time now) {
  if (now < next_send_) return 0;
  if (recovery_.timer >= kPeriod) increase();
  if (!is_limiting()) return most;
  next_send_ = std::max(next_send_, now - kMostCredit);
  const double credit = rate_ * Seconds(now - next_send_).count() / 8;
  return std::min(1 + uint32_t(credit / size), most);
}

// On a slow port a full queue is milliseconds long, and the rate alone would swing between filling
// and emptying it. With a window, each QP stops as soon as it has queued a period's worth. On a
// long path the window binds instead of the rate, which then grows until the window suits.
[[gnu::noinline]] uint64_t Dcqcn::window(uint32_t size) const {
  return kLeastWindow + uint64_t(rate_ * Seconds(kPeriod).count() / 8 / size);
}

double Dcqcn::metered_rate(Time now) const {
  return std::max(rate_of(earlier_bytes_, kMeterInterval),
                  rate_of(metered_bytes_, std::max(now - meter_start_, kMostCredit)));
}

void Dcqcn::increase() {
  recovery_.timer -= kPeriod;
  alpha_ *= 1 - kAlphaGain;
  if (++recovery_.periods > kPeriodsOfFastRecovery) {
    const bool hyper = recovery_.bytes >= kBytesBeforeHyper;
    target_ += hyper ? kHyperStep * ++recovery_.hyper_periods : kAdditiveStep;
  }
  rate_ = (rate_ + target_) / 2;
  if (rate_ >= kMostRate) *this = {};
}

// A slow QP gets at most one CNP for each packet, so a packet earns at most one increase.
[[gnu::noinline]] void Dcqcn::charge(uint64_t bytes) {
  const auto time = std::chrono::ceil<Duration>(Seconds(8 * double(bytes) / rate_));
  next_send_ += time;
  recovery_.bytes += bytes;
  recovery_.timer += std::min(time, kPeriod);
}

}  // namespace softrnic::roce
