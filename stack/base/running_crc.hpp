// The CRC of a buffer that is filled from its front, taken while a payload is copied into it.
#pragma once

#include "stack/base/crc.hpp"

namespace softrnic {

class RunningCrc {
 public:
  enum class Kind : uint8_t { kCrc32, kCrc32c };
  /// A shorter payload is better copied first.
  static constexpr size_t kLeastPayload = 512;

  /// `crc` is that of whatever comes before the `front`.
  RunningCrc(Kind kind, const uint8_t* front, uint32_t crc = 0)
      : next_(front), crc_(crc), kind_(kind) {}

  /// All bytes before `to` must be final.
  void copy(uint8_t* to, Bytes from) {
    crc_ = kind_ == Kind::kCrc32 ? crc32_of_copy(to, from, up_to(to))
                                 : crc32c_of_copy(to, from, up_to(to));
    next_ = to + from.size();
  }
  uint32_t up_to(const uint8_t* end) const {
    if (end == next_) return crc_;
    return kind_ == Kind::kCrc32 ? crc32({next_, end}, crc_) : crc32c({next_, end}, crc_);
  }

 private:
  /// The CRC covers the bytes before the next one.
  const uint8_t* next_;
  uint32_t crc_;
  Kind kind_;
};

}  // namespace softrnic
