#include "stack/link/ethernet/port_divider.hpp"

namespace softrnic::link {

std::unique_ptr<PortDivider::Queue> PortDivider::open_queue(size_t shard, Counters& counters) {
  return std::make_unique<Queue>(*this, shard, counters);
}

void PortDivider::enroll(Queue& queue) {
  queues_[queue.shard()] = &queue;
  is_divided_ = is_divided_ || queue.shard() != 0;
  if (queue.shard() == 0 || queue.own_sender_) return;
  for (Queue* const each : queues_) {
    if (each != nullptr && !each->own_sender_) each->sender_ = nullptr;
  }
}

// Receiving.

std::span<const Bytes> PortDivider::Queue::receive(Time now) {
  if (!is_divided()) return port_.receive(now);
  if (has_handed_over()) return take_handed_over();
  if (!divider_.reading_.try_lock()) return {};
  is_reading_ = true;
  if (!has_handed_over()) return port_.receive(now);
  // The reader before us has just left older frames than the port has.
  end_burst();
  return take_handed_over();
}

void PortDivider::Queue::end_burst() {
  if (std::exchange(is_reading_, false)) divider_.reading_.unlock();
}

std::span<const Bytes> PortDivider::Queue::take_handed_over() {
  if (taken_ == unpacked_.size()) {
    unpacked_.clear();
    taken_ = 0;
    const std::lock_guard lock(inbox_.mutex);
    std::swap(unpacked_, inbox_.frames);
    inbox_.has_frames.store(false, std::memory_order_relaxed);
  }
  burst_start_ = taken_;
  const size_t count = std::min(kBurst, unpacked_.size() - taken_);
  taken_ += count;
  return unpacked_.frames().subspan(burst_start_, count);
}

bool PortDivider::Queue::has_verified(size_t index) const {
  return is_first_hand() ? port_.has_verified(index) : unpacked_.note(burst_start_ + index) != 0;
}

[[gnu::noinline]] void PortDivider::Queue::hand_over(size_t shard, Bytes frame, bool is_verified) {
  Inbox& inbox = divider_.queues_[shard]->inbox_;
  const std::lock_guard lock(inbox.mutex);
  if (inbox.frames.size() == kInboxSize) return counters_.drop(Drop::kRingFull);
  inbox.frames.push(frame, is_verified ? 1 : 0);
  inbox.has_frames.store(true, std::memory_order_relaxed);
}

[[gnu::noinline]] void PortDivider::Queue::hand_to_all_others(Bytes frame, bool is_verified) {
  for (const Queue* const other : divider_.queues_) {
    if (other != nullptr && other != this) hand_over(other->shard_, frame, is_verified);
  }
}

// Sending.

MutableBytes PortDivider::Queue::reserve(size_t size) {
  return sender_ != nullptr ? sender_->reserve(size) : reserve_apart(size);
}

[[gnu::noinline]] MutableBytes PortDivider::Queue::reserve_apart(size_t size) {
  if ((outgoing_.size() == kBurst || outgoing_.byte_count() >= kBurstBytes) && !flush()) return {};
  offload_ = 0;
  return outgoing_.reserve(size);
}

void PortDivider::Queue::offload_checksum(size_t ethernet_size, size_t ip_size) {
  if (sender_ != nullptr) return sender_->offload_checksum(ethernet_size, ip_size);
  offload_ = uint16_t(ethernet_size << 8 | ip_size);
}

void PortDivider::Queue::commit() {
  sender_ != nullptr ? sender_->commit() : outgoing_.commit(offload_);
}

bool PortDivider::Queue::flush() { return sender_ != nullptr ? sender_->flush() : copy_to_port(); }

[[gnu::noinline]] bool PortDivider::Queue::copy_to_port() {
  if (outgoing_.empty() && !port_is_behind_) return true;
  const std::lock_guard lock(divider_.sending_);
  for (; sent_ < outgoing_.size(); ++sent_) {
    const Bytes frame = outgoing_.frames()[sent_];
    const MutableBytes room = port_.reserve(frame.size());
    if (room.empty()) return false;
    Writer(room).bytes(frame);
    if (const uint16_t sizes = outgoing_.note(sent_))
      port_.offload_checksum(sizes >> 8, sizes & 0xff);
    port_.commit();
  }
  outgoing_.clear();
  sent_ = 0;
  port_is_behind_ = !port_.flush();
  return !port_is_behind_;
}

bool PortDivider::Queue::is_up() {
  const std::lock_guard lock(divider_.sending_);
  return port_.is_up();
}

void PortDivider::Queue::join(const net::IpAddress& group) { port_.join(group); }

void PortDivider::Queue::leave(const net::IpAddress& group) { port_.leave(group); }

}  // namespace softrnic::link
