// The CRC-32C of a buffer that is filled from its front, taken while a payload is copied into it.
#pragma once

#include "stack/base/crc.hpp"

namespace softrnic {

class RunningCrc {
 public:
  explicit RunningCrc(const uint8_t* front) : next_(front) {}

  /// All bytes before `to` must be final.
  void copy(uint8_t* to, Bytes from) {
    crc_ = crc32c_of_copy(to, from, up_to(to));
    next_ = to + from.size();
  }
  uint32_t up_to(const uint8_t* end) const { return crc32c({next_, end}, crc_); }

 private:
  /// The CRC covers the bytes before the next one.
  const uint8_t* next_;
  uint32_t crc_ = 0;
};

}  // namespace softrnic
