// A range of registered memory that a key has been checked for, and the copies in and out of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "stack/base/bytes.hpp"
#include "stack/base/relaxed.hpp"
#include "stack/base/running_crc.hpp"

namespace softrnic::memory {
class Pin;
}

namespace softrnic::rdma {

enum class AccessFault : uint8_t {
  kNone,
  kUnknownKey,
  kOtherDomain,
  kOtherQp,
  kMissingRight,
  kOutOfBounds,
  kUnmapped,
  kPagesGone,
  kPermanent,
};

std::string_view describe(AccessFault fault);

/// A program that watches its memory may rely on this order, within one packet's bytes.
enum class Order : uint8_t { kRelaxed, kLastByteLast, kEveryByte };

enum class Backing : uint8_t {
  kPinned,
  /// The program may unmap such memory at any time, so the kernel makes the copies.
  kOnDemand,
  /// A null region reads as zeros, and discards what is written.
  kNone,
};

/// An access holds a range of registered memory, or the fault that denies it.
struct Access {
  /// These are the addresses that were registered. The pin knows where their pages are now.
  MutableBytes memory;
  AccessFault fault = AccessFault::kNone;
  Order order = Order::kRelaxed;
  Backing backing = Backing::kPinned;
  const softrnic::memory::Pin* pin = nullptr;
  /// Another shard may put the key out of use between the check and the copy.
  const Relaxed<bool>* is_granted = nullptr;

  explicit operator bool() const { return fault == AccessFault::kNone; }

  /// Each copies at `offset` in the range, which must have room. A denied access returns its fault.
  /// A read may make its copy through the `crc`.
  AccessFault read(uint64_t offset, MutableBytes to, RunningCrc* crc = nullptr) const;
  AccessFault write(uint64_t offset, Bytes from) const;
  /// Writes at once, whatever `LateBytes` would keep back.
  AccessFault write_now(uint64_t offset, Bytes from) const;

  /// An atomic's target must be aligned to 8 bytes, both in memory and by its `iova`.
  bool is_aligned(uint64_t iova) const;
  /// Atomically replaces the aligned word, whose value becomes `original`, by `next(original)`.
  AccessFault update(uint64_t& original, const std::function<uint64_t(uint64_t)>& next) const;
};

/// All the memory that a key stands for. It lasts while its holder keeps a shard's lock.
struct KeyRange {
  /// Returns false if the bytes are not for this range, or cannot be written there.
  bool write(uint32_t its_key, uint64_t address, Bytes from) const {
    // An address below the range wraps to beyond its end.
    const uint64_t start = address - iova;
    const size_t size = access.memory.size();
    return its_key == key && start < size && from.size() <= size - start &&
           access.write(start, from) == AccessFault::kNone;
  }

  Access access;
  uint32_t key = 0;
  uint64_t iova = 0;
};

/// Faults the pages in. Returns false unless all are mapped, and may be used in that way.
bool page_in(Bytes memory, bool writable);

}  // namespace softrnic::rdma
