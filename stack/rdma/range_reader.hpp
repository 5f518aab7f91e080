// Reads the payloads of a run of packets from one range of memory, under one check of its key.
#pragma once

#include <infiniband/verbs.h>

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
  /// The `access` is to the range that has this `key`, and begins at `iova`.
  RangeReader(const Access& access, uint32_t key, uint64_t iova)
      : memory_(access.memory), iova_(iova), key_(key) {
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
  /// Copies whole messages of one `size`, each to the place that `room_of(index)` returns. It stops
  /// at one that is not a single SGE of the range, and returns how many it has copied.
  template <typename RoomOf>
  size_t read_messages(std::span<const SendWqe> wqes, size_t size, RoomOf room_of) {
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
      count = size - kWord <= kWord ? copy_each(memory, wqes, size, room_of, copy_ends)
                                    : copy_each(memory, wqes, size, room_of, copy_any);
    };
    return memory::FaultNet::run(memory::Range::of(memory_), copy_all) ? count : 0;
  }
  void close() {
    pass_.end();
    memory_ = {};
  }

 private:
  // Beside a `FaultNet`, the loop would keep its values in memory.
  [[gnu::noinline]] size_t copy_each(Bytes memory, std::span<const SendWqe> wqes, size_t size,
                                     auto room_of, auto copy) const {
    const uint64_t iova = iova_;
    const uint32_t key = key_;
    const size_t last_start = memory.size() - size;
    const uint8_t* const base = memory.data();
    size_t count = 0;
    for (const SendWqe& wqe : wqes) {
      if (wqe.sge_count != 1) break;
      const uint64_t start = wqe.sges->addr - iova;
      if (wqe.sges->lkey != key || start > last_start) break;
      copy(room_of(count++), base + start);
    }
    return count;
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
