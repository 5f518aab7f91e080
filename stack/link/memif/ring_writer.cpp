#include "stack/link/memif/ring_writer.hpp"

#include <sys/eventfd.h>

#include <utility>

#include "stack/base/uninterrupted.hpp"

namespace softrnic::link::memif {

RingWriter::RingWriter(const std::shared_ptr<const Connection>& connection)
    : RingEnd(connection, connection->is_client ? connection->to_server : connection->to_client),
      buffers_(slots_.size()) {}

MutableBytes RingWriter::reserve(size_t size) {
  if (position_ + kSlotsAhead / 2 < claimed_ && size <= least_room_) [[likely]]
    return {known_buffers(position_, claimed_).front(), reserved_ = size};
  return reserve_after_a_look(size);
}

[[gnu::noinline]] MutableBytes RingWriter::reserve_after_a_look(size_t size) {
  parts_ = 0;
  if (is_connected()) {
    claim_lines_before(position_ + kSlotsAhead);
    for (size_t room = 0; room < size; ++parts_) {
      if (position_ + parts_ == end_) look_for_slots();
      if (position_ + parts_ >= end_) {
        // The reader keeps a few slots back, so a frame that needs most of the ring never fits.
        if (parts_ <= slots_.size() / 2) return {};
        parts_ = 0;
        break;
      }
      const MutableBytes part = room_in(slot(position_ + parts_));
      if (parts_ == 0 && size <= part.size()) return part.first(reserved_ = size);
      room += part.size();
    }
  }
  reserved_ = 0;
  apart_.resize(size);
  return apart_;
}

size_t RingWriter::extend_reservation(std::span<uint8_t*> frames) {
  if (reserved_ == 0) return 1;
  const size_t most = std::min({frames.size(), kBurst - (position_ - published_),
                                (kBurstBytes - unpublished_bytes_ - 1) / reserved_ + 1});
  claim_lines_before(position_ + most + kSlotsAhead);
  if (reserved_ > least_room_) return 1;
  const auto buffers = known_buffers(position_, std::min(position_ + most, claimed_));
  std::memcpy(frames.data(), buffers.data(), buffers.size_bytes());
  return buffers.size();
}

void RingWriter::commit(Counters& counters, size_t count) {
  if (reserved_ == 0) [[unlikely]]
    return spread(counters);
  unpublished_bytes_ += count * reserved_;
  fill_slots(count, reserved_, 0);
  // TCP works on its next segment for a while before it writes that.
  if (count == 1 && reserved_ > 2 * kFront && position_ != end_) {
    const Bytes next = room_in(slot(position_));
    prefetch_rest</*kForWriting=*/true>(next.first(std::min(next.size(), reserved_)), kFront);
  }
  if (position_ - published_ == kBurst || unpublished_bytes_ >= kBurstBytes) pass_on();
}

void RingWriter::claim_lines_before(size_t position) {
  if (end_ < position) look_for_slots();
  const size_t last = std::min(position, end_);
  // softrnic gives each slot its buffer once and for all.
  const size_t last_unknown = peer_is_softrnic_ ? std::min(last, slots_.size()) : last;
  for (size_t next = claimed_; next < last_unknown; ++next) {
    const MutableBytes room = room_in(slot(next));
    buffers_[next & (slots_.size() - 1)] = room.data();
    least_room_ = std::min(least_room_, room.size());
  }
  for (size_t next = std::max(claimed_, position_); next < last && least_room_ != 0;) {
    const auto buffers = known_buffers(next, last);
#pragma GCC unroll 4
    for (const uint8_t* const buffer : buffers) claim_front(buffer);
    next += buffers.size();
  }
  claimed_ = std::max(claimed_, last);
}

void RingWriter::claim_front(const uint8_t* buffer) {
  prefetch_for_writing(buffer);
  prefetch_for_writing(buffer + kCacheLine);
}

// A slot that does not change stays in the reader's cache.
void RingWriter::fill_slots(size_t count, size_t length, uint16_t flags) {
  const std::span<Slot> slots = slots_;
  const size_t first = std::exchange(position_, position_ + count);
  if (length != same_length_ || flags != 0) {
    same_length_ = length;
    same_since_ = flags == 0 ? first : position_;
  }
  // softrnic's reader leaves such a slot as it is, so after a lap they are all right already.
  if (peer_is_softrnic_ && first >= same_since_ + slots.size()) return;
  for (size_t next = first, end = position_; next != end; ++next) {
    Slot& filled = slots[next & (slots.size() - 1)];
    if (filled.length != uint32_t(length)) filled.length = uint32_t(length);
    if (filled.flags != flags) filled.flags = flags;
  }
}

[[gnu::noinline]] void RingWriter::spread(Counters& counters) {
  if (parts_ == 0) return counters.drop(is_connected() ? Drop::kSendFailed : Drop::kLinkDown);
  for (Reader rest(apart_); parts_ != 0; --parts_) {
    const MutableBytes room = room_in(slot(position_));
    const Bytes part = rest.take(std::min(room.size(), rest.remaining()));
    Writer(room).bytes(part);
    fill_slots(1, part.size(), parts_ > 1 ? Slot::kContinues : 0);
  }
  pass_on();
}

[[gnu::noinline]] void RingWriter::pass_on() {
  publish(published_ = position_);
  unpublished_bytes_ = 0;
  if (peer_is_softrnic_ || (ring_->header->flags & RingHeader::kReaderPolls) != 0) [[likely]]
    return;
  const Uninterrupted uninterrupted;
  eventfd_write(ring_->wake_up.get(), 1);
}

}  // namespace softrnic::link::memif
