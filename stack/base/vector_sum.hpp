// Adds up 32-bit words a vector at a time, as the Internet checksum may (RFC 1071 section 2).
#pragma once

#include <cstdint>
#include <cstring>

namespace softrnic {

using Words128 = uint64_t __attribute__((vector_size(16)));
using Words256 = uint64_t __attribute__((vector_size(32)));
using Words512 = uint64_t __attribute__((vector_size(64)));

/// A vector has no carries. So its lanes' upper halves are summed too, which shows what was lost.
template <typename Words>
class VectorSum {
 public:
  [[gnu::always_inline]] void add(const Words& words) {
    wrapped_ += words;
    high_ += words >> 32;
  }
  [[gnu::always_inline]] void add(const uint8_t* from) {
    Words words;
    std::memcpy(&words, from, sizeof words);
    add(words);
  }
  [[gnu::always_inline]] uint64_t total() const {
    const Words lanes = wrapped_ - (high_ << 32) + high_;
    uint64_t total = 0;
    for (size_t lane = 0; lane < sizeof lanes / sizeof total; ++lane) total += lanes[lane];
    return total;
  }

 private:
  Words wrapped_{};
  Words high_{};
};

}  // namespace softrnic
