#include "stack/net/tcp/connection.hpp"

#include <cerrno>
#include <utility>

namespace softrnic::net::tcp {
namespace {

using enum Connection::State;

}  // namespace

Connection::Connection(Context& context, const Flow& flow, const InitialNumbers& initial)
    : context_(&context),
      flow_(flow),
      sender_(context.chunks, context.settings.window_segments, initial.sequence,
              own_mss() - kTimestampsSize),
      reassembly_(context.rings),
      mss_(own_mss()),
      window_size_(context.settings.window_segments * mss_),
      timestamp_offset_(initial.timestamp_offset) {
  while (window_size_ >> own_scale_ > UINT16_MAX) ++own_scale_;
  set_traffic_class(flow.traffic_class);
  schedule();
}

// A peer that has sent its FIN may well be gone, and does not need ours.
bool Connection::has_unacknowledged() const {
  if (reset_due_) return true;
  if (in_handshake() || sender_.queue().empty()) return false;
  return !peer_finished_ || sender_.queue().front().control != kFin;
}

// The user's calls.

void Connection::set_user(StreamUser* user) {
  user_ = user;
  schedule_notify();
}

// RFC 3168 section 6.1.1: a TCP that has not negotiated ECN must not claim it.
void Connection::set_traffic_class(uint8_t traffic_class) {
  flow_.traffic_class = traffic_class;
  flow_.set_ecn(Ecn::kNotCapable);
}

MutableBytes Connection::reserve(size_t size) {
  if (may_send_data() && (sender_.queue().packs(size) ||
                          (sender_.has_room(context_->stalled) && !must_wait_for_link(size))))
    return sender_.queue().reserve(size);
  pushed_back_ = true;
  return {};
}

// Were every connection to queue a few segments behind a stalled link, those would grow cold, and
// each later turn would be as short.
bool Connection::must_wait_for_link(size_t size) {
  constexpr size_t kLongRecord = 1024;
  if (size < kLongRecord || std::exchange(has_waited_for_link_, false)) return false;
  if (!context_->stalled || sender_.has_work()) return false;
  if (!LinkWaitHook::is_linked()) context_->link_waiters.push_back(*this);
  return true;
}

void Connection::end_link_wait() {
  LinkWaitHook::unlink();
  has_waited_for_link_ = true;
  schedule_notify();
}

void Connection::flush(Time now) {
  if (!context_->stalled && sender_.has_work() && send_all(now)) return;
  schedule();
}

// A segment that leaves at once is still in the cache, and the peer can begin on it. More is to
// follow, so none of the run has PSH.
[[gnu::flatten]] size_t Connection::send_run(size_t size, size_t most, RecordWriter& writer,
                                             Time now) {
  if (!may_send_data() || context_->stalled || !send_queued(now)) return 0;
  const size_t limit = std::min(most, sender_.begin_run(size, now));
  SendQueue& queue = sender_.queue();
  PlainHeader header = make_plain_header({}, 0, now);
  size_t count = 0;
  while (count < limit && writer.write(queue.reserve_chunk(size))) {
    Chunk& chunk = queue.commit_chunk(size);
    backlog_ += size;
    ++count;
    header.sequence = chunk.begin;
    const bool has_left = timestamps_ ? send(header, chunk.payload(), now)
                                      : send_unusual(chunk.begin, 0, chunk.payload(), now);
    if (!has_left) break;
    sender_.on_sent(chunk, now);
    on_data_sent(kNever);
  }
  return count;
}

void Connection::pause(bool paused) {
  if (std::exchange(paused_, paused) && !paused) schedule_notify();
}

void Connection::finish() {
  finishing_ = true;
  if (!may_send_data()) return;
  state_ = state_ == kEstablished ? kFinWait1 : kLastAck;
  sender_.queue().push_control(kFin);
  schedule();
}

// RFC 9293 section 3.10.5 sends no reset once both ends have closed, but the peer may still be
// waiting for our data or our FIN.
[[gnu::noinline]] void Connection::abort() {
  user_ = nullptr;
  if (state_ == kTimeWait || state_ == kClosed) return;
  reset_due_ = state_ != kSynSent;
  close();
}

void Connection::orphan(std::unique_ptr<PortClaim> claim) {
  user_ = nullptr;
  orphaned_ = true;
  // RFC 9293 section 3.6.1: the peer must learn that its data was not read.
  if (in_handshake() || reassembly_.waiting() > 0) abort();
  if (state_ != kClosed) claim_ = std::move(claim);
  finish();
  schedule();
}

void Connection::move_to(Context& context) {
  cancel();
  SendHook::unlink();
  NotifyHook::unlink();
  LinkWaitHook::unlink();
  context_ = &context;
  sender_.queue().move_to(context.chunks);
  reassembly_.move_to(context.rings);
  schedule();
  schedule_notify();
}

void Connection::schedule_notify() {
  if (!NotifyHook::is_linked()) context_->to_notify.push_back(*this);
}

// The user may pause or abort in any call, so each step looks again.
void Connection::notify(Time now) {
  NotifyHook::unlink();
  if (user_ != nullptr && std::exchange(owes_on_connected_, false)) user_->on_connected(now);
  if (reassembly_.waiting() > 0) deliver_waiting(now);
  if (user_ != nullptr && pushed_back_ && may_send_data() && sender_.has_room(context_->stalled)) {
    pushed_back_ = false;
    user_->on_writable();
  }
  const bool read_to_fin = peer_finished_ && !paused_ && reassembly_.waiting() == 0;
  if (user_ != nullptr && read_to_fin && !std::exchange(fin_was_reported_, true))
    user_->on_end(0, now);
  // A peer that has gone has still sent what we acknowledged, so its reset waits behind that.
  const bool holds_reset = error_ == ECONNRESET && paused_;
  if (user_ != nullptr && error_ != 0 && !holds_reset)
    std::exchange(user_, nullptr)->on_end(error_, now);
}

// The window opens only here, and by all that was waiting. That avoids the silly window syndrome
// (RFC 9293 section 3.8.6.2.2).
[[gnu::noinline]] void Connection::deliver_waiting(Time now) {
  while (user_ != nullptr && !paused_ && reassembly_.waiting() > 0) {
    const Bytes bytes = reassembly_.peek();
    user_->on_data(bytes, now);
    reassembly_.consume(bytes.size());
    if (state_ == kClosed || peer_finished_) continue;
    owe_ack(Ack::kWithAnySegment);
    schedule();
  }
}

// Changes of state.

void Connection::enter(State state, Time now) {
  state_ = state;
  state_since_ = now;
}

[[gnu::noinline]] void Connection::close() {
  state_ = kClosed;
  claim_.reset();
  sender_.stop();
  ack_request_at_ = kNever;
  schedule();
}

void Connection::fail(int error) {
  error_ = error;
  close();
  schedule_notify();
}

// A closed connection gets a turn too, in which the endpoint lets go of it.
void Connection::schedule() {
  const bool has_work = ack_ != Ack::kNone || probe_due_ || sender_.has_work() || state_ == kClosed;
  if (has_work) context_->turns.wake(*this);
  context_->turns.wake_by(*this, std::min({sender_.deadline(), ack_request_at_, linger_deadline(),
                                           keep_alive_deadline()}));
}

// The timers.

[[gnu::noinline]] void Connection::on_time(Time now) {
  if (now >= linger_deadline()) return close();
  if (now >= keep_alive_deadline()) {
    if (keep_alive_probes_++ == kKeepAliveProbes) return give_up();
    probe_due_ = true;
  }
  if (now >= ack_request_at_) request_ack(now);
  const Sender::Alarm alarm = sender_.on_time(now);
  if (alarm != Sender::Alarm::kNone) {
    stuck_since_ = std::min(stuck_since_, now);
    if (now - stuck_since_ >= (in_handshake() ? kSynGiveUpAfter : kGiveUpAfter)) return give_up();
  }
  if (alarm == Sender::Alarm::kRetransmit) context_->counters.add(Counter::kTimeouts);
  if (alarm == Sender::Alarm::kProbeWindow) probe_due_ = true;
  schedule();
}

Time Connection::linger_deadline() const {
  const bool lingers = state_ == kTimeWait || (state_ == kFinWait2 && orphaned_);
  return lingers ? state_since_ + kLinger : kNever;
}

Time Connection::keep_alive_deadline() const {
  const auto& idle = context_->settings.keep_alive;
  if (!idle || state_ >= kTimeWait || !sender_.queue().empty()) return kNever;
  return last_heard_ + *idle + keep_alive_probes_ * kKeepAliveInterval;
}

// The reset is for a peer that hears us, though we do not hear it.
void Connection::give_up() {
  reset_due_ = !in_handshake();
  fail(soft_error_ != 0 ? soft_error_ : ETIMEDOUT);
}

// What leaves.

[[gnu::flatten, gnu::noinline]] bool Connection::transmit(Time now) {
  if (state_ != kClosed) return send_all(now);
  if (reset_due_) reset_due_ = !send_unusual(sender_.next_sequence(), kRst, {}, now);
  return !reset_due_;
}

bool Connection::send_queued(Time now) {
  while (Chunk* const chunk = sender_.next(now)) {
    if (!send_chunk(*chunk, now)) return false;
  }
  return true;
}

bool Connection::send_all(Time now) {
  if (!send_queued(now)) return false;
  // An old number draws an ACK, which shows the peer's window and that it is alive. Unlike a byte
  // of new data, it leaves the next record whole.
  if (probe_due_ && !send_unusual(sender_.unacknowledged() - size_t{1}, 0, {}, now)) return false;
  probe_due_ = false;
  if (ack_ != Ack::kNone && !send_ack(now)) return false;
  SendHook::unlink();
  context_->turns.wake_by(*this, std::min(sender_.deadline(), ack_request_at_));
  return true;
}

uint32_t Connection::timestamp(Time now) const {
  return timestamp_offset_ + uint32_t(now.time_since_epoch() / 1ms);
}

uint16_t Connection::window_field(uint8_t scale) const {
  return uint16_t(std::min<size_t>(window() >> scale, UINT16_MAX));
}

Header Connection::make_header(Sequence sequence, uint8_t flags, Time now) const {
  Header header{flow_.source_port, flow_.destination_port, sequence, {}, flags};
  if (state_ != kSynSent) {
    header.flags |= kAck;
    header.acknowledgment = expected();
  }
  header.window = window_field(header.has(kSyn) ? 0 : own_scale_);
  if (timestamps_) header.timestamps = Timestamps{timestamp(now), recent_timestamp_};
  if (header.has(kSyn)) {
    header.mss = uint16_t(own_mss());
    header.sack_permitted = sack_;
    if (scaling_) header.window_scale = own_scale_;
  }
  return header;
}

PlainHeader Connection::make_plain_header(Sequence sequence, uint8_t flags, Time now) const {
  return {flow_.source_port,
          flow_.destination_port,
          sequence,
          expected(),
          uint8_t(flags | kAck),
          window_field(own_scale_),
          {timestamp(now), recent_timestamp_}};
}

template <typename AnyHeader>
bool Connection::send(const AnyHeader& header, Bytes payload, Time now) {
  if (!context_->output.send(flow_, header, payload, now)) {
    context_->stalled = true;
    return false;
  }
  last_ack_sent_ = header.acknowledgment;
  return true;
}

bool Connection::send(Sequence sequence, uint8_t flags, Bytes payload, Time now) {
  if (!timestamps_ || (flags & ~kPsh) != 0) return send_unusual(sequence, flags, payload, now);
  return send(make_plain_header(sequence, flags, now), payload, now);
}

[[gnu::noinline]] bool Connection::send_unusual(Sequence sequence, uint8_t flags, Bytes payload,
                                                Time now) {
  return send(make_header(sequence, flags, now), payload, now);
}

bool Connection::send_chunk(Chunk& chunk, Time now) {
  const bool pushes = chunk.size > 0 && sender_.queue().is_last(chunk);
  if (!send(chunk.begin, pushes ? kPsh : chunk.control, chunk.payload(), now)) return false;
  if (chunk.status == Chunk::Status::kLost) context_->counters.add(Counter::kRetransmittedPackets);
  const auto& patience = context_->settings.ack_request;
  const bool is_new_tail = pushes && chunk.status == Chunk::Status::kUnsent;
  on_data_sent(patience && is_new_tail && sack_ ? now + *patience : kNever);
  sender_.on_sent(chunk, now);
  return true;
}

void Connection::on_data_sent(Time ack_request_at) {
  ack_request_at_ = ack_request_at;
  if (ack_ == Ack::kWithAnySegment) ack_ = Ack::kNone;
}

// The user waits for an ACK that Linux may delay by 40 ms. A byte that comes twice is acknowledged
// at once, as a keep-alive is (RFC 1122 section 4.2.3.6). Without SACK, the answer would look like
// loss.
void Connection::request_ack(Time now) {
  ack_request_at_ = kNever;
  const Chunk& last = sender_.queue().sent().back();
  if (last.size == 0) return;
  send_unusual(last.end() - size_t{1}, 0, last.payload().last(1), now);
}

bool Connection::send_ack(Time now) {
  const bool has_blocks = sack_ && (duplicate_ || !reassembly_.islands().empty());
  if (!(has_blocks ? send_sack(now) : send(sender_.next_sequence(), 0, {}, now))) return false;
  duplicate_.reset();
  ack_ = Ack::kNone;
  return true;
}

// SACK blocks travel only here, so that they never take room from a record.
[[gnu::noinline]] bool Connection::send_sack(Time now) {
  Header header = make_header(sender_.next_sequence(), 0, now);
  if (duplicate_) header.sack.push_back(*duplicate_);
  for (const Range& island : reassembly_.islands()) {
    if (header.sack.size() == (timestamps_ ? 3 : 4)) break;
    header.sack.push_back(island);
  }
  return send(header, {}, now);
}

}  // namespace softrnic::net::tcp
