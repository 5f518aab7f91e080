// Takes cache lines from another core ahead of their use.
#pragma once

#include <algorithm>

#include "stack/base/bytes.hpp"

namespace softrnic {

inline constexpr size_t kCacheLine = 64;
/// A processor has room for only so many misses, and drops further prefetches.
inline constexpr size_t kMostPrefetched = 24 * kCacheLine;

/// On x86-64, `__builtin_prefetch` would fetch it only for reading. A processor that lacks the
/// instruction takes it for a no-op.
inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// These fetch as many of the bytes as is of use, behind the first `fetched` of them.
inline void prefetch_rest(Bytes bytes, size_t fetched) {
  for (; fetched < std::min(bytes.size(), kMostPrefetched); fetched += kCacheLine)
    __builtin_prefetch(&bytes[fetched]);
}
inline void prefetch_rest_for_writing(Bytes bytes, size_t fetched) {
  for (; fetched < std::min(bytes.size(), kMostPrefetched); fetched += kCacheLine)
    prefetch_for_writing(&bytes[fetched]);
}

}  // namespace softrnic
