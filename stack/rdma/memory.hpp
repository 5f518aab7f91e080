// Protection domains, memory regions, and every access to registered memory.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>

#include "stack/base/bytes.hpp"
#include "stack/base/random.hpp"

namespace softrnic::rdma {

class MemoryRegion;

/// Finds regions by key. A key is a random 24-bit index and a random 8-bit tag.
class KeyTable {
 public:
  explicit KeyTable(RandomSource random) : random_(std::move(random)) {}

  uint32_t insert(MemoryRegion& region);
  void erase(uint32_t key) { regions_.erase(key >> 8); }
  MemoryRegion* find(uint32_t key) const;

 private:
  RandomSource random_;
  std::unordered_map<uint32_t, MemoryRegion*> regions_;
};

enum class AccessFault : uint8_t { kNone, kUnknownKey, kOtherDomain, kMissingRight, kOutOfBounds };

std::string_view describe(AccessFault fault);

/// Registered memory, or why it cannot be had.
struct Access {
  MutableBytes memory;
  AccessFault fault = AccessFault::kNone;

  explicit operator bool() const { return fault == AccessFault::kNone; }
};

using SgeList = std::span<const ibv_sge>;

/// Keys are looked up afresh for every packet, so one stops working the moment it is deregistered.
class ProtectionDomain {
 public:
  explicit ProtectionDomain(KeyTable& keys) : keys_(keys) {}

  /// `rights` holds the `ibv_access_flags` that the region must have.
  Access access(uint32_t key, uint64_t iova, uint64_t length, unsigned rights) const;
  AccessFault check(SgeList list, unsigned rights) const;
  /// Copies part of the message that `list` describes. The part must lie within the message.
  AccessFault gather(SgeList list, uint64_t offset, MutableBytes to) const;
  AccessFault scatter(SgeList list, uint64_t offset, Bytes from) const;
  /// A peer puts the key of a region that it has access to out of use.
  AccessFault invalidate(uint32_t key);

  /// The regions, address handles and QPs that belong to the domain.
  size_t users = 0;

 private:
  friend class MemoryRegion;

  template <typename Visit>
  AccessFault for_each_piece(SgeList list, uint64_t offset, size_t size, unsigned rights,
                             Visit visit) const;

  KeyTable& keys_;
};

class MemoryRegion {
 public:
  /// Throws if a region may not have these `ibv_access_flags` or this range.
  static void validate(uint64_t iova, uint64_t length, unsigned rights);

  MemoryRegion(ProtectionDomain& domain, MutableBytes memory, uint64_t iova, unsigned rights);
  MemoryRegion(const MemoryRegion&) = delete;
  MemoryRegion& operator=(const MemoryRegion&) = delete;
  ~MemoryRegion();

  uint32_t key() const { return key_; }

 private:
  friend class ProtectionDomain;

  ProtectionDomain& domain_;
  MutableBytes memory_;
  uint64_t iova_;
  unsigned rights_;
  uint32_t key_;
  bool valid_ = true;
};

/// The word that an atomic works on. Null unless it is aligned, in memory and as the peer sees it.
uint64_t* aligned_word(uint64_t iova, MutableBytes memory);

/// Copies so that the last byte lands after all the others: programs poll it.
void place(MutableBytes to, Bytes from);

}  // namespace softrnic::rdma
