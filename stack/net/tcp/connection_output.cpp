// The segments that a connection sends.

#include "stack/net/tcp/connection.hpp"

namespace softrnic::net::tcp {

bool Connection::transmit(Time now) {
  if (state_ == State::kClosed) {
    if (reset_due_) reset_due_ = !send(make_header(sender_.next_sequence(), kRst, now), {}, now);
    return !reset_due_;
  }
  while (Chunk* const chunk = sender_.next(now)) {
    if (!send_chunk(*chunk, now)) return false;
  }
  // An old number draws an ACK, which shows the peer's window and that it is alive. Unlike a byte
  // of new data, it leaves the next record whole.
  if (probe_due_ && !send(make_header(sender_.unacknowledged() - size_t{1}, 0, now), {}, now)) {
    return false;
  }
  probe_due_ = false;
  if (ack_ != Ack::kNone && !send_ack(now)) return false;
  SendHook::unlink();
  context_.timers.wake_by(*this, sender_.deadline());
  return true;
}

void Connection::release_ack() {
  AckHook::unlink();
  owe_ack(Ack::kWithAnySegment);
  schedule();
}

uint32_t Connection::timestamp(Time now) const {
  return timestamp_offset_ + uint32_t(now.time_since_epoch() / 1ms);
}

Header Connection::make_header(Sequence sequence, uint8_t flags, Time now) const {
  Header header{flow_.source_port, flow_.destination_port, sequence, {}, flags};
  if (state_ != State::kSynSent) {
    header.flags |= kAck;
    header.acknowledgment = expected();
  }
  const size_t scaled = window() >> (header.has(kSyn) ? 0 : own_scale_);
  header.window = uint16_t(std::min<size_t>(scaled, UINT16_MAX));
  if (timestamps_) header.timestamps = Timestamps{timestamp(now), recent_timestamp_};
  if (header.has(kSyn)) {
    header.mss = uint16_t(own_mss());
    header.sack_permitted = sack_;
    if (scaling_) header.window_scale = own_scale_;
  }
  return header;
}

bool Connection::send(const Header& header, Bytes payload, Time now) {
  if (!context_.output.send(flow_, header, payload, now)) {
    context_.stalled = true;
    return false;
  }
  last_ack_sent_ = header.acknowledgment;
  return true;
}

bool Connection::send_chunk(Chunk& chunk, Time now) {
  const bool pushes = chunk.size > 0 && sender_.queue().is_last(chunk);
  if (!send(make_header(chunk.begin, pushes ? kPsh : chunk.control, now), chunk.payload(), now)) {
    return false;
  }
  if (chunk.status == Chunk::Status::kLost) context_.counters.add(Counter::kRetransmittedPackets);
  sender_.on_sent(chunk, now);
  AckHook::unlink();
  if (ack_ == Ack::kWithAnySegment) ack_ = Ack::kNone;
  return true;
}

// SACK blocks travel only here, so that they never take room from a record.
bool Connection::send_ack(Time now) {
  Header header = make_header(sender_.next_sequence(), 0, now);
  if (sack_) {
    if (duplicate_) header.sack.push_back(*duplicate_);
    for (const Range& island : reassembly_.islands()) {
      if (header.sack.size() == (timestamps_ ? 3 : 4)) break;
      header.sack.push_back(island);
    }
  }
  if (!send(header, {}, now)) return false;
  duplicate_.reset();
  AckHook::unlink();
  ack_ = Ack::kNone;
  return true;
}

}  // namespace softrnic::net::tcp
