#include "stack/net/tcp/sender.hpp"

#include <utility>

namespace softrnic::net::tcp {
namespace {

using enum Chunk::Status;

constexpr uint32_t kDuplicateThreshold = 3;
constexpr uint8_t kMostDoublings = 16;

}  // namespace

Sender::Sender(ChunkPool& pool, size_t most_chunks, Sequence initial, size_t segment_size)
    : queue_(pool, most_chunks, initial, segment_size),
      congestion_(segment_size),
      unacknowledged_(initial),
      next_(initial) {
  queue_.push_control(kSyn);
}

bool Sender::is_plausible(Sequence acknowledgment) const {
  return uint32_t(next_ - acknowledgment) <= outstanding() + largest_window_;
}

void Sender::on_established(size_t segment_size, bool sack) {
  sack_ = sack;
  queue_.set_segment_size(segment_size);
  round_trip_.on_established();
  congestion_ = Congestion(segment_size);
  // RFC 5681 section 3.1: after a lost SYN, start with one segment.
  if (reduced_at_ != 0) congestion_.on_timeout();
}

void Sender::shrink_segments(size_t size) {
  queue_.set_segment_size(size);
  congestion_.set_segment_size(size);
  for (Chunk& chunk : queue_.sent()) {
    if (chunk.status == kInFlight && chunk.size > size) queue_.mark(chunk, kLost);
  }
}

void Sender::repeat_syn() {
  if (outstanding() > 0) queue_.mark(queue_.front(), kLost);
}

void Sender::stop() {
  queue_.clear();
  timeout_at_ = probe_at_ = reorder_at_ = kNever;
}

// What an ACK tells.

void Sender::on_ack(const Segment& segment, uint32_t window, std::optional<Duration> echo_age,
                    Time now) {
  const Header& header = segment.header;
  if (header.acknowledgment < unacknowledged_) return;
  const size_t flight = outstanding();
  const auto acknowledged = size_t(header.acknowledgment - unacknowledged_);
  const bool is_duplicate = acknowledged == 0 && segment.length() == 0 && window == window_;
  take_window(header.sequence, header.acknowledgment, window);
  Sample sample = take_acknowledged(header.acknowledgment, now);
  if (sack_) take_sack_blocks(header, sample, now);
  // Karn's rule, which timestamps lift (RFC 6298 section 3). Theirs is a coarse measure, so it
  // serves only to end a back-off.
  if (sample.round_trip && !sample.ambiguous) {
    round_trip_.measure(*sample.round_trip);
  } else if (acknowledged > 0 && echo_age && round_trip_.timeout() > RoundTrip::kLeastTimeout) {
    round_trip_.measure(*echo_age);
  }

  if (acknowledged > 0) {
    // RFC 3465 section 2.3: after a time-out, an ACK may cover much that arrived long ago.
    if (!recovery_end_) {
      congestion_.on_acknowledged(acknowledged, flight);
    } else if (congestion_.in_slow_start()) {
      congestion_.on_acknowledged(std::min(acknowledged, queue_.segment_size()), flight);
    }
    if (recovery_end_ && unacknowledged_ >= *recovery_end_) recovery_end_.reset();
  }
  if (sack_) {
    judge_probe(header, is_duplicate);
    detect_losses(now);
  } else {
    count_duplicates(acknowledged > 0, is_duplicate);
  }
  if (acknowledged > 0) restart_timers(now);
}

bool Sender::predicts(Sequence acknowledgment) const {
  return uint32_t(acknowledgment - unacknowledged_) <= outstanding() && sack_ && !recovery_end_ &&
         !probe_end_ && queue_.bytes(kSacked) == 0 &&
         round_trip_.timeout() == RoundTrip::kLeastTimeout;
}

void Sender::on_predicted_ack(Sequence sequence, Sequence acknowledgment, uint32_t window,
                              Time now) {
  take_window(sequence, acknowledgment, window);
  if (acknowledgment == unacknowledged_) return;
  congestion_.on_acknowledged(size_t(acknowledgment - unacknowledged_), outstanding());
  const Sample sample = take_acknowledged(acknowledgment, now);
  if (sample.round_trip && !sample.ambiguous) round_trip_.measure(*sample.round_trip);
  restart_timers(now);
}

void Sender::take_window(Sequence sequence, Sequence acknowledgment, uint32_t window) {
  if (acknowledgment == unacknowledged_ && sequence < window_sequence_) return;
  window_ = window;
  window_sequence_ = sequence;
  largest_window_ = std::max(largest_window_, window);
}

Sender::Sample Sender::take_acknowledged(Sequence acknowledgment, Time now) {
  Sample sample;
  unacknowledged_ = acknowledgment;
  for (; !queue_.empty() && queue_.front().end() <= acknowledgment; queue_.pop()) {
    on_delivered(queue_.front(), sample, now);
  }
  return sample;
}

void Sender::restart_timers(Time now) {
  timeout_at_ = outstanding() > 0 ? now + round_trip_.timeout() : kNever;
  arm_probe(now);
}

// RACK notes the latest transmission to have arrived (RFC 8985 section 6.2, step 2).
void Sender::on_delivered(const Chunk& chunk, Sample& sample, Time now) {
  if (chunk.status == kSacked) return;
  const Duration taken = now - chunk.sent;
  sample.ambiguous |= chunk.resent;
  if (!sample.round_trip) sample.round_trip = taken;
  // An ACK that comes this soon is for an earlier transmission.
  if (chunk.resent && taken < round_trip_.least()) return;
  if (chunk.order > delivered_order_) {
    delivered_order_ = chunk.order;
    delivered_round_trip_ = taken;
  }
}

void Sender::take_sack_blocks(const Header& header, Sample& sample, Time now) {
  for (const Range& block : header.sack) {
    if (block.end > next_) continue;
    for (Chunk& chunk : queue_.sent()) {
      if (chunk.end() > block.end) break;
      if (chunk.begin < block.begin) continue;
      on_delivered(chunk, sample, now);
      queue_.mark(chunk, kSacked);
    }
  }
}

// RFC 8985 section 7.4.2: a probe has repaired a loss, unless the peer got both copies.
void Sender::judge_probe(const Header& header, bool is_duplicate) {
  if (!probe_end_ || unacknowledged_ < *probe_end_) return;
  const bool got_both = header.sack.empty() ? is_duplicate : header.sack[0].end == *probe_end_;
  if (!probe_was_resent_ || got_both) {
    probe_end_.reset();
  } else if (unacknowledged_ > *probe_end_) {
    probe_end_.reset();
    congestion_.on_loss(congestion_.window());
  }
}

// RFC 8985 section 6.2, steps 4 and 5: a chunk is lost when a later one has arrived, and it has
// had as long as that one took, and a little more in case it was overtaken.
void Sender::detect_losses(Time now) {
  reorder_at_ = kNever;
  if (queue_.bytes(kSacked) == 0 && !recovery_end_) return;
  const auto sacked = std::count_if(queue_.sent().begin(), queue_.sent().end(),
                                    [](const Chunk& chunk) { return chunk.status == kSacked; });
  const bool certain = recovery_end_ || sacked >= kDuplicateThreshold;
  const Duration allowed = delivered_round_trip_ + (certain ? 0s : round_trip_.least() / 4);
  for (Chunk& chunk : queue_.sent()) {
    if (chunk.status != kInFlight || chunk.order >= delivered_order_) continue;
    if (now >= chunk.sent + allowed) {
      declare_lost(chunk);
    } else {
      reorder_at_ = std::min(reorder_at_, chunk.sent + allowed);
    }
  }
}

// RFC 6582 section 3.2: the third duplicate shows a loss, and each partial ACK the next.
[[gnu::noinline]] void Sender::count_duplicates(bool advanced, bool is_duplicate) {
  if (advanced) duplicate_acks_ = 0;
  if (outstanding() == 0) return;
  if (is_duplicate) ++duplicate_acks_;
  Chunk& oldest = queue_.front();
  if (oldest.status != kInFlight || oldest.resent) return;
  if (recovery_end_ ? advanced : duplicate_acks_ >= kDuplicateThreshold) {
    declare_lost(oldest);
    forced_ = true;
  }
}

[[gnu::noinline]] void Sender::declare_lost(Chunk& chunk) {
  queue_.mark(chunk, kLost);
  if (chunk.order <= reduced_at_) return;
  reduce_window();
  forced_ = true;
}

void Sender::reduce_window() {
  congestion_.on_loss(outstanding());
  reduced_at_ = transmissions_;
  recovery_end_ = next_;
  probe_end_.reset();
  probe_at_ = kNever;
}

// What leaves next.

bool Sender::has_room(bool link_is_stalled) const {
  constexpr size_t kSegmentsAhead = 4;
  const size_t window = link_is_stalled ? 0 : std::min<size_t>(congestion_.window(), window_);
  const size_t open = window - std::min(window, queue_.bytes(kInFlight));
  return queue_.has_room() && queue_.bytes(kUnsent) < open + kSegmentsAhead * queue_.segment_size();
}

bool Sender::has_work() const { return queue_.bytes(kUnsent) + queue_.bytes(kLost) > 0; }

Chunk* Sender::next(Time now) {
  Chunk* chunk = queue_.first_unsent();
  if (queue_.bytes(kLost) > 0) {
    chunk = &*std::find_if(queue_.sent().begin(), queue_.sent().end(),
                           [](const Chunk& sent) { return sent.status == kLost; });
  }
  if (chunk == nullptr) return nullptr;
  if (chunk->size > queue_.segment_size()) queue_.split(*chunk, queue_.segment_size());
  restart_if_idle(now);
  if (!congestion_allows(*chunk)) return nullptr;
  if (chunk->status == kLost || fits_peer_window(*chunk)) return chunk;
  return outstanding() == 0 ? squeeze_into_window(*chunk, now) : nullptr;
}

size_t Sender::begin_run(size_t size, Time now) {
  if (has_work() || size > queue_.segment_size()) return 0;
  restart_if_idle(now);
  const auto open = [](size_t window, size_t used) { return window - std::min(window, used); };
  const size_t bytes =
      std::min(open(congestion_.window(), queue_.bytes(kInFlight)), open(window_, outstanding()));
  return std::min(bytes / size, queue_.room());
}

void Sender::restart_if_idle(Time now) {
  if (outstanding() == 0 && now - last_sent_ > round_trip_.timeout()) congestion_.on_idle();
}

void Sender::on_sent(Chunk& chunk, Time now) {
  const bool is_new = chunk.status == kUnsent;
  if (outstanding() == 0) timeout_at_ = now + round_trip_.timeout();
  if (is_new) next_ = chunk.end();
  queue_.mark(chunk, kInFlight);
  chunk.resent = !is_new;
  chunk.sent = last_sent_ = now;
  chunk.order = ++transmissions_;
  forced_ = persisted_ = false;
  window_probes_ = 0;
  if (is_new) arm_probe(now);
}

// This is RFC 6675's "pipe". Without SACK, each duplicate ACK stands for a segment that has left
// the network, which gives both limited transmit (RFC 3042) and fast recovery's inflation.
bool Sender::congestion_allows(const Chunk& chunk) const {
  const size_t in_flight = queue_.bytes(kInFlight);
  return forced_ || in_flight == 0 ||
         in_flight + chunk.size <= congestion_.window() + duplicate_acks_ * queue_.segment_size();
}

bool Sender::fits_peer_window(const Chunk& chunk) const {
  return chunk.size == 0 || chunk.end() <= unacknowledged_ + window_;
}

// RFC 9293 section 3.8.6.2.1. Cutting a chunk costs its alignment, so wait for the window to grow,
// unless it never was much larger.
[[gnu::noinline]] Chunk* Sender::squeeze_into_window(Chunk& chunk, Time now) {
  if (window_ > 0 && (persisted_ || window_ >= largest_window_ / 2)) {
    queue_.split(chunk, window_);
    return &chunk;
  }
  if (timeout_at_ == kNever) timeout_at_ = now + round_trip_.timeout();
  return nullptr;
}

// The timers.

Sender::Alarm Sender::on_time(Time now) {
  if (now >= reorder_at_) detect_losses(now);
  if (now < timeout_at_) {
    if (now >= probe_at_) probe_tail(now);
    return Alarm::kNone;
  }
  if (outstanding() > 0) {
    time_out(now);
    return Alarm::kRetransmit;
  }
  persisted_ = window_ > 0;
  window_probes_ = std::min<uint8_t>(window_probes_ + 1, kMostDoublings);
  timeout_at_ = now + std::min(round_trip_.timeout() * (1 << window_probes_), kMostPersistInterval);
  return persisted_ ? Alarm::kNone : Alarm::kProbeWindow;
}

// Schedules the tail loss probe (RFC 8985 section 7.2).
void Sender::arm_probe(Time now) {
  const bool probe_is_out = probe_end_ && unacknowledged_ < *probe_end_;
  const bool wanted = sack_ && outstanding() > 0 && !recovery_end_ && !probe_is_out;
  probe_at_ = wanted ? now + 2 * round_trip_.smoothed() + kProbeSlack : kNever;
}

// RFC 8985 section 7.3: one more segment draws a SACK, which shows what is missing.
void Sender::probe_tail(Time now) {
  probe_at_ = kNever;
  if (queue_.bytes(kSacked) > 0) return;
  const Chunk* const unsent = queue_.first_unsent();
  probe_was_resent_ = unsent == nullptr || !fits_peer_window(*unsent);
  if (probe_was_resent_) queue_.mark(queue_.sent().back(), kLost);
  probe_end_ = probe_was_resent_ ? next_ : unsent->end();
  forced_ = true;
  timeout_at_ = now + round_trip_.timeout();
}

// RFC 6298 section 5. The peer may have discarded what it had SACKed (RFC 2018 section 8).
void Sender::time_out(Time now) {
  // RFC 5681 section 3.1: the threshold falls only the first time that a segment times out.
  if (congestion_.window() > queue_.segment_size()) reduce_window();
  reduced_at_ = transmissions_;
  recovery_end_ = next_;
  congestion_.on_timeout();
  for (Chunk& chunk : queue_.sent()) queue_.mark(chunk, kLost);
  duplicate_acks_ = 0;
  round_trip_.back_off();
  timeout_at_ = now + round_trip_.timeout();
  probe_at_ = reorder_at_ = kNever;
}

}  // namespace softrnic::net::tcp
