// A value that other threads may read while one changes it.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

namespace softrnic {

/// It orders nothing, and so costs no more than a plain value.
template <typename Value>
class Relaxed {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): it stands in for the value.
  constexpr Relaxed(Value value = {}) : value_(stored(value)) {}
  Relaxed(const Relaxed& other) : Relaxed(other.get()) {}
  Relaxed& operator=(Value value) {
    value_.store(stored(value), std::memory_order_relaxed);
    return *this;
  }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  Relaxed& operator=(const Relaxed& other) {
    *this = other.get();
    return *this;
  }

  Value get() const { return std::bit_cast<Value>(value_.load(std::memory_order_relaxed)); }
  operator Value() const { return get(); }  // NOLINT(google-explicit-constructor)

 private:
  /// An atomic of a class, such as a time, would pass through memory at each use.
  using Stored = std::conditional_t<std::is_class_v<Value>, int64_t, Value>;

  static constexpr Stored stored(Value value) {
    if constexpr (std::is_class_v<Value>) {
      return std::bit_cast<Stored>(value);
    } else {
      return value;
    }
  }

  std::atomic<Stored> value_;
};

}  // namespace softrnic
