#include "tools/check/roce/exchange.hpp"

#include "rocev2/wire/timing.hpp"

namespace softrnic::check {

void Exchange::connect(roce::Psn first, uint32_t mtu, Duration ack_timeout) {
  qp_.connected = true;
  window_.origin = first;
  window_.mtu = mtu;
  retries_.least_timeout = std::max(retries_.least_timeout, ack_timeout / 2);
  messages_.msn.start_at_zero();
  window_.retired = {.position = -1, .opcode = roce::Opcode::kSendOnly};
}

Arrival Exchange::on_request(const RocePacket& packet) {
  if (!check_starting_psn(packet)) return Arrival::kNew;
  const int64_t position = window_.locate(packet.psn);
  if (packet.is_downstream && position < window_.next) {
    const bool is_unseen = position >= window_.retired_end() && window_.find(position) == nullptr;
    if (is_unseen) admit(packet, position);
    if (!is_unseen) qp_.ledger.count_second_sighting(&qp_.flow, packet.stamp);
    return is_unseen ? Arrival::kNew : Arrival::kCopy;
  }
  correct_psn_jump(position);
  Arrival arrival = Arrival::kNew;
  if (position >= window_.next) {
    if (window_.outstanding.empty()) retries_.timer_start = packet.stamp.time;
    admit(packet, position);
    if (!has_requests()) opening_ = window_.outstanding.back();
    missing_.latest_new_request = packet.stamp.time;
    retries_.on_new_request(position, packet.stamp.time);
    test_early_ack(packet, position);
  } else {
    arrival = on_old_request(packet, position);
  }
  latest_.stamp = packet.stamp;

  const bool full = window_.is_full(roce::service_of(packet.opcode));
  if (position < window_.acknowledged) retire(packet.stamp);
  if (full && !window_.outstanding.empty()) {
    window_.acknowledged = window_.end_of(window_.outstanding.front());
    retire(packet.stamp, false);
  }
  return arrival;
}

// Its first sighting may have been damaged, and so have left a hole. The capture did not miss that.
void Exchange::on_second_sighting(const RocePacket& packet) {
  const int64_t position = window_.locate(packet.psn);
  if (position < window_.retired_end() || window_.find(position) != nullptr) return;
  if (const auto later = window_.after(position); later != window_.outstanding.end())
    later->hole_excused = true;
}

bool Exchange::check_starting_psn(const RocePacket& packet) {
  if (!qp_.connected && !has_requests()) window_.origin = packet.psn;
  if (!qp_.connected || window_.locate(packet.psn) >= 0) return true;
  qp_.violate(Topic::kPsnJump, packet, "PSN {} comes before the starting PSN {} of the CM",
              packet.psn.value(), window_.origin.value());
  if (has_requests() || !std::exchange(latest_.may_hide_more, true)) {
    latest_.may_hide_more = true;
    return false;
  }
  // Two such PSNs at the start mean that the program has set a PSN of its own.
  window_.origin = packet.psn;
  window_.retired.reset();
  messages_.msn.forget();
  return true;
}

// One packet far ahead, in the very place of one that is missing, had the wrong number. Loss and
// reordering could do the same, but not as the first sign of them.
void Exchange::correct_psn_jump(int64_t position) {
  constexpr int64_t kLeastJump = 16;
  if (position >= window_.next || window_.outstanding.empty() || retries_.pending_nak ||
      qp_.has_lost())
    return;
  SeenRequest& stray = window_.outstanding.back();
  const SeenRequest* const before = window_.outstanding.size() > 1 ? &window_.outstanding.end()[-2]
                                    : window_.retired              ? &*window_.retired
                                                                   : nullptr;
  if (before == nullptr || stray.first.frame != latest_.stamp.frame || stray.hole_excused) return;
  const int64_t place = window_.end_of(*before);
  const int64_t span = window_.end_of(stray) - stray.position;
  if (position != place + span || stray.position - place < kLeastJump * span) return;
  qp_.ledger.note(Topic::kPsnJump, &qp_.flow, stray.first,
                  "PSN {} stands where {} belongs, and the next request goes on from there",
                  window_.psn_at(stray.position).value(), window_.psn_at(place).value());
  stray.position = place;
  window_.next = position;
  window_.holes_end = 0;
  messages_.msn.forget();
  retire(stray.first);
}

void Exchange::admit(const RocePacket& packet, int64_t position) {
  SeenRequest request{.position = position,
                      .first = packet.stamp,
                      .latest = packet.stamp,
                      .remote = packet.remote,
                      .size = packet.size(),
                      .ip_id = packet.ip_id,
                      .opcode = packet.opcode,
                      .asks_for_ack = packet.ack_request,
                      .hole_excused = may_have_missed()};
  request.faulty = !rules_.check_request(packet, request);
  latest_.may_hide_more = packet.snapped && (request.faulty || packet.is_super_packet);
  qp_.flow.carry(packet.size(), packet.stamp.time);
  messages_.on_sent(request);
  window_.insert(request);
}

Arrival Exchange::on_old_request(const RocePacket& packet, int64_t position) {
  SeenRequest* original = window_.find(position);
  if (original == nullptr && window_.retired && position == window_.retired->position)
    original = &*window_.retired;
  const bool fills_hole = original == nullptr && position >= window_.retired_end();
  if (original != nullptr) rules_.check_repeat(packet, *original);

  const Arrival arrival =
      fills_hole ? classify_filler(packet, position) : classify_repeat(packet, position, original);
  if (arrival == Arrival::kResent) {
    retries_.on_resend(packet, position, original, fills_hole);
    if (packet.info().operation == roce::Operation::kRead) {
      resumed_read_ = position;
      resumes_part_way_ = window_.is_within_request(position);
    }
    qp_.flow.busy_at(packet.stamp.time);
  } else if (arrival == Arrival::kLate) {
    qp_.note(Topic::kReordering, packet, "PSN {} comes after later ones", packet.psn.value());
    retries_.on_disorder();
    qp_.flow.evidence.overtaken +=
        retries_.pending_nak && retries_.pending_nak->position == position;
  } else {
    qp_.count(Topic::kDuplicate, packet);
    qp_.flow.evidence.doubts_copies |= roce::service_of(packet.opcode) == roce::Service::kRc;
  }
  if (arrival != Arrival::kLate) ++unanswered_repeats_;
  if (original != nullptr) {
    original->latest = packet.stamp;
    original->asks_for_ack = packet.ack_request;
    original->sendings += arrival == Arrival::kResent && original->sendings != UINT8_MAX;
  } else if (fills_hole) {
    admit(packet, position);
    original = window_.find(position);
    original->filled_hole = true;
  }
  if (original != nullptr && arrival == Arrival::kResent) original->resent = true;
  return arrival;
}

Arrival Exchange::on_response(const RocePacket& packet) {
  const int64_t position = window_.locate(packet.psn);
  retries_.on_answer(position + (packet.syndrome.kind() == roce::Syndrome::Kind::kAck ? 1 : 0),
                     packet.stamp.time);
  Arrival arrival = Arrival::kNew;
  if (packet.opcode == roce::Opcode::kAck) {
    on_acknowledgement(packet, position);
  } else {
    arrival = on_data_response(packet, position);
  }
  missing_.latest_response_frame = packet.stamp.frame;
  return arrival;
}

void Exchange::on_acknowledgement(const RocePacket& packet, int64_t position) {
  const auto advances_to = [&](int64_t end) {
    return position >= window_.acknowledged && acknowledge(packet, end);
  };
  if (packet.syndrome.kind() == roce::Syndrome::Kind::kAck) {
    if (!retries_.ever_acknowledged && has_requests() &&
        (position < 0 || position >= window_.next)) {
      retries_.on_stray_ack(packet, 1);
    }
    if (advances_to(position + 1)) messages_.check_msn(packet, may_have_missed());
  } else if (packet.syndrome.kind() == roce::Syndrome::Kind::kRnrNak) {
    const Duration wait = roce::rnr_delay(packet.syndrome.value());
    qp_.note(Topic::kRnrNak, packet, "no receive is posted for PSN {}; the requester is to wait {}",
             packet.psn.value(), time_in_words(wait));
    retries_.on_refusal();
    if (advances_to(position)) retries_.pending_nak = {packet.stamp, position, wait};
  } else if (packet.syndrome != roce::Syndrome::nak(roce::NakCode::kSequence)) {
    if (position >= window_.acknowledged) acknowledge(packet, position);
    messages_.report_error_nak(packet, position);
  } else if (retries_.report_sequence_nak(packet, position, has_requests()) &&
             advances_to(position)) {
    retries_.pending_nak = {packet.stamp, position};
  }
}

// The packet may also be of an earlier response, which has crossed the new request.
bool Exchange::lacks_first(const RocePacket& packet, int64_t position) const {
  if (packet.info().has(roce::kFirst) || resumes_with_first_ || position == latest_response_ + 1 ||
      !qp_.trusts_repeats_ahead())
    return false;
  std::optional<bool> lacks;
  // Nothing follows a Last to tell by. Only a silence before it rules out that it was overtaken,
  // and only on a path that has neither copied a request nor held one back.
  if (packet.info().has(roce::kLast)) {
    lacks = !qp_.flow.has(Topic::kDuplicate) && !qp_.flow.has(Topic::kReordering) &&
            !qp_.flow.has(Topic::kCaptureGap) && qp_.flow.has(Topic::kTimeout) &&
            packet.stamp.time - latest_response_time_ >= kCopyWindow;
  }
  look_along(qp_.context.ahead, qp_.flow, packet.stamp.time, [&](const Glance& next, Stamp) {
    if (!next.info().is_response()) return true;
    if (!lacks) lacks = next.psn == packet.psn + 1;
    if (next.psn == packet.psn && next.info().has(roce::kFirst)) lacks = false;
    return *lacks;
  });
  return lacks == true && !qp_.flow.opposite->has(Topic::kReordering);
}

Arrival Exchange::on_data_response(const RocePacket& packet, int64_t position) {
  const bool size_is_right = rules_.check_size(packet);
  if (resumed_read_ == position && lacks_first(packet, position)) {
    qp_.note(Topic::kResumedRead, packet,
             "a READ that was asked for again is answered with {} and no First, as by "
             "Linux's rxe",
             packet.label());
  }
  if (resumed_read_ == position) {
    resumes_with_first_ |= resumes_part_way_ && packet.info().has(roce::kFirst);
    resumed_read_.reset();
  }
  latest_response_ = position;
  latest_response_time_ = packet.stamp.time;
  if (position < window_.acknowledged && window_.acknowledged != 0)
    return on_old_data_response(packet, position);

  qp_.flow.opposite->carry(packet.size(), packet.stamp.time);
  if (position < 0) return Arrival::kNew;
  missing_.on_response(position, packet.stamp.time);
  // While the MTU is unknown, the last READ may reach further than the window's end.
  if (position >= window_.next && awaits(packet.psn)) window_.next = position + 1;
  if (position < window_.next) {
    acknowledge(packet, position);
    if (const SeenRequest* const request = window_.find(position)) {
      if (size_is_right) rules_.check_response(packet, position, *request);
      missing_.add(*request, position, packet.stamp);
    }
    missing_.answered = position + 1;
  }
  if (acknowledge(packet, position + 1) && packet.info().has(roce::kAeth))
    messages_.check_msn(packet, may_have_missed());
  // More responses may hide behind a snapped super-packet.
  if (packet.snapped && (!size_is_right || packet.is_super_packet)) {
    qp_.context.unusable_frame = packet.stamp.frame;
  }
  return Arrival::kNew;
}

Arrival Exchange::on_old_data_response(const RocePacket& packet, int64_t position) {
  if (const std::optional<Arrival> arrival = missing_.fill(packet, position)) {
    retries_.timer_start = packet.stamp.time;
    return *arrival;
  }
  if (packet.is_downstream) {
    qp_.ledger.count_second_sighting(qp_.flow.opposite, packet.stamp);
    return Arrival::kCopy;
  }
  const bool resent = qp_.flow.has(Topic::kRetransmission);
  qp_.flow.opposite->evidence.doubts_copies |= !resent;
  qp_.count(resent ? Topic::kRetransmission : Topic::kDuplicate, packet);
  if (resent) qp_.flow.opposite->busy_at(packet.stamp.time);
  return resent ? Arrival::kResent : Arrival::kCopy;
}

bool Exchange::acknowledge(const RocePacket& packet, int64_t end) {
  if (!has_requests() && !qp_.connected) return false;
  if (end > window_.next) {
    if (early_ack_ && early_ack_->position >= end - 1) return false;
    // An ACK that the MSN bears out need not wait for more evidence.
    const bool excused =
        messages_.msn_counts_unseen(packet, end) || !messages_.msn.known() || may_have_missed();
    const SeenRequest* const last = window_.predecessor(window_.next);
    const bool open = last == nullptr || !last->info().has(roce::kLast);
    if (early_ack_ && !early_ack_->credible_alone && !excused) settle_early_ack(false);
    early_ack_ = {
        packet.stamp,
        end - 1,
        window_.next,
        packet.label(),
        excused || open || !packet.info().has(roce::kAeth) || qp_.flow.has(Topic::kCaptureGap),
        excused || packet.opcode != roce::Opcode::kAck};
    return false;
  }
  if (end <= window_.acknowledged) return true;
  // The responder has taken back what it claimed.
  if (early_ack_ && end <= early_ack_->position && !qp_.has_lost()) {
    early_ack_->credible_alone = early_ack_->credible_despite_requests = false;
  }
  window_.acknowledged = end;
  retries_.on_progress(end, packet.stamp.time);
  if (packet.info().has(roce::kAeth)) messages_.on_progress(packet.msn);
  qp_.flow.busy_at(packet.stamp.time);
  retire(packet.stamp);
  return true;
}

void Exchange::test_early_ack(const RocePacket& request, int64_t position) {
  if (!early_ack_) return;
  // A capture that merges two directions can show a response this much before its request.
  constexpr Duration kSkew = 200us;
  const bool prompt = request.stamp.time - early_ack_->stamp.time <= kSkew;
  // If the request was answered long ago, the capture has missed its first sending.
  if (position <= early_ack_->position && !prompt) window_.outstanding.back().resent = true;
  const bool is_credible =
      position > early_ack_->position || prompt || early_ack_->credible_despite_requests;
  if (!is_credible || window_.next > early_ack_->position) settle_early_ack(is_credible);
}

void Exchange::settle_early_ack(bool believed) {
  const EarlyAck ack = std::exchange(early_ack_, std::nullopt).value_or(EarlyAck{});
  if (!qp_.pairing_is_sure()) return;
  if (believed) {
    window_.acknowledged = std::max(window_.acknowledged, ack.position + 1);
    missing_.answered = std::max(missing_.answered, window_.acknowledged);
    retries_.ever_acknowledged = true;
    return retire(ack.stamp);
  }
  qp_.ledger.note(Topic::kAckUnsent, qp_.flow.opposite, ack.stamp,
                  "the {} acknowledges PSN {}, but the next to be sent was {}", ack.label,
                  window_.psn_at(ack.position).value(), window_.psn_at(ack.sent).value());
  missing_.excuse_all();
}

void Exchange::retire(Stamp stamp, bool answered) {
  for (; !window_.outstanding.empty(); window_.retire_oldest()) {
    const SeenRequest& request = window_.outstanding.front();
    if (window_.end_of(request) > window_.acknowledged) return;
    report_hole_before(request, answered);
    if (answered) missing_.add(request, window_.end_of(request), stamp);
    messages_.on_retired(request, stamp, answered && !missing_.any_after(request.position));
    if (!answered || request.faulty) messages_.msn.forget();
  }
}

void Exchange::report_hole_before(const SeenRequest& request, bool answered) {
  if (request.position <= window_.latest_retired_end()) return;
  messages_.on_hole();
  if (request.hole_excused || (window_.retired && window_.retired->faulty)) return;
  const int64_t begin = window_.retired_end();
  if (answered && qp_.pairing_is_sure())
    return report_capture_gap(request.first, begin, request.position);
  qp_.ledger.note(Topic::kUnexplainedGap, &qp_.flow, request.first,
                  "the capture lacks {}, and has no response to tell whether the network lost it",
                  window_.describe_psns(begin, request.position));
}

void Exchange::report_capture_gap(Stamp stamp, int64_t begin, int64_t end) {
  qp_.ledger.note(Topic::kCaptureGap, &qp_.flow, stamp,
                  "the capture missed {}: the responder has acknowledged it",
                  window_.describe_psns(begin, end));
}

void Exchange::finish(bool hears_peer) {
  if (retries_.ends_disagree()) early_ack_.reset();
  const Stamp acknowledged_at = early_ack_ ? early_ack_->stamp : qp_.flow.last;
  if (early_ack_) settle_early_ack(early_ack_->credible_alone);
  const int64_t seen_end = window_.latest_retired_end();
  if (window_.outstanding.empty() && window_.acknowledged > seen_end && !may_have_missed()) {
    report_capture_gap(acknowledged_at, seen_end, window_.acknowledged);
  }
  missing_.finish();
  retries_.finish(hears_peer);
  if (!qp_.pairing_is_sure()) qp_.flow.pairing = Pairing::kGuess;
  if (qp_.failed || retries_.pending_nak) return;
  // The requests that are left are unacknowledged, but may have holes between them.
  while (!window_.outstanding.empty()) {
    SeenRequest& oldest = window_.outstanding.front();
    if (window_.acknowledged >= oldest.position) {
      report_hole_before(oldest, true);
      oldest.hole_excused = true;
    }
    const int64_t acknowledged = std::exchange(window_.acknowledged, window_.end_of(oldest));
    retire(qp_.flow.last, false);
    window_.acknowledged = acknowledged;
  }
}

}  // namespace softrnic::check
