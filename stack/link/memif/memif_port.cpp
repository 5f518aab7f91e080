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
  return frames;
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
  writer_.end.flush();
  return true;
}

}  // namespace softrnic::link::memif
