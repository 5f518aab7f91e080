// Reads the payloads of a run of packets from one range of memory, under one check of its key.
#pragma once

#include <infiniband/verbs.h>

#include "stack/base/copy.hpp"
#include "stack/base/prefetch.hpp"
#include "stack/memory/pin.hpp"
#include "stack/rdma/access.hpp"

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
  void close() {
    pass_.end();
    memory_ = {};
  }

 private:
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
