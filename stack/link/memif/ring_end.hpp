// What the reader and the writer of a memif ring have in common.
#pragma once

#include <memory>

#include "stack/link/memif/connection.hpp"

namespace softrnic::link::memif {

/// The peer may write anything into the ring. So each end keeps its own position, and bounds every
/// number that it reads.
class RingEnd {
 public:
  bool is_connected() const { return connection_ != nullptr; }

 protected:
  RingEnd() = default;
  RingEnd(std::shared_ptr<const Connection> connection, const Ring& ring)
      : connection_(std::move(connection)),
        ring_(&ring),
        regions_(connection_->regions()),
        slots_(ring.slots),
        buffer_size_(connection_->buffer_size),
        is_client_(connection_->is_client),
        peer_is_softrnic_(connection_->peer_is_softrnic),
        ours_(is_client_ ? &ring.header->head : &ring.header->tail),
        theirs_(is_client_ ? &ring.header->tail : &ring.header->head) {}

  Slot& slot(size_t position) const { return slots_[position & (slots_.size() - 1)]; }
  MutableBytes buffer(const Slot& of, size_t size) const {
    return find_in(regions_, of.region, of.offset, size);
  }
  /// Counts the slots from `position_` to the peer's index plus `lead`. Nonsense counts as none.
  size_t slots_until_theirs(size_t lead) const {
    const auto count = uint16_t(theirs_->load(std::memory_order_acquire) + lead - position_);
    return count <= slots_.size() ? count : 0;
  }
  void publish(size_t position) { ours_->store(uint16_t(position), std::memory_order_release); }

  std::shared_ptr<const Connection> connection_;
  const Ring* ring_ = nullptr;
  std::span<const MutableBytes> regions_;
  std::span<Slot> slots_;
  uint32_t buffer_size_ = 0;
  bool is_client_ = false;
  bool peer_is_softrnic_ = false;
  std::atomic<uint16_t>* ours_ = nullptr;
  const std::atomic<uint16_t>* theirs_ = nullptr;
  /// These count the slots that this end has used, and those that it has passed to the peer.
  size_t position_ = 0;
  size_t published_ = 0;
};

}  // namespace softrnic::link::memif
