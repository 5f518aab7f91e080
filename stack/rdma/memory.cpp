#include "stack/rdma/memory.hpp"

#include <utility>

#include "stack/base/error.hpp"
#include "stack/memory/pin.hpp"
#include "stack/rdma/late_bytes.hpp"
#include "stack/rdma/limits.hpp"
#include "stack/rdma/range_reader.hpp"

namespace softrnic::rdma {
namespace {

std::unique_ptr<memory::Pin> pin_unless_on_demand(Bytes bytes, unsigned rights) {
  if (bytes.empty() || (rights & IBV_ACCESS_ON_DEMAND) != 0) return nullptr;
  return std::make_unique<memory::Pin>(memory::Range::of(bytes),
                                       (rights & IBV_ACCESS_LOCAL_WRITE) != 0);
}

}  // namespace

void Grant::revoke() {
  valid = false;
  if (region != nullptr) --std::exchange(region, nullptr)->windows;
}

void KeyTable::insert(Grant& grant) {
  const bool window = grant.kind != Grant::Kind::kRegion;
  if (window && windows_ == kMaxWindows) refuse(ENOMEM, "all {} windows are in use", kMaxWindows);
  if (!window && size_ - windows_ == kMaxRegions) {
    refuse(ENOMEM, "all {} regions are in use", kMaxRegions);
  }
  if (2 * size_ == buckets_.size()) grow();
  // Programs and peers give index 0 special meanings.
  do {
    grant.key = random_();
  } while (grant.key >> 8 == 0 || find_index(grant.key) != nullptr);
  link(grant);
  ++size_;
  if (window) ++windows_;
}

void KeyTable::link(Grant& grant) {
  grant.next = std::exchange(buckets_[grant.key >> 8 & mask_], &grant);
}

void KeyTable::grow() {
  const std::vector<Grant*> old = std::exchange(buckets_, std::vector<Grant*>(2 * buckets_.size()));
  mask_ = buckets_.size() - 1;
  for (Grant* grant : old) {
    while (grant != nullptr) link(*std::exchange(grant, grant->next));
  }
}

void KeyTable::erase(const Grant& grant) {
  Grant** place = &buckets_[grant.key >> 8 & mask_];
  while (*place != &grant) place = &(*place)->next;
  *place = grant.next;
  --size_;
  if (grant.kind != Grant::Kind::kRegion) --windows_;
  if (departed_.full()) departed_.pop();
  departed_.push({grant.key, grant.iova, grant.length});
}

const KeyTable::Departed* KeyTable::find_departed(uint32_t key) const {
  for (uint64_t position = departed_.tail(); position-- != departed_.head();) {
    if (departed_[position].key == key) return &departed_[position];
  }
  return nullptr;
}

Grant* KeyTable::find_index(uint32_t key) const {
  Grant* grant = buckets_[key >> 8 & mask_];
  while (grant != nullptr && grant->key >> 8 != key >> 8) grant = grant->next;
  return grant;
}

Access ProtectionDomain::access(uint32_t key, uint64_t iova, uint64_t length, unsigned rights,
                                uint32_t qp, Order order) const {
  const Grant* const grant = keys_.find(key);
  if (grant == nullptr || !grant->valid) return {{}, AccessFault::kUnknownKey};
  if (grant->domain != this) return {{}, AccessFault::kOtherDomain};
  if (grant->kind != Grant::Kind::kRegion) {
    // A window has no lkey.
    if ((rights & kRemoteRights) == 0) return {{}, AccessFault::kUnknownKey};
    if (grant->qp != 0 && grant->qp != qp) return {{}, AccessFault::kOtherQp};
  }
  if ((grant->rights & rights) != rights) return {{}, AccessFault::kMissingRight};
  if (!grant->covers(iova, length)) return {{}, AccessFault::kOutOfBounds};
  return {{reinterpret_cast<uint8_t*>(grant->address + (iova - grant->iova)), length},
          AccessFault::kNone,
          (grant->rights & IBV_ACCESS_RELAXED_ORDERING) != 0 ? Order::kRelaxed : order,
          grant->backing,
          grant->pin,
          &grant->valid};
}

[[gnu::noinline]] AccessFault ProtectionDomain::check(SgeList list, unsigned rights) const {
  for (const ibv_sge& sge : list) {
    if (sge.length == 0) continue;
    const Access found = access(sge.lkey, sge.addr, sge.length, rights);
    if (!found) return found.fault;
  }
  return AccessFault::kNone;
}

template <typename Copy>
AccessFault ProtectionDomain::for_each_piece(SgeList list, uint64_t offset, size_t size,
                                             unsigned rights, Order order, Copy copy) const {
  for (const ibv_sge& sge : list) {
    if (size == 0) break;
    if (offset >= sge.length) {
      offset -= sge.length;
      continue;
    }
    const Access found = access(sge.lkey, sge.addr, sge.length, rights, 0, order);
    const size_t piece = std::min<size_t>(size, sge.length - offset);
    const AccessFault fault = copy(found, offset, piece);
    if (fault != AccessFault::kNone) return fault;
    size -= piece;
    offset = 0;
  }
  return AccessFault::kNone;
}

AccessFault ProtectionDomain::gather(SgeList list, uint64_t offset, MutableBytes to,
                                     RunningCrc* crc) const {
  if (list.size() != 1) return gather_pieces(list, offset, to);
  if (to.empty()) return AccessFault::kNone;
  const ibv_sge& sge = list.front();
  return access(sge.lkey, sge.addr, sge.length, 0, 0, Order::kRelaxed).read(offset, to, crc);
}

KeyRange ProtectionDomain::access_all(uint32_t key, unsigned rights, uint32_t qp,
                                      Order order) const {
  const Grant* const grant = keys_.find(key);
  if (grant == nullptr) return {};
  return {access(key, grant->iova, grant->length, rights, qp, order), key, grant->iova};
}

RangeReader ProtectionDomain::open_reader(uint32_t key) const {
  return RangeReader(access_all(key, 0));
}

AccessFault ProtectionDomain::scatter(SgeList list, uint64_t offset, Bytes from,
                                      Order order) const {
  if (list.size() != 1) return scatter_pieces(list, offset, from, order);
  if (from.empty()) return AccessFault::kNone;
  return access(list[0].lkey, list[0].addr, list[0].length, IBV_ACCESS_LOCAL_WRITE, 0, order)
      .write(offset, from);
}

[[gnu::noinline]] AccessFault ProtectionDomain::gather_pieces(SgeList list, uint64_t offset,
                                                              MutableBytes to) const {
  Writer out(to);
  return for_each_piece(list, offset, to.size(), 0, Order::kRelaxed,
                        [&](const Access& sge, uint64_t start, size_t size) {
                          return sge.read(start, out.take(size));
                        });
}

[[gnu::noinline]] AccessFault ProtectionDomain::scatter_pieces(SgeList list, uint64_t offset,
                                                               Bytes from, Order order) const {
  Reader in(from);
  return for_each_piece(list, offset, from.size(), IBV_ACCESS_LOCAL_WRITE, order,
                        [&](const Access& sge, uint64_t start, size_t size) {
                          return sge.write(start, in.take(size));
                        });
}

[[gnu::noinline]] AccessFault ProtectionDomain::invalidate(uint32_t key, Invalidator by) {
  Grant* const grant = keys_.find(key);
  if (grant == nullptr) return AccessFault::kUnknownKey;
  if (grant->domain != this) return AccessFault::kOtherDomain;
  if (grant->kind == Grant::Kind::kType2Window) {
    if (grant->valid && grant->qp != by.qp) return AccessFault::kOtherQp;
  } else if (grant->kind != Grant::Kind::kRegion || !by.regions_too || grant->windows != 0) {
    return AccessFault::kPermanent;
  } else if (by.is_peer && (grant->rights & kRemoteRights) == 0) {
    return AccessFault::kMissingRight;
  }
  grant->revoke();
  // The QPs that can reach a window share one lock, but any QP of the PD can reach a region.
  if (grant->kind == Grant::Kind::kRegion) memory::Gate::await_other_lanes();
  return AccessFault::kNone;
}

void MemoryRegion::validate(uint64_t iova, uint64_t length, unsigned rights) {
  constexpr unsigned kKnown = IBV_ACCESS_LOCAL_WRITE | kRemoteRights | IBV_ACCESS_MW_BIND |
                              IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
                              kAccessFlushGlobal | unsigned{IBV_ACCESS_OPTIONAL_RANGE};
  if ((rights & kAccessFlushPersistent) != 0) decline(EOPNOTSUPP, "no memory is persistent");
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
    : pin_(pin_unless_on_demand(memory, rights)) {
  domain.keys().insert(grant_);
  describe_grant(domain, memory, iova, rights);
}

MemoryRegion::MemoryRegion(ProtectionDomain& domain)
    : MemoryRegion(domain, {}, 0, IBV_ACCESS_LOCAL_WRITE) {
  grant_.length = UINT64_MAX;
  grant_.backing = Backing::kNone;
}

MemoryRegion::~MemoryRegion() {
  LateBytes::place_all();
  grant_.domain->keys().erase(grant_);
  --grant_.domain->users;
}

void MemoryRegion::expect_no_windows() const {
  if (grant_.windows != 0) refuse(EBUSY, "{} windows are bound to the region", grant_.windows);
}

void MemoryRegion::change(ProtectionDomain& domain, MutableBytes memory, uint64_t iova,
                          unsigned rights) {
  expect_no_windows();
  LateBytes::place_all();
  pin_ = pin_unless_on_demand(memory, rights);
  --grant_.domain->users;
  describe_grant(domain, memory, iova, rights);
}

bool MemoryRegion::pinned_for(unsigned rights) const {
  return pin_ != nullptr && (rights & IBV_ACCESS_ON_DEMAND) == 0 &&
         (pin_->writable() || (rights & IBV_ACCESS_LOCAL_WRITE) == 0);
}

void MemoryRegion::change(ProtectionDomain& domain, unsigned rights) {
  validate(grant_.iova, grant_.length, rights);
  expect_no_windows();
  --grant_.domain->users;
  describe_grant(domain, {reinterpret_cast<uint8_t*>(grant_.address), grant_.length}, grant_.iova,
                 rights);
}

void MemoryRegion::describe_grant(ProtectionDomain& domain, MutableBytes memory, uint64_t iova,
                                  unsigned rights) {
  ++domain.users;
  grant_.domain = &domain;
  grant_.address = reinterpret_cast<uintptr_t>(memory.data());
  grant_.length = memory.size();
  grant_.iova = (rights & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova;
  grant_.rights = rights;
  grant_.backing = (rights & IBV_ACCESS_ON_DEMAND) != 0 ? Backing::kOnDemand : Backing::kPinned;
  grant_.valid = true;
  grant_.pin = pin_.get();
}

}  // namespace softrnic::rdma
