#include "stack/link/memif/memif_port.hpp"

#include "stack/base/rarely.hpp"
#include "stack/base/uninterrupted.hpp"

namespace softrnic::link::memif {

template <typename End>
[[gnu::cold, gnu::noinline]] void Port::follow(Follower<End>& follower) {
  const Uninterrupted uninterrupted;
  const auto connection = control_.connection(follower.changes_seen);
  follower.end = connection ? End(connection) : End();
}

// A peer that has just exited may have left its last ACK in the ring.
[[gnu::flatten]] std::span<const Bytes> Port::receive(Time /*now*/) {
  const bool has_changed = reader_.changes_seen != control_.changes();
  const auto frames =
      reader_.end.is_connected() ? reader_.end.receive(counters_) : std::span<const Bytes>();
  if (has_changed && frames.empty()) follow(reader_);
  if (!frames.empty() && next_buffers_.front() != nullptr) expect_exchange(frames);
  return frames;
}

// The first frame to follow ours is, as a rule, an ACK. The peer's reply is close behind it, and we
// shall answer that with an ACK and a request.
void Port::expect_exchange(std::span<const Bytes> frames) {
  for (const uint8_t* const buffer : next_buffers_) {
    if (buffer != nullptr) RingWriter::claim_front(buffer);
  }
  next_buffers_.front() = nullptr;
  if (frames.size() == 1) reader_.end.fetch_behind(frames.front());
}

[[gnu::flatten]] MutableBytes Port::reserve(size_t size) {
  if (writer_.changes_seen == control_.changes()) [[likely]]
    return writer_.end.reserve(size);
  return rarely([this, size] {
    follow(writer_);
    return writer_.end.reserve(size);
  });
}

[[gnu::flatten]] void Port::commit() { writer_.end.commit(counters_); }

[[gnu::flatten]] size_t Port::reserve_run(size_t size, std::span<uint8_t*> frames) {
  frames.front() = reserve(size).data();
  return frames.front() != nullptr ? writer_.end.extend_reservation(frames) : 0;
}

[[gnu::flatten]] void Port::commit_run(size_t used) {
  if (used != 0) writer_.end.commit(counters_, used);
}

[[gnu::flatten]] bool Port::flush() {
  if (writer_.end.flush())
    next_buffers_ = {writer_.end.buffer_ahead(0), writer_.end.buffer_ahead(1)};
  return true;
}

}  // namespace softrnic::link::memif
