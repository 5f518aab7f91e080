// "Segment arrives": RFC 9293 section 3.10.7, with the checks of RFC 5961 and RFC 7323.

#include <cerrno>

#include "stack/net/tcp/connection.hpp"

namespace softrnic::net::tcp {
namespace {

using enum Connection::State;

/// Below this MSS, the headers' cost would let a peer multiply our work.
constexpr size_t kLeastMss = 128;
constexpr uint8_t kMostScale = 14;
/// TS.Recent is out of date after this long (RFC 7323 section 5.5).
constexpr Duration kTimestampLifetime = 24 * 24h;

size_t mss_for(size_t mtu, const IpAddress& address) {
  return mtu - ip_header_size(address) - kMinHeaderSize;
}

bool is_older(uint32_t timestamp, uint32_t other) { return int32_t(timestamp - other) < 0; }

}  // namespace

size_t Connection::own_mss() const { return mss_for(context_->settings.mtu, flow_.source); }

// Header prediction (RFC 7323 section 5.6).

bool Connection::predicts(const PlainHeader& header, size_t size) const {
  return state_ == kEstablished && timestamps_ && header.sequence == reassembly_.next() &&
         !is_older(header.timestamps.value, recent_timestamp_) && size <= window_size_ &&
         reassembly_.empty() && !peer_fin_ && ack_ != Ack::kOnItsOwn && user_ != nullptr &&
         !paused_ && !owes_on_connected_ && sender_.predicts(header.acknowledgment);
}

bool Connection::receive_predicted(const PlainHeader& header, Bytes payload, bool has_right_crc,
                                   Time now) {
  if (!predicts(header, payload.size())) return false;
  const size_t backlog = backlog_;
  const uint32_t window = uint32_t{header.window} << peer_scale_;
  note_acknowledgment(header.acknowledgment, window);
  sender_.on_predicted_ack(header.sequence, header.acknowledgment, window, now);
  note_timestamp(header.sequence, header.timestamps.value, now);
  last_heard_ = now;
  keep_alive_probes_ = 0;
  if (!payload.empty()) owe_ack(Ack::kWithAnySegment);
  reassembly_.bypass(payload.size());
  if (backlog_ != backlog) user_->on_writable();
  if (user_ != nullptr && !payload.empty())
    has_right_crc ? user_->on_checked_record(payload, now) : user_->on_data(payload, now);
  if (pushed_back_) notify(now);
  schedule();
  return true;
}

std::optional<Drop> Connection::receive(const Segment& segment, Time now) {
  Bytes in_order;
  const size_t backlog = backlog_;
  const auto drop = state_ == kSynSent ? receive_in_syn_sent(segment, now)
                                       : receive_synchronized(segment, in_order, now);
  // A send completes before the answer that acknowledges it.
  if (user_ != nullptr && backlog_ != backlog) user_->on_writable();
  if (user_ != nullptr && !in_order.empty()) user_->on_data(in_order, now);
  notify(now);
  // RFC 5681 section 4.2: the peer counts duplicate ACKs, so they leave before the burst ends.
  if (ack_ == Ack::kOnItsOwn && state_ != kClosed) send_ack(now);
  schedule();
  return drop;
}

// The handshake. Data on a SYN is not acknowledged, so the peer sends it again.

void Connection::answer(const Header& syn, Time now) {
  passive_ = true;
  negotiate(syn, now);
  enter(kSynReceived, now);
}

void Connection::negotiate(const Header& syn, Time now) {
  reassembly_.start_at(syn.sequence + 1);
  last_ack_sent_ = expected();
  sack_ = syn.sack_permitted;
  scaling_ = syn.window_scale.has_value();
  peer_scale_ = std::min(syn.window_scale.value_or(0), kMostScale);
  timestamps_ = syn.timestamps.has_value();
  recent_timestamp_ = syn.timestamps.value_or(Timestamps()).value;
  recent_timestamp_at_ = last_heard_ = now;

  const size_t offered = syn.mss ? *syn.mss : mss_for(least_mtu(flow_.source), flow_.source);
  mss_ = std::min(mss_, std::max(offered, kLeastMss));
  window_size_ = context_->settings.window_segments * (mss_ - options_size());
  if (!scaling_) {
    own_scale_ = 0;
    window_size_ = std::min<size_t>(window_size_, UINT16_MAX);
  }
}

[[gnu::noinline]] void Connection::establish(Time now) {
  sender_.on_established(mss_ - options_size(), sack_);
  enter(kEstablished, now);
  owes_on_connected_ = !passive_;
  if (finishing_) finish();
}

[[gnu::noinline]] std::optional<Drop> Connection::receive_in_syn_sent(const Segment& segment,
                                                                      Time now) {
  const Header& header = segment.header;
  const bool acknowledges_syn =
      sender_.outstanding() > 0 && header.acknowledgment == sender_.next_sequence();
  if (header.has(kAck) && !acknowledges_syn) {
    context_->output.reject(reversed(flow_), segment, now);
    return Drop::kUnexpectedResponse;
  }
  if (header.has(kRst)) {
    if (!header.has(kAck)) return Drop::kUnexpectedResponse;
    fail(ECONNREFUSED);
    return std::nullopt;
  }
  if (!header.has(kSyn)) return Drop::kWrongState;
  negotiate(header, now);
  enter(kSynReceived, now);
  if (!header.has(kAck)) {  // Both ends are opening at once.
    sender_.repeat_syn();
    return std::nullopt;
  }
  owe_ack(Ack::kWithAnySegment);
  return receive_ack(segment, now);
}

// A newer SYN ends TIME-WAIT (RFC 6191 section 2).
bool Connection::yields_to(const Header& syn) const {
  if (state_ != kTimeWait || (syn.flags & (kSyn | kAck | kRst)) != kSyn) return false;
  if (syn.timestamps && !timestamps_) return true;
  if (syn.timestamps && syn.timestamps->value != recent_timestamp_) {
    return is_older(recent_timestamp_, syn.timestamps->value);
  }
  return syn.sequence >= expected();
}

// The steps of section 3.10.7.4.

std::optional<Drop> Connection::receive_synchronized(const Segment& segment, Bytes& in_order,
                                                     Time now) {
  const Header& header = segment.header;
  if (header.has(kRst)) return receive_reset(header, now);
  if (state_ == kSynReceived && header.has(kSyn) && !header.has(kAck) &&
      header.sequence + 1 == expected()) {
    sender_.repeat_syn();
    return std::nullopt;
  }
  // RFC 5961 section 4.2. A peer that has really restarted answers with a reset.
  if (header.has(kSyn)) return challenge(Drop::kWrongState, {}, now);
  if (const auto drop = check_timestamp(segment, now)) return drop;
  // A repeat of the latest byte only asks for an ACK, and is no drop to be counted.
  if (segment.length() == 1 && !header.has(kFin) && header.sequence + 1 == reassembly_.next()) {
    owe_ack(Ack::kWithAnySegment);
    return std::nullopt;
  }
  if (const auto drop = check_sequence(segment, now)) return drop;
  if (!header.has(kAck)) return Drop::kBadTcpHeader;
  if (const auto drop = receive_ack(segment, now)) return drop;

  last_heard_ = now;
  keep_alive_probes_ = 0;
  if (timestamps_ && header.timestamps)
    note_timestamp(header.sequence, header.timestamps->value, now);
  if (segment.length() == 0 || peer_finished_) return std::nullopt;
  return receive_text(segment, in_order, now);
}

// RFC 5961 section 3.2. In TIME-WAIT a reset is ignored (RFC 1337).
[[gnu::noinline]] std::optional<Drop> Connection::receive_reset(const Header& header, Time now) {
  if (state_ == kTimeWait) return Drop::kWrongState;
  const auto ahead = uint32_t(header.sequence - expected());
  if (ahead == 0) {
    fail(in_handshake() ? ECONNREFUSED : ECONNRESET);
    return std::nullopt;
  }
  return ahead < window() ? challenge(Drop::kOutOfSequence, {}, now) : Drop::kOutOfSequence;
}

// RFC 7323 sections 3.2 and 5.3: protection against wrapped sequence numbers (PAWS).
std::optional<Drop> Connection::check_timestamp(const Segment& segment, Time now) {
  if (!timestamps_) return std::nullopt;
  const auto& timestamps = segment.header.timestamps;
  if (!timestamps) return Drop::kBadTcpHeader;
  if (!is_older(timestamps->value, recent_timestamp_)) return std::nullopt;
  if (now - recent_timestamp_at_ > kTimestampLifetime) return std::nullopt;
  return challenge(Drop::kOutOfSequence, segment, now);
}

// A segment that starts at the window's very edge passes, so that a closed window loses no ACK.
std::optional<Drop> Connection::check_sequence(const Segment& segment, Time now) {
  const Sequence begin = segment.header.sequence;
  const int64_t ahead = begin - expected();
  if (ahead > int64_t(window())) return challenge(Drop::kOutOfSequence, segment, now);
  if (ahead >= 0 || ahead + int64_t(segment.length()) > 0) return std::nullopt;
  if (!segment.payload.empty()) duplicate_ = Range{begin, begin + segment.length()};
  if (state_ == kTimeWait && segment.header.has(kFin)) state_since_ = now;
  return challenge(Drop::kOutOfSequence, segment, now);
}

std::optional<Drop> Connection::receive_ack(const Segment& segment, Time now) {
  const Header& header = segment.header;
  const bool advances = header.acknowledgment > sender_.unacknowledged();
  if (in_handshake() && (!advances || header.acknowledgment != sender_.next_sequence())) {
    context_->output.reject(reversed(flow_), segment, now);
    return Drop::kUnexpectedResponse;
  }
  if (!sender_.is_plausible(header.acknowledgment)) {
    return challenge(Drop::kUnexpectedResponse, {}, now);
  }

  std::optional<Duration> echo_age;
  if (timestamps_ && header.timestamps) {
    const std::chrono::milliseconds age(timestamp(now) - header.timestamps->echo);
    if (age < RoundTrip::kMostTimeout) echo_age = age;
  }
  const uint32_t window = uint32_t{header.window} << (header.has(kSyn) ? 0 : peer_scale_);
  note_acknowledgment(header.acknowledgment, window);
  sender_.on_ack(segment, window, echo_age, now);

  if (in_handshake()) {
    establish(now);
  } else if (sender_.queue().empty()) {  // In these three states, that means our FIN too.
    if (state_ == kFinWait1) enter(kFinWait2, now);
    if (state_ == kClosing) enter(kTimeWait, now);
    if (state_ == kLastAck) close();
  }
  return std::nullopt;
}

// This comes before the sender hears of the ACK.
void Connection::note_acknowledgment(Sequence acknowledgment, uint32_t window) {
  const int32_t acknowledged = acknowledgment - sender_.unacknowledged();
  if (acknowledged > 0) backlog_ -= std::min(backlog_, size_t(acknowledged));
  if (acknowledgment == sender_.next_sequence()) ack_request_at_ = kNever;
  // RFC 9293 section 3.8.6.1: a peer that answers may keep its window closed for ever, but not
  // when no user is left to give up on it.
  if (acknowledged > 0 || (window == 0 && !orphaned_)) {
    stuck_since_ = kNever;
    soft_error_ = 0;
  }
}

// RFC 7323 section 4.3.
void Connection::note_timestamp(Sequence sequence, uint32_t value, Time now) {
  if (sequence > last_ack_sent_) return;
  recent_timestamp_ = value;
  recent_timestamp_at_ = now;
}

std::optional<Drop> Connection::receive_text(const Segment& segment, Bytes& in_order, Time now) {
  const Sequence begin = std::max(segment.header.sequence, expected());
  const Bytes fresh = segment.payload.subspan(size_t(begin - segment.header.sequence));
  const Bytes text = fresh.first(std::min(fresh.size(), window() - size_t(begin - expected())));
  if (orphaned_ && !fresh.empty()) {
    abort();
    return Drop::kClosedPort;
  }
  if (segment.header.has(kFin) && text.size() == fresh.size()) peer_fin_ = begin + text.size();

  const bool follows_on = begin == expected() && reassembly_.islands().empty();
  const bool is_whole = text.size() == segment.payload.size();
  owe_ack(follows_on && is_whole ? Ack::kWithAnySegment : Ack::kOnItsOwn);
  if (follows_on && reassembly_.empty() && user_ != nullptr && !paused_ && !owes_on_connected_) {
    reassembly_.bypass(text.size());
    in_order = text;
  } else if (!text.empty() && !reassembly_.store(begin, text)) {
    return Drop::kOutOfSequence;
  }
  if (peer_fin_ == expected()) receive_fin(now);
  return std::nullopt;
}

[[gnu::noinline]] void Connection::receive_fin(Time now) {
  peer_finished_ = true;
  owe_ack(Ack::kWithAnySegment);
  enter(state_ == kEstablished ? kCloseWait : state_ == kFinWait1 ? kClosing : kTimeWait, now);
}

// RFC 5961 section 7. Data is always answered, since its sender waits for that, and since an ACK
// for it cannot start a war of ACKs.
[[gnu::noinline]] Drop Connection::challenge(Drop reason, const Segment& segment, Time now) {
  if (!segment.payload.empty() || challenges_.allows(now)) owe_ack(Ack::kOnItsOwn);
  return reason;
}

// RFC 5927: an error must quote a segment that is in flight, and ends only a handshake.
std::optional<Drop> Connection::on_error(const DeliveryError& error) {
  const SendQueue& queue = sender_.queue();
  if (queue.empty()) return Drop::kUnexpectedResponse;
  const Sequence quoted(error.sequence);
  if (quoted < queue.front().begin || quoted >= sender_.next_sequence()) {
    return Drop::kUnexpectedResponse;
  }
  if (error.code == EMSGSIZE) {
    const size_t mtu = std::max<size_t>(error.mtu, least_mtu(flow_.source));
    mss_ = std::min(mss_, mss_for(mtu, flow_.source));
    sender_.shrink_segments(mss_ - options_size());
    schedule();
  } else if (in_handshake()) {
    fail(error.code);
  } else {
    soft_error_ = error.code;
  }
  return std::nullopt;
}

}  // namespace softrnic::net::tcp
