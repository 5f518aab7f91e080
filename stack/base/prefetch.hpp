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
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Fetches as many of the bytes as is of use, behind the first `fetched` of them.
template <bool kForWriting = false>
void prefetch_rest(Bytes bytes, size_t fetched) {
#pragma GCC unroll 8
  for (const size_t end = std::min(bytes.size(), kMostPrefetched); fetched < end;
       fetched += kCacheLine)
    kForWriting ? prefetch_for_writing(&bytes[fetched]) : __builtin_prefetch(&bytes[fetched]);
}

/// A long message goes on where this part ends, and the processor's own prefetcher stops at each
/// page.
inline void prefetch_behind(Bytes part) {
  constexpr size_t kLong = 1024;
  if (part.size() < kLong) return;
  const auto end = reinterpret_cast<uintptr_t>(part.data()) + part.size();
#pragma GCC unroll 8
  for (size_t ahead = 0; ahead < 8 * kCacheLine; ahead += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(end + ahead));
  }
}

}  // namespace softrnic
