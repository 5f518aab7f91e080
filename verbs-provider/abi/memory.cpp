// The verbs for protection domains and memory regions.

#include <sys/mman.h>

#include "stack/rdma/limits.hpp"
#include "verbs-provider/abi/objects.hpp"

using namespace softrnic;
using namespace softrnic::provider;

namespace {

/// Faults the pages in, as pinning would, so that a bad range fails now and not at a packet.
void populate(void* address, size_t length, bool writable) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (start + length < start) refuse(EINVAL, "length {} passes the end of memory", length);
  const size_t before = start % size_t(getpagesize());
  void* const page = static_cast<uint8_t*>(address) - before;
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  // An empty range fails only on a kernel before 5.14, which lacks the advice.
  if (length == 0 || madvise(page, 0, advice) != 0) return;
  if (madvise(page, before + length, advice) != 0) {
    refuse(EFAULT, "the {} bytes at {:#x} are not all mapped and {}", length, start,
           writable ? "writable" : "readable");
  }
}

ibv_mr* register_region(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
  return guarded_create("ibv_reg_mr", [&]() -> ibv_mr* {
    rdma::MemoryRegion::validate(iova, length, access);
    populate(address, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
    Context& context = context_of(pd->context);
    const auto lock = context.nic.enter();
    auto mr = std::make_unique<Mr>();
    mr->region.emplace(static_cast<Pd*>(pd)->domain,
                       MutableBytes(static_cast<uint8_t*>(address), length), iova, access);
    mr->context = pd->context;
    mr->pd = pd;
    mr->addr = address;
    mr->length = length;
    mr->lkey = mr->rkey = mr->region->key();
    return context.mrs.add(std::move(mr));
  });
}

}  // namespace

SOFTRNIC_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  if (!is_ours(context)) return SYSTEM_VERB(ibv_alloc_pd)(context);
  return guarded_create(__func__, [&] {
    Context& owner = context_of(context);
    const auto lock = owner.nic.enter();
    if (owner.pds.size() == rdma::kMaxPds) refuse(ENOMEM, "all {} PDs are in use", rdma::kMaxPds);
    auto pd = std::make_unique<Pd>(owner.nic.keys());
    pd->context = context;
    return owner.pds.add(std::move(pd));
  });
}

SOFTRNIC_EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
  if (!is_ours(pd->context)) return SYSTEM_VERB(ibv_dealloc_pd)(pd);
  return guarded_destroy(__func__, pd->context, [&](Context& owner) {
    const auto lock = owner.nic.enter();
    auto* const ours = static_cast<Pd*>(pd);
    if (ours->domain.users != 0) {
      refuse(EBUSY, "{} regions, address handles and QPs still belong to the PD",
             ours->domain.users);
    }
    owner.pds.remove(ours);
  });
}

SOFTRNIC_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  if (!is_ours(pd->context)) return SYSTEM_VERB(ibv_reg_mr)(pd, addr, length, access);
  return register_region(pd, addr, length, reinterpret_cast<uintptr_t>(addr), unsigned(access));
}

SOFTRNIC_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                        int access) {
  if (!is_ours(pd->context)) return SYSTEM_VERB(ibv_reg_mr_iova)(pd, addr, length, iova, access);
  return register_region(pd, addr, length, iova, unsigned(access));
}

SOFTRNIC_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                         unsigned access) {
  if (!is_ours(pd->context)) return SYSTEM_VERB(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
  return register_region(pd, addr, length, iova, access);
}

SOFTRNIC_EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  if (!is_ours(mr->context)) return SYSTEM_VERB(ibv_dereg_mr)(mr);
  return guarded_destroy(__func__, mr->context, [&](Context& owner) {
    const auto lock = owner.nic.enter();
    owner.mrs.remove(static_cast<Mr*>(mr));
  });
}
