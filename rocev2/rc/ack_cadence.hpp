// Decides which packets of a run ask for an ACK.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace softrnic::roce {

class AckCadence {
 public:
  /// One packet in each `interval` asks, and `unasked` have not before the run. The one that has
  /// the index `last` asks in any case.
  AckCadence(size_t unasked, size_t interval, size_t last)
      : unasked_(unasked),
        interval_(interval),
        last_(last),
        due_(std::min(interval - std::min(interval, unasked + 1), last)) {}

  /// The packets come in order.
  bool asks(size_t index, bool is_signalled) {
    if (!is_signalled && index < due_) return false;
    first_ = std::min(first_, index);
    latest_ = index;
    due_ = std::min(index + interval_, last_);
    return true;
  }

  /// These two are for a run of which `count` packets have left. If the next has been decided on,
  /// the number of those that have not asked may be too high, which is safe.
  std::optional<size_t> first_to_ask(size_t count) const {
    return first_ < count ? std::optional(first_) : std::nullopt;
  }
  size_t unasked_after(size_t count) const {
    return latest_ < count ? count - 1 - latest_ : unasked_ + count;
  }

 private:
  size_t unasked_;
  size_t interval_;
  size_t last_;
  size_t due_;
  size_t first_ = SIZE_MAX;
  size_t latest_ = SIZE_MAX;
};

}  // namespace softrnic::roce
