#include "stack/rdma/access.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>

#include "stack/base/copy.hpp"
#include "stack/base/linux.hpp"
#include "stack/base/prefetch.hpp"
#include "stack/base/rarely.hpp"
#include "stack/base/uninterrupted.hpp"
#include "stack/memory/pin.hpp"
#include "stack/rdma/late_bytes.hpp"

namespace softrnic::rdma {
namespace {

using Use = memory::Pin::Use;

template <typename Unit>
void store_next(uint8_t*& to, Reader& from) {
  std::atomic_ref(*reinterpret_cast<Unit*>(to))
      .store(std::bit_cast<Unit>(from.array<sizeof(Unit)>()), std::memory_order_release);
  to += sizeof(Unit);
}

bool is_word_aligned(const uint8_t* place) {
  return reinterpret_cast<uintptr_t>(place) % sizeof(uint64_t) == 0;
}

// `memcpy` may store the bytes in any order.
[[gnu::noinline]] void copy_in_order(uint8_t* to, Reader from) {
  while (from.remaining() != 0 && !is_word_aligned(to)) store_next<uint8_t>(to, from);
  while (from.remaining() >= sizeof(uint64_t)) store_next<uint64_t>(to, from);
  while (from.remaining() != 0) store_next<uint8_t>(to, from);
}

void store(MutableBytes to, Bytes from, Order order) {
  // An aligned word is stored in one piece.
  if (order == Order::kEveryByte || from.size() == sizeof(uint64_t))
    return copy_in_order(to.data(), Reader(from));
  if (order == Order::kRelaxed) return copy_in_steps(to.data(), from);
  copy_in_steps(to.data(), from.first(from.size() - 1));
  std::atomic_ref(to.back()).store(from.back(), std::memory_order_release);
}

// The kernel fills the parts in turn, so the last byte lands last.
[[gnu::noinline]] AccessFault copy_if_mapped(const Relaxed<bool>& is_granted, MutableBytes to,
                                             Bytes from) {
  const Uninterrupted uninterrupted;
  const memory::Gate::Pass pass;
  if (!is_granted) return AccessFault::kUnknownKey;
  const std::array<iovec, 2> parts{{{to.data(), to.size() - 1}, {&to.back(), 1}}};
  const iovec source{const_cast<uint8_t*>(from.data()), from.size()};
  const ssize_t copied = process_vm_readv(thread_id(), parts.data(), parts.size(), &source, 1, 0);
  return copied == ssize_t(to.size()) ? AccessFault::kNone : AccessFault::kUnmapped;
}

[[gnu::noinline]] AccessFault write_if_mapped(const Relaxed<bool>& is_granted, MutableBytes to,
                                              Bytes from) {
  return memory::WriteWatcher::around(memory::Range::of(to), true,
                                      [&] { return copy_if_mapped(is_granted, to, from); });
}

/// Calls `touch(part, offset)` on the memory behind `bytes`, which are some of the access's.
template <typename Touch>
AccessFault touch_memory(const Access& access, MutableBytes bytes, Use use, const Touch& touch,
                         const memory::OtherEnd other_end = {}) {
  const auto range = memory::Range::of(bytes);
  if (access.pin != nullptr) {
    if (access.pin->visit(range, use, *access.is_granted, touch, other_end))
      return AccessFault::kNone;
    return *access.is_granted ? AccessFault::kPagesGone : AccessFault::kUnknownKey;
  }
  return rarely([=, on_demand = access.backing == Backing::kOnDemand,
                 is_granted = access.is_granted] {
    const Uninterrupted uninterrupted(on_demand);
    return memory::WriteWatcher::around(range, use == Use::kWrite, [&] {
      const memory::Gate::Pass pass;
      if (on_demand && !*is_granted) return AccessFault::kUnknownKey;
      const bool touched =
          (!on_demand || page_in(bytes, use == Use::kWrite)) && memory::FaultNet::run(range, touch);
      return touched ? AccessFault::kNone : AccessFault::kUnmapped;
    });
  });
}

[[gnu::noinline]] AccessFault read_through(RunningCrc& crc, const Access& access, MutableBytes from,
                                           uint8_t* to) {
  return touch_memory(access, from, Use::kRead,
                      [&crc, to](Bytes part, size_t at) { crc.copy(to + at, part); });
}

}  // namespace

std::string_view describe(AccessFault fault) {
  switch (fault) {
    case AccessFault::kNone:
      return "the access is allowed";
    case AccessFault::kUnknownKey:
      return "no valid region has that key";
    case AccessFault::kOtherDomain:
      return "the region belongs to another PD";
    case AccessFault::kOtherQp:
      return "the window was bound through another QP";
    case AccessFault::kMissingRight:
      return "the region was registered without that access flag";
    case AccessFault::kOutOfBounds:
      return "the range is not inside the region";
    case AccessFault::kUnmapped:
      return "the on-demand range is not mapped for that access";
    case AccessFault::kPagesGone:
      return "the region's pages were unmapped, protected or truncated in a way that softrnic "
             "could not follow; deregister memory first";
    case AccessFault::kPermanent:
      return "the key cannot be invalidated; that of a type 2 window can";
  }
  return {};
}

AccessFault Access::read(uint64_t offset, MutableBytes to, RunningCrc* crc) const {
  if (!*this || to.empty()) return fault;
  const MutableBytes from = memory.subspan(offset, to.size());
  if (backing != Backing::kPinned) [[unlikely]] {
    if (backing == Backing::kOnDemand) return copy_if_mapped(*is_granted, to, from);
    Writer(to).zeros(to.size());
    return fault;
  }
  prefetch_behind(from);
  if (crc != nullptr) return read_through(*crc, *this, from, to.data());
  return touch_memory(
      *this, from, Use::kRead,
      [target = to.data()](Bytes part, size_t at) { copy_in_steps(target + at, part); },
      {.to = to.data()});
}

AccessFault Access::write(uint64_t offset, Bytes from) const {
  LateBytes* const late = LateBytes::current();
  if (late != nullptr && *this && !from.empty()) [[unlikely]]
    return late->write(*this, offset, from);
  return write_now(offset, from);
}

AccessFault Access::write_now(uint64_t offset, Bytes from) const {
  if (!*this || from.empty()) return fault;
  const MutableBytes to = memory.subspan(offset, from.size());
  if (backing != Backing::kPinned) [[unlikely]] {
    if (backing == Backing::kNone) return fault;
    if (order != Order::kEveryByte) return write_if_mapped(*is_granted, to, from);
  }
  prefetch_behind(to);
  return touch_memory(*this, to, Use::kWrite,
                      [source = from.data(), how = order](MutableBytes part, size_t at) {
                        store(part, {source + at, part.size()}, how);
                      },
                      {.from = from.data()});
}

bool Access::is_aligned(uint64_t iova) const {
  return (iova | reinterpret_cast<uintptr_t>(memory.data())) % sizeof(uint64_t) == 0;
}

AccessFault Access::update(uint64_t& original,
                           const std::function<uint64_t(uint64_t)>& next) const {
  if (!*this) return fault;
  LateBytes::place_current();
  return touch_memory(*this, memory, Use::kWrite, [&](MutableBytes part, size_t /*at*/) {
    const std::atomic_ref word(*reinterpret_cast<uint64_t*>(part.data()));
    original = word.load();
    while (!word.compare_exchange_weak(original, next(original))) {
    }
  });
}

bool page_in(Bytes memory, bool writable) {
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  const auto page_size = size_t(getpagesize());
  const size_t before = start % page_size;
  void* const page = reinterpret_cast<void*>(start - before);
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (memory.empty()) return true;
  if (start + memory.size() < start) return false;
  if (madvise(page, before + memory.size(), advice) == 0) return true;
  // Our own stack fails only under gVisor or before Linux 5.14, which can tell only what is mapped.
  const auto stack =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) / page_size * page_size;
  return madvise(reinterpret_cast<void*>(stack), 1, advice) != 0 && errno == EINVAL &&
         msync(page, before + memory.size(), MS_ASYNC) == 0;
}

}  // namespace softrnic::rdma
