// Takes a cache line from another core ahead of a store to it.
#pragma once

namespace softrnic {

/// On x86-64, `__builtin_prefetch` would fetch it only for reading. A processor that lacks the
/// instruction takes it for a no-op.
inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace softrnic
