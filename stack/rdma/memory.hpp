// Protection domains, memory regions, and the keys that every access to them goes by.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "stack/base/random.hpp"
#include "stack/base/relaxed.hpp"
#include "stack/base/ring.hpp"
#include "stack/rdma/access.hpp"
#include "stack/rdma/later_verbs.hpp"

namespace softrnic::rdma {

class ProtectionDomain;
class RangeReader;

inline constexpr unsigned kRemoteWrites = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned kRemoteRights = kRemoteWrites | IBV_ACCESS_REMOTE_READ;

/// A grant is what an lkey or rkey stands for: a region, or a window onto one.
struct Grant {
  enum class Kind : uint8_t { kRegion, kType1Window, kType2Window };

  ProtectionDomain* domain = nullptr;
  uintptr_t address = 0;
  uint64_t length = 0;
  uint64_t iova = 0;
  /// The rights are a set of `ibv_access_flags`.
  unsigned rights = 0;
  /// Another shard may look at the key and at `valid` while a work request changes them.
  Relaxed<uint32_t> key;
  Kind kind = Kind::kRegion;
  Backing backing = Backing::kPinned;
  Relaxed<bool> valid = true;
  /// A type 2 window serves only this QP.
  uint32_t qp = 0;
  /// A region counts the windows that are bound to it.
  uint32_t windows = 0;
  /// A bound window points to its region.
  Grant* region = nullptr;
  /// Memory that is paged on demand has no pin.
  const memory::Pin* pin = nullptr;
  /// The key table's next grant in the same bucket.
  Grant* next = nullptr;

  bool covers(uint64_t start, uint64_t size) const {
    // A start below the range wraps to beyond its end.
    return size <= length && start - iova <= length - size;
  }
  /// Puts the key out of use. A window lets go of its region.
  void revoke();
};

/// Finds grants by key. A key is a random 24-bit index and an 8-bit tag, which starts at random.
/// All shards read the table without a lock, and it changes only under the locks of all.
class KeyTable {
 public:
  explicit KeyTable(RandomSource random) : random_(std::move(random)) {}

  /// Gives the grant its key.
  void insert(Grant& grant);
  void erase(const Grant& grant);
  Grant* find(uint32_t key) const {
    Grant* grant = buckets_[key >> 8 & mask_];
    while (grant != nullptr && grant->key != key) grant = grant->next;
    return grant;
  }
  /// Finds the grant with the key's index, whatever its tag is.
  Grant* find_index(uint32_t key) const;

  struct Departed {
    uint32_t key;
    uint64_t iova;
    uint64_t length;
  };
  /// Finds a key among the latest that have been erased.
  const Departed* find_departed(uint32_t key) const;

 private:
  static constexpr size_t kMostDeparted = 1024;

  void link(Grant& grant);
  void grow();

  RandomSource random_;
  std::vector<Grant*> buckets_{64};
  size_t mask_ = buckets_.size() - 1;
  size_t size_ = 0;
  size_t windows_ = 0;
  Ring<Departed> departed_{kMostDeparted};
};

using SgeList = std::span<const ibv_sge>;

/// Keys are checked afresh for every packet, or for a batch that is built or placed in one go. So a
/// key stops working the moment it is deregistered.
class ProtectionDomain {
 public:
  explicit ProtectionDomain(KeyTable& keys) : keys_(keys) {}

  KeyTable& keys() const { return keys_; }

  /// `rights` holds the `ibv_access_flags` that the grant must have. A peer comes through a `qp`.
  /// A region is written in that `order`, unless it has relaxed ordering.
  Access access(uint32_t key, uint64_t iova, uint64_t length, unsigned rights, uint32_t qp = 0,
                Order order = Order::kLastByteLast) const;
  /// The same for all of the key's range, which is empty if the access is denied.
  KeyRange access_all(uint32_t key, unsigned rights, uint32_t qp = 0,
                      Order order = Order::kLastByteLast) const;
  AccessFault check(SgeList list, unsigned rights) const;
  /// Copies part of the message that `list` describes. The part must lie within the message.
  AccessFault gather(SgeList list, uint64_t offset, MutableBytes to,
                     RunningCrc* crc = nullptr) const;
  /// Opens the whole of the region that has this lkey. Without one, the reader is closed.
  RangeReader open_reader(uint32_t key) const;
  AccessFault scatter(SgeList list, uint64_t offset, Bytes from, Order order) const;

  /// An invalidator is whoever asks for a key to be put out of use.
  struct Invalidator {
    /// A type 2 window can be invalidated only through the QP that has bound it.
    uint32_t qp = 0;
    /// A peer may invalidate only what it has been given.
    bool is_peer = false;
    /// Whether the transport lets a region be invalidated, as well as a type 2 window.
    bool regions_too = false;
  };
  AccessFault invalidate(uint32_t key, Invalidator by);

  /// This counts the objects that belong to the domain.
  size_t users = 0;

 private:
  AccessFault gather_pieces(SgeList list, uint64_t offset, MutableBytes to) const;
  AccessFault scatter_pieces(SgeList list, uint64_t offset, Bytes from, Order order) const;
  template <typename Copy>
  AccessFault for_each_piece(SgeList list, uint64_t offset, size_t size, unsigned rights,
                             Order order, Copy copy) const;

  KeyTable& keys_;
};

class MemoryRegion {
 public:
  /// Throws if a region may not have these `ibv_access_flags` or this range.
  static void validate(uint64_t iova, uint64_t length, unsigned rights);

  MemoryRegion(ProtectionDomain& domain, MutableBytes memory, uint64_t iova, unsigned rights);
  /// Makes a null region, which has every address and no memory. Only its lkey works.
  explicit MemoryRegion(ProtectionDomain& domain);
  MemoryRegion(const MemoryRegion&) = delete;
  MemoryRegion& operator=(const MemoryRegion&) = delete;
  ~MemoryRegion();

  uint32_t key() const { return grant_.key; }
  const Grant& grant() const { return grant_; }
  /// Throws if a window is bound to the region, since the window must not lose its memory.
  void expect_no_windows() const;
  /// Registers other memory or rights under the same key. The memory is pinned afresh.
  void change(ProtectionDomain& domain, MutableBytes memory, uint64_t iova, unsigned rights);
  /// Whether the pages that the region has are pinned in the way that these rights need.
  bool pinned_for(unsigned rights) const;
  /// Keeps the region's pages, which must be `pinned_for` the rights.
  void change(ProtectionDomain& domain, unsigned rights);

 private:
  void describe_grant(ProtectionDomain& domain, MutableBytes memory, uint64_t iova,
                      unsigned rights);

  Grant grant_;
  std::unique_ptr<memory::Pin> pin_;
};

}  // namespace softrnic::rdma
