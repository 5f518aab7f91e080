// Copies a packet's payload.
#pragma once

#include <cstring>

#include "stack/base/bytes.hpp"

namespace softrnic {

/// Beyond about 2 KiB, glibc 2.36 copies with `rep movsb`. On AMD's Zen 3 that is slower than its
/// vector loop, and up to 20 times so at some alignments.
inline void copy_in_steps(uint8_t* to, Bytes from) {
  constexpr size_t kStep = 2048;
  for (Reader in(from); in.remaining() != 0;) {
    const Bytes step = in.take(std::min(in.remaining(), kStep));
    // GCC would turn a `memcpy` of a bounded size into that instruction itself.
    std::memmove(to, step.data(), step.size());
    to += step.size();
  }
}

}  // namespace softrnic
