// Copies a few words to or from the program's memory, and survives a fault there.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <cstdint>

#include "stack/memory/range.hpp"

namespace softrnic::memory {

/// A `FaultNet` costs four times as much as such a copy. This one needs none, since the handler
/// knows it by the address of its instructions.
class WordCopy {
 public:
  /// Whether these bytes of the program's are aligned words, and few enough.
  static bool suits(Range range) {
    constexpr size_t kLongest = 64;
    return kExists && range.size() - 1 < kLongest &&
           (range.begin | range.end) % sizeof(uint64_t) == 0;
  }

  /// Stores the words in rising order. Returns false if one of them faults.
  static bool run(uint8_t* to, const uint8_t* from, size_t size);

  /// The handler of SIGSEGV and SIGBUS calls this, and returns at once if the fault is `run`'s.
  static bool catch_fault(ucontext_t& interrupted);

 private:
  // A sanitizer must see the copy.
#if defined(__x86_64__) && !defined(SOFTRNIC_SANITIZED)
  static constexpr bool kExists = true;
#else
  static constexpr bool kExists = false;
#endif
};

}  // namespace softrnic::memory
