// Has frames built in the buffers of a memif ring.
#pragma once

#include <vector>

#include "stack/base/counters.hpp"
#include "stack/base/prefetch.hpp"
#include "stack/link/memif/ring_end.hpp"

namespace softrnic::link::memif {

/// The calls are those of a `FrameSender`. A writer that is not connected drops its frames.
class RingWriter : public RingEnd {
 public:
  RingWriter() = default;
  explicit RingWriter(const std::shared_ptr<const Connection>& connection);

  MutableBytes reserve(size_t size);
  /// The first of the `frames` has just been reserved. Returns how many of them now are.
  size_t extend_reservation(std::span<uint8_t*> frames);
  void commit(Counters& counters, size_t count = 1);
  /// Returns whether any frame was waiting.
  bool flush() {
    if (position_ == published_) return false;
    pass_on();
    return true;
  }

  /// Returns the buffer that a later frame will probably have, or null.
  const uint8_t* buffer_ahead(size_t frames) const {
    return position_ + frames < end_ ? room_in(slot(position_ + frames)).data() : nullptr;
  }
  /// The reader's core still has the lines of an empty buffer, and a short frame's CRC would wait
  /// for them. The buffer need not exist any more.
  static void claim_front(const uint8_t* buffer);

 private:
  /// Bursts are short, so that the peer works on one while we build the next.
  static constexpr size_t kBurst = 24;
  static constexpr size_t kBurstBytes = 12 << 10;
  static constexpr size_t kFront = 2 * kCacheLine;
  /// The fronts of this many buffers are claimed ahead of those that are being filled.
  static constexpr size_t kSlotsAhead = kMostPrefetched / kFront;

  /// Returns the whole of an empty slot's buffer.
  MutableBytes room_in(const Slot& empty) const {
    return buffer(empty, buffer_size_ != 0 ? buffer_size_ : empty.length.get());
  }
  void look_for_slots() {
    end_ = std::max(end_, position_ + slots_until_theirs(is_client_ ? slots_.size() : 0));
  }
  void claim_lines_before(size_t position);
  /// Returns the buffers of the slots from `first` on, up to `last` or to the ring's end.
  std::span<uint8_t* const> known_buffers(size_t first, size_t last) const {
    const auto rest = std::span(buffers_).subspan(first & (slots_.size() - 1));
    return rest.first(std::min(rest.size(), last - first));
  }
  void fill_slots(size_t count, size_t length, uint16_t flags);
  MutableBytes reserve_after_a_look(size_t size);
  void spread(Counters& counters);
  void pass_on();

  /// The slots up to here are known to be empty.
  size_t end_ = 0;
  /// The front lines of the buffers up to here have been asked for, and `buffers_` has them.
  size_t claimed_ = 0;
  std::vector<uint8_t*> buffers_;
  /// None of those has less room than this.
  size_t least_room_ = SIZE_MAX;
  /// Each slot from that position on has been given this length, and no flag.
  size_t same_since_ = 0;
  size_t same_length_ = 0;
  size_t unpublished_bytes_ = 0;
  /// This is the size of the frame that is reserved in a slot, or 0 if that is in `apart_`.
  size_t reserved_ = 0;
  std::vector<uint8_t> apart_;
  /// The frame in `apart_` takes this many slots, or none if it is to be dropped.
  size_t parts_ = 0;
};

}  // namespace softrnic::link::memif
