// Reads the payloads of a run of packets from one range of memory, under one check of its key.
#pragma once

#include <infiniband/verbs.h>

#include <functional>

#include "stack/base/copy.hpp"
#include "stack/base/prefetch.hpp"
#include "stack/memory/pin.hpp"
#include "stack/rdma/access.hpp"
#include "stack/rdma/work_queue.hpp"

namespace softrnic::rdma {

/// A key cannot be put out of use, nor its pages moved, until the reader has closed. So its thread
/// does nothing meanwhile but build packets.
class RangeReader {
 public:
  RangeReader() { close(); }
  explicit RangeReader(const KeyRange& range)
      : memory_(range.access.memory), iova_(range.iova), key_(range.key) {
    const Access& access = range.access;
    if (access.pin == nullptr || !pass_ || !access.pin->is_as_registered() || !*access.is_granted)
      close();
  }

  /// Copies from `offset` in the SGE, perhaps through the `crc`. If anything is amiss, the reader
  /// closes and returns false. The caller then reads in the ordinary way, which names any fault.
  bool read(const ibv_sge& sge, uint64_t offset, MutableBytes to, RunningCrc* crc) {
    // An address below the range wraps to beyond its end.
    const uint64_t start = sge.addr - iova_;
    if (sge.lkey == key_ && start < memory_.size() && sge.length <= memory_.size() - start &&
        copy({memory_.data() + start + offset, to.size()}, to.data(), crc)) [[likely]] {
      return true;
    }
    close();
    return false;
  }
  /// Copies whole messages of one `size`, each to the place that `next_room()` returns. It stops
  /// at one that is not a single SGE of the range, and returns how many it has copied.
  template <typename NextRoom>
  size_t read_messages(std::span<const SendWqe> wqes, size_t size, NextRoom next_room) {
    if (size == 0 || size > memory_.size()) return 0;
    size_t count = 0;
    const auto copy_all = [&](Bytes memory, size_t /*offset*/) {
      constexpr size_t kWord = sizeof(uint64_t);
      const auto copy_ends = [size](uint8_t* to, const uint8_t* from) {
        std::memcpy(to, from, kWord);
        std::memcpy(to + size - kWord, from + size - kWord, kWord);
      };
      const auto copy_any = [size](uint8_t* to, const uint8_t* from) {
        std::memmove(to, from, size);
      };
      count = size - kWord <= kWord ? copy_each(memory, wqes, size, next_room, copy_ends)
                                    : copy_each(memory, wqes, size, next_room, copy_any);
    };
    // A copy of so many captures would wait for all earlier stores.
    return memory::FaultNet::run(memory::Range::of(memory_), std::cref(copy_all)) ? count : 0;
  }
  void close() {
    pass_.end();
    memory_ = {};
  }

 private:
  // Beside a `FaultNet`, the loop would keep its values in memory.
  [[gnu::noinline]] size_t copy_each(Bytes memory, std::span<const SendWqe> wqes, size_t size,
                                     auto next_room, auto copy) const {
    const uint64_t iova = iova_;
    const uint32_t key = key_;
    const size_t last_start = memory.size() - size;
    const uint8_t* const base = memory.data();
    auto wqe = wqes.begin();
    for (; wqe != wqes.end() && wqe->sge_count == 1; ++wqe) {
      const uint64_t start = wqe->sges->addr - iova;
      if (wqe->sges->lkey != key || start > last_start) break;
      copy(next_room(), base + start);
    }
    return size_t(wqe - wqes.begin());
  }

  static bool copy(Bytes from, uint8_t* to, RunningCrc* crc) {
    const auto range = memory::Range::of(from);
    if (crc != nullptr) {
      prefetch_behind(from);
      return memory::FaultNet::run(range, [crc, to](Bytes part, size_t) { crc->copy(to, part); });
    }
    if (memory::WordCopy::suits(range)) [[likely]]
      return memory::WordCopy::run(to, from.data(), from.size());
    return memory::FaultNet::run(range, [to](Bytes part, size_t) { copy_in_steps(to, part); });
  }

  Bytes memory_;
  uint64_t iova_ = 0;
  uint32_t key_ = 0;
  memory::Gate::Pass pass_;
};

}  // namespace softrnic::rdma
