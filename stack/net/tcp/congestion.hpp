// The congestion window: slow start and congestion avoidance (RFC 5681), counted in bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace softrnic::net::tcp {

class Congestion {
 public:
  explicit Congestion(size_t segment_size) : segment_(segment_size), window_(initial_window()) {}

  size_t window() const { return window_; }
  bool in_slow_start() const { return window_ < threshold_; }

  void set_segment_size(size_t size) { segment_ = size; }

  /// `flight` is what was outstanding before these bytes were acknowledged.
  void on_acknowledged(size_t bytes, size_t flight) {
    // A window that is not being used has not been tested (RFC 7661 section 4.3).
    if (2 * flight < window_) return;
    if (in_slow_start()) {
      window_ += std::min(bytes, kMostSegmentsAnAck * segment_);
    } else if ((credit_ += bytes) >= window_) {
      credit_ -= window_;
      window_ += segment_;
    }
  }

  void on_loss(size_t flight) {
    window_ = threshold_ = std::max(std::min(flight, window_) / 2, 2 * segment_);
    credit_ = 0;
  }

  void on_timeout() { window_ = segment_; }
  /// An idle connection restarts from its initial window (section 4.1).
  void on_idle() { window_ = std::min(window_, initial_window()); }

 private:
  /// Many peers send one ACK for a whole burst. This is L of RFC 9406 section 4.3.
  static constexpr size_t kMostSegmentsAnAck = 8;

  /// The initial window is that of RFC 6928 section 2.
  size_t initial_window() const {
    return std::min(10 * segment_, std::max<size_t>(2 * segment_, 14600));
  }

  size_t segment_;
  size_t window_;
  size_t threshold_ = SIZE_MAX;
  /// These bytes were acknowledged since the window last grew in congestion avoidance.
  size_t credit_ = 0;
};

}  // namespace softrnic::net::tcp
