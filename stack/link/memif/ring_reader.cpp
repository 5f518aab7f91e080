#include "stack/link/memif/ring_reader.hpp"

#include "stack/base/prefetch.hpp"

namespace softrnic::link::memif {

RingReader::RingReader(const std::shared_ptr<const Connection>& connection)
    : RingEnd(connection, connection->is_client ? connection->to_client : connection->to_server) {
  if (is_client_) give_back();
}

std::span<const Bytes> RingReader::receive(Counters& counters) {
  // The writer reads our index, so moving it at every frame would cost each a cache miss.
  if (position_ - published_ > slots_.size() / 16) give_back();
  // The slot is fetched beside the index, and not after it.
  __builtin_prefetch(&slot(position_));
  const size_t filled = slots_until_theirs(0);
  // The compiler would read the members again after each of the slots' atomic fields.
  const std::span<const Slot> slots = slots_;
  const std::span<const MutableBytes> regions = regions_;
  const size_t first = position_;
  size_t count = 0;
  for (size_t bytes = 0; count < std::min(filled, kBurst) && bytes < kBurstBytes; ++count) {
    const Slot& next = slots[(first + count) & (slots.size() - 1)];
    const Bytes frame = find_in(regions, next.region, next.offset, next.length);
    if (frame.empty() || (next.flags & Slot::kContinues) != 0) [[unlikely]] {
      if (count == 0) return join_frame(filled, counters);
      break;
    }
    __builtin_prefetch(frame.data());
    __builtin_prefetch(&frame.back());
    frames_[count] = frame;
    bytes += frame.size();
  }
  position_ += count;
  return std::span(frames_).first(count);
}

void RingReader::fetch_behind(Bytes latest) const {
  // The processor needs the byte to learn that this is 0.
  size_t zero = latest.front();
  asm("" : "+r"(zero));
  zero >>= 8;
  __builtin_prefetch(theirs_ + zero);
  const Bytes front = buffer(slot(position_), 2 * kCacheLine);
  if (front.empty()) return;
  __builtin_prefetch(&front[zero]);
  __builtin_prefetch(&front[zero + kCacheLine]);
}

// A client's index runs a whole ring ahead, since it offers the empty buffers.
[[gnu::noinline]] void RingReader::give_back() {
  for (; is_client_ && !peer_is_softrnic_ && published_ != position_; ++published_)
    slot(published_).length = buffer_size_;
  published_ = position_;
  publish(position_ + (is_client_ ? slots_.size() : 0));
}

// DPDK 22.11 does not clear the flag when it next uses the slot, so the reader has to.
[[gnu::noinline]] std::span<const Bytes> RingReader::join_frame(size_t filled, Counters& counters) {
  joined_.clear();
  bool is_whole = true;
  bool continues = true;
  for (; continues && filled != 0; --filled) {
    Slot& next = slot(position_++);
    const Bytes part = buffer(next, next.length);
    continues = (std::exchange(next.flags, 0) & Slot::kContinues) != 0;
    is_whole = is_whole && !part.empty() && joined_.size() + part.size() <= UINT16_MAX;
    if (is_whole) joined_.insert(joined_.end(), part.begin(), part.end());
  }
  if (!is_whole || continues) {
    counters.drop(Drop::kTruncated);
    return {};
  }
  frames_.front() = joined_;
  return std::span(frames_).first(1);
}

}  // namespace softrnic::link::memif
