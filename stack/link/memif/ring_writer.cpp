#include "stack/link/memif/ring_writer.hpp"

#include <sys/eventfd.h>

#include "stack/base/uninterrupted.hpp"

namespace softrnic::link::memif {

RingWriter::RingWriter(const std::shared_ptr<const Connection>& connection)
    : RingEnd(connection, connection->is_client ? connection->to_server : connection->to_client) {}

MutableBytes RingWriter::reserve(size_t size) {
  if (position_ + kSlotsAhead / 2 < claimed_) [[likely]] {
    if (const MutableBytes room = room_in(slot(position_)); size <= room.size()) [[likely]]
      return room.first(reserved_ = size);
  }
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
  const size_t most = std::min({frames.size(), kSlotsAhead, kBurst - (position_ - published_),
                                (kBurstBytes - unpublished_bytes_ - 1) / reserved_ + 1});
  claim_lines_before(position_ + most + kSlotsAhead);
  size_t count = 1;
  for (; count < std::min(most, end_ - position_); ++count) {
    const MutableBytes room = room_in(slot(position_ + count));
    if (room.size() < reserved_) break;
    frames[count] = room.data();
  }
  return count;
}

void RingWriter::commit(Counters& counters, size_t count) {
  if (reserved_ == 0) [[unlikely]]
    return spread(counters);
  unpublished_bytes_ += count * reserved_;
  for (size_t filled = 0; filled != count; ++filled) fill_slot(reserved_, 0);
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
  for (size_t next = std::max(claimed_, position_); next < last; ++next)
    claim_front(room_in(slot(next)).data());
  claimed_ = std::max(claimed_, last);
}

void RingWriter::claim_front(const uint8_t* buffer) {
  if (buffer == nullptr) return;
  prefetch_for_writing(buffer);
  prefetch_for_writing(buffer + kCacheLine);
}

// A slot that does not change stays in the reader's cache.
void RingWriter::fill_slot(size_t length, uint16_t flags) {
  Slot& filled = slot(position_++);
  if (filled.length != length) filled.length = uint32_t(length);
  if (filled.flags != flags) filled.flags = flags;
}

[[gnu::noinline]] void RingWriter::spread(Counters& counters) {
  if (parts_ == 0) return counters.drop(is_connected() ? Drop::kSendFailed : Drop::kLinkDown);
  for (Reader rest(apart_); parts_ != 0; --parts_) {
    const MutableBytes room = room_in(slot(position_));
    const Bytes part = rest.take(std::min(room.size(), rest.remaining()));
    Writer(room).bytes(part);
    fill_slot(part.size(), parts_ > 1 ? Slot::kContinues : 0);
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
