#include "stack/rdma/memory.hpp"

#include <atomic>
#include <cstring>

#include "stack/base/error.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::rdma {

uint32_t KeyTable::insert(MemoryRegion& region) {
  if (regions_.size() == kMaxRegions) refuse(ENOMEM, "all {} regions are in use", kMaxRegions);
  while (true) {
    const uint32_t key = random_();
    // Programs and peers give index 0 special meanings.
    if (key >> 8 != 0 && regions_.try_emplace(key >> 8, &region).second) return key;
  }
}

MemoryRegion* KeyTable::find(uint32_t key) const {
  const auto found = regions_.find(key >> 8);
  return found != regions_.end() && found->second->key() == key ? found->second : nullptr;
}

std::string_view describe(AccessFault fault) {
  switch (fault) {
    case AccessFault::kNone:
      return "the access is allowed";
    case AccessFault::kUnknownKey:
      return "no valid region has that key";
    case AccessFault::kOtherDomain:
      return "the region belongs to another PD";
    case AccessFault::kMissingRight:
      return "the region was registered without that access flag";
    case AccessFault::kOutOfBounds:
      return "the range is not inside the region";
  }
  return {};
}

Access ProtectionDomain::access(uint32_t key, uint64_t iova, uint64_t length,
                                unsigned rights) const {
  const MemoryRegion* region = keys_.find(key);
  if (region == nullptr || !region->valid_) return {{}, AccessFault::kUnknownKey};
  if (&region->domain_ != this) return {{}, AccessFault::kOtherDomain};
  if ((region->rights_ & rights) != rights) return {{}, AccessFault::kMissingRight};
  const uint64_t size = region->memory_.size();
  const uint64_t offset = iova - region->iova_;
  if (iova < region->iova_ || offset > size || length > size - offset) {
    return {{}, AccessFault::kOutOfBounds};
  }
  return {region->memory_.subspan(offset, length)};
}

AccessFault ProtectionDomain::check(SgeList list, unsigned rights) const {
  for (const ibv_sge& sge : list) {
    if (sge.length == 0) continue;
    const Access found = access(sge.lkey, sge.addr, sge.length, rights);
    if (!found) return found.fault;
  }
  return AccessFault::kNone;
}

template <typename Visit>
AccessFault ProtectionDomain::for_each_piece(SgeList list, uint64_t offset, size_t size,
                                             unsigned rights, Visit visit) const {
  for (const ibv_sge& sge : list) {
    if (size == 0) break;
    if (offset >= sge.length) {
      offset -= sge.length;
      continue;
    }
    const Access found = access(sge.lkey, sge.addr, sge.length, rights);
    if (!found) return found.fault;
    const size_t piece = std::min<size_t>(size, sge.length - offset);
    visit(found.memory.subspan(offset, piece));
    size -= piece;
    offset = 0;
  }
  return AccessFault::kNone;
}

AccessFault ProtectionDomain::gather(SgeList list, uint64_t offset, MutableBytes to) const {
  Writer out(to);
  return for_each_piece(list, offset, to.size(), 0, [&](MutableBytes piece) { out.bytes(piece); });
}

AccessFault ProtectionDomain::scatter(SgeList list, uint64_t offset, Bytes from) const {
  Reader in(from);
  return for_each_piece(list, offset, from.size(), IBV_ACCESS_LOCAL_WRITE,
                        [&](MutableBytes piece) { place(piece, in.take(piece.size())); });
}

AccessFault ProtectionDomain::invalidate(uint32_t key) {
  constexpr unsigned kRemoteRights =
      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  MemoryRegion* const region = keys_.find(key);
  if (region == nullptr) return AccessFault::kUnknownKey;
  if (&region->domain_ != this) return AccessFault::kOtherDomain;
  if ((region->rights_ & kRemoteRights) == 0) return AccessFault::kMissingRight;
  region->valid_ = false;
  return AccessFault::kNone;
}

void MemoryRegion::validate(uint64_t iova, uint64_t length, unsigned rights) {
  constexpr unsigned kRemoteWrites = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  constexpr unsigned kKnown = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | kRemoteWrites |
                              IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                              unsigned{IBV_ACCESS_OPTIONAL_RANGE};
  if ((rights & IBV_ACCESS_ON_DEMAND) != 0) {
    refuse(EOPNOTSUPP, "IBV_ACCESS_ON_DEMAND is not supported");
  }
  if ((rights & ~kKnown) != 0) refuse(EINVAL, "access has unknown bits {:#x}", rights & ~kKnown);
  if ((rights & kRemoteWrites) != 0 && (rights & IBV_ACCESS_LOCAL_WRITE) == 0) {
    refuse(EINVAL, "remote write or atomic access needs IBV_ACCESS_LOCAL_WRITE too");
  }
  if (length != 0 && iova + (length - 1) < iova) {
    refuse(EINVAL, "length {} from iova {:#x} passes the end of the address space", length, iova);
  }
}

MemoryRegion::MemoryRegion(ProtectionDomain& domain, MutableBytes memory, uint64_t iova,
                           unsigned rights)
    : domain_(domain),
      memory_(memory),
      iova_((rights & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova),
      rights_(rights),
      key_(domain.keys_.insert(*this)) {
  ++domain_.users;
}

MemoryRegion::~MemoryRegion() {
  domain_.keys_.erase(key_);
  --domain_.users;
}

uint64_t* aligned_word(uint64_t iova, MutableBytes memory) {
  const bool aligned = (iova | reinterpret_cast<uintptr_t>(memory.data())) % sizeof(uint64_t) == 0;
  return aligned ? reinterpret_cast<uint64_t*>(memory.data()) : nullptr;
}

void place(MutableBytes to, Bytes from) {
  if (from.empty()) return;
  const size_t last = from.size() - 1;
  std::memcpy(to.data(), from.data(), last);
  std::atomic_ref(to[last]).store(from[last], std::memory_order_release);
}

}  // namespace softrnic::rdma
