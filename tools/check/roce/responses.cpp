// The half of Exchange that follows responses, and draws the conclusions from them.

#include "rocev2/timing.hpp"
#include "tools/check/roce/exchange.hpp"

namespace softrnic::check {
namespace {

using roce::NakCode;
using roce::Operation;
using roce::Syndrome;

/// A capture that merges two directions can show a response this much before its request.
constexpr Duration kSkew = 200us;
constexpr size_t kMostUnanswered = 256;

}  // namespace

Novelty Exchange::on_response(const RocePacket& packet) {
  const int64_t position = locate(packet.psn);
  Novelty novelty = Novelty::kNew;
  if (packet.opcode != roce::Opcode::kAck) {
    novelty = on_fetched(packet, position);
  } else if (packet.syndrome.kind() == Syndrome::Kind::kAck) {
    on_ack(packet, position);
  } else if (packet.syndrome.kind() == Syndrome::Kind::kRnrNak) {
    on_rnr_nak(packet, position);
  } else if (packet.syndrome == Syndrome::nak(NakCode::kSequence)) {
    on_sequence_nak(packet, position);
  } else {
    on_error_nak(packet, position);
  }
  latest_response_frame_ = packet.stamp.frame;
  return novelty;
}

void Exchange::on_ack(const RocePacket& packet, int64_t position) {
  if (position >= acknowledged_ && acknowledge(packet, position + 1)) check_msn(packet);
}

void Exchange::on_sequence_nak(const RocePacket& packet, int64_t position) {
  Lane* const lane = lane_.opposite;
  if (nak_ && nak_->rnr_wait && nak_->position == position) {
    ledger_.count(Topic::kSequenceNak, lane, packet.stamp);
    return ledger_.note(Topic::kNakAfterRnr, lane, packet.stamp,
                        "a sequence NAK follows the RNR NAK for PSN {}, as from Linux's rxe; "
                        "nothing was lost",
                        packet.psn.value());
  }
  if (has_requests() && !answered_ever_ && (position < 0 || position > next_)) {
    if (!alien_nak_) alien_nak_ = {packet.stamp, position};
    return ledger_.note(Topic::kSequenceNak, lane, packet.stamp,
                        "the responder expects PSN {}, which the capture does not show",
                        packet.psn.value());
  }
  ledger_.count(Topic::kLoss, &lane_, packet.stamp);
  if (const Request* const passed = find(position)) {
    ledger_.note(Topic::kSequenceNak, lane, packet.stamp,
                 "PSN {} (frame {}) was lost or overtaken after the capture point",
                 packet.psn.value(), passed->latest.frame);
  } else {
    ledger_.note(Topic::kSequenceNak, lane, packet.stamp,
                 "PSN {} was lost or overtaken before the capture point", packet.psn.value());
  }
  if (position >= acknowledged_ && acknowledge(packet, position)) nak_ = {packet.stamp, position};
}

void Exchange::on_rnr_nak(const RocePacket& packet, int64_t position) {
  const Duration wait = roce::rnr_delay(packet.syndrome.value());
  ledger_.note(Topic::kRnrNak, lane_.opposite, packet.stamp,
               "no receive is posted for PSN {}; the requester is to wait {}", packet.psn.value(),
               time_in_words(wait));
  if (position >= acknowledged_ && acknowledge(packet, position)) {
    nak_ = {packet.stamp, position, wait};
  }
}

void Exchange::on_error_nak(const RocePacket& packet, int64_t position) {
  acknowledge(packet, position);
  const Request* request = pairing_is_sure() ? find(position) : nullptr;
  if (request != nullptr && !request->info().has(roce::kFirst) && message_start_) {
    request = &*message_start_;
  }
  std::string what = fmt::format("PSN {}", packet.psn.value());
  std::string hint = "the rkey is wrong, or the range or the right is not the region's";
  if (request != nullptr) {
    const roce::RemoteRange& remote = request->remote;
    what =
        fmt::format("the {} of frame {}", name_of(request->info().operation), request->first.frame);
    if (request->info().has(roce::kReth) || request->info().has(roce::kAtomicEth)) {
      what += fmt::format(" ({} bytes at {:#x}, rkey {:#x})",
                          request->info().has(roce::kReth) ? remote.length : 8, remote.address,
                          remote.rkey);
      if (good_rkey_ == remote.rkey) {
        hint = "this rkey has worked before, so check the range and the region's rights";
      } else if (good_rkey_) {
        hint = fmt::format("the last rkey that worked was {:#x}", *good_rkey_);
      }
    }
  }
  std::string text;
  if (packet.syndrome == Syndrome::nak(NakCode::kRemoteAccess)) {
    text = fmt::format("remote access error: the responder refused {}; {}", what, hint);
  } else if (packet.syndrome == Syndrome::nak(NakCode::kInvalidRequest)) {
    text = fmt::format(
        "invalid request: the responder refused {}; check its receive's size, its QP's access "
        "flags, its READ depth and its path MTU",
        what);
  } else {
    text = fmt::format(
        "remote operation error: the responder could not carry out {}; check its receive's lkey",
        what);
  }
  ledger_.note(Topic::kErrorNak, lane_.opposite, packet.stamp, "{}", text);
  lane_.fail(packet.stamp.frame, std::move(text));
  failed_ = true;
}

Novelty Exchange::on_fetched(const RocePacket& packet, int64_t position) {
  const bool size_is_right = check_size(packet, lane_.opposite);
  if (resumed_read_ == position && !packet.info().has(roce::kFirst)) {
    ledger_.note(Topic::kResumedRead, lane_.opposite, packet.stamp,
                 "a READ that was asked for again is answered with {} and no First, as by Linux's "
                 "rxe",
                 packet.label());
  }
  if (resumed_read_ == position) resumed_read_.reset();
  if (position < acknowledged_ && acknowledged_ != 0) return on_old_fetched(packet, position);

  lane_.opposite->carry(packet.size(), packet.stamp.time);
  if (position < 0) return Novelty::kNew;
  // While the MTU is unknown, the last READ may reach further than `next_`.
  if (position >= next_ && awaits(packet.psn)) next_ = position + 1;
  if (position < next_) {
    acknowledge(packet, position);
    if (const Request* const request = find(position)) {
      if (size_is_right) check_fetched(packet, position, *request);
      miss_responses(*request, position, packet.stamp);
    }
    answered_ = position + 1;
  }
  if (acknowledge(packet, position + 1) && packet.info().has(roce::kAeth)) check_msn(packet);
  // More responses may hide behind it.
  if (packet.snapped && (!size_is_right || packet.overlong)) {
    context_.unusable_frame = packet.stamp.frame;
  }
  return Novelty::kNew;
}

Novelty Exchange::on_old_fetched(const RocePacket& packet, int64_t position) {
  Lane& lane = *lane_.opposite;
  const bool asked_again = lane_.has(Topic::kRetransmission);
  const auto hole = std::ranges::find_if(unanswered_, [position](const Unanswered& responses) {
    return position >= responses.begin && position < responses.end;
  });
  if (hole == unanswered_.end()) {
    ledger_.count(asked_again ? Topic::kRetransmission : Topic::kDuplicate, &lane, packet.stamp);
    if (asked_again) lane.busy_at(packet.stamp.time);
    return asked_again ? Novelty::kResent : Novelty::kCopy;
  }

  const Unanswered filled = *hole;
  Unanswered before = filled;
  before.end = position;
  hole->begin = position + 1;
  const auto rest = hole->begin == hole->end ? unanswered_.erase(hole) : hole;
  if (before.begin != before.end && unanswered_.size() < kMostUnanswered) {
    unanswered_.insert(rest, before);
  }
  lane.carry(packet.size(), packet.stamp.time);
  if (std::ranges::find(unanswered_, filled.asked, &Unanswered::asked) == unanswered_.end() &&
      (outstanding_.empty() || outstanding_.front().position > position)) {
    lane_.latency.add(packet.stamp.time - filled.asked);
  }
  timer_start_ = packet.stamp.time;
  if (filled.asked_again) {
    ledger_.count(Topic::kRetransmission, &lane, packet.stamp);
    return Novelty::kResent;
  }
  ledger_.note(Topic::kReordering, &lane, packet.stamp,
               "the response with PSN {} comes after later ones", packet.psn.value());
  return Novelty::kLate;
}

void Exchange::check_fetched(const RocePacket& packet, int64_t position, const Request& request) {
  const Operation asked = request.info().operation;
  if (request.faulty || asked == Operation::kReserved || !pairing_is_sure()) return;
  Lane* const lane = lane_.opposite;
  const bool atomic = packet.opcode == roce::Opcode::kAtomicAck;
  if (asked == Operation::kAtomicWrite && packet.opcode == roce::Opcode::kReadResponseOnly &&
      packet.size() == 0) {
    return;
  }
  if (asked != (atomic ? Operation::kAtomic : Operation::kRead)) {
    violate(atomic || asked == Operation::kAtomic || asked == Operation::kAtomicWrite
                ? Topic::kAtomicResponse
                : Topic::kReadResponse,
            lane, packet, "{} answers the {} of frame {}", packet.label(), name_of(request.opcode),
            request.first.frame);
    return;
  }
  const bool first = position == request.position;
  if (atomic || (mtu_ == 0 && !first)) return;

  const uint32_t mtu = mtu_ != 0 ? mtu_ : kMostMtu;
  const uint64_t left = request.remote.length - uint64_t(position - request.position) * mtu;
  const roce::Opcode due = roce::read_response_opcode(first, left <= mtu);
  // A repeated request has bounds of its own, and the capture may begin with one.
  const bool bounds_are_known =
      !request.resent && !has_lost() && (connected_ || request.position != 0);
  if (packet.size() != std::min<uint64_t>(left, mtu) && !(packet.snapped && packet.size() > left)) {
    violate(Topic::kReadResponse, lane, packet,
            "{} has {} bytes, but the READ of frame {} needs {} here", packet.label(),
            packet.size(), request.first.frame, std::min<uint64_t>(left, mtu));
  } else if (packet.opcode != due && bounds_are_known) {
    violate(Topic::kReadResponse, lane, packet, "{} stands where the READ of frame {} needs {}",
            packet.label(), request.first.frame, name_of(due));
  }
}

// A responder may count a READ when it begins or when it ends, and may have gone on to later
// requests by the time that it responds.
void Exchange::check_msn(const RocePacket& packet) {
  const int64_t seen_end = retired_ ? end_of(*retired_) : 0;
  const bool in_hole = acknowledged_ > seen_end &&
                       (outstanding_.empty() || outstanding_.front().position > seen_end);
  if (in_hole || !pairing_is_sure() || packet.icrc == RocePacket::Icrc::kWrong) return;
  const bool fetched = packet.opcode != roce::Opcode::kAck;
  const bool unseen =
      holes_end_ >= acknowledged_ || hides_more_ || saw_unusable() || lane_.has(Topic::kCaptureGap);
  const uint64_t most = messages_sent_ + (unseen ? uint64_t(next_ - acknowledged_) + 256 : 0);
  const auto possible = msn_.admit(packet.msn, messages_retired_ - (fetched ? 1 : 0), most);
  if (!possible) return;
  violate(Topic::kMsn, lane_.opposite, packet,
          "the MSN is {}, but the messages so far make it {}{}", packet.msn, possible->least,
          possible->least == possible->most ? "" : fmt::format(" to {}", possible->most));
}

bool Exchange::acknowledge(const RocePacket& packet, int64_t end) {
  if (!has_requests() && !connected_) return false;
  if (end > next_) {
    if (claim_ && claim_->position >= end - 1) return false;
    // One that the MSN bears out need not wait for more evidence.
    const bool counted = packet.info().has(roce::kAeth) &&
                         msn_.counts_unseen(packet.msn, messages_sent_, end - acknowledged_);
    const bool excused = counted || !msn_.known() || hides_more_ || saw_unusable();
    const Request* const last = predecessor(next_);
    const bool open = last == nullptr || !last->info().has(roce::kLast);
    if (claim_ && !claim_->stands_alone && !excused) settle_claim(false);
    claim_ = {packet.stamp,
              end - 1,
              next_,
              packet.label(),
              excused || open || !packet.info().has(roce::kAeth) || lane_.has(Topic::kCaptureGap),
              excused || packet.opcode != roce::Opcode::kAck};
    return false;
  }
  if (end <= acknowledged_) return true;
  // The responder has taken back what it claimed.
  if (claim_ && end <= claim_->position && !has_lost()) {
    claim_->stands_alone = claim_->stands_against_requests = false;
  }
  acknowledged_ = end;
  timer_start_ = packet.stamp.time;
  tries_ = 0;
  answered_ever_ = true;
  if (nak_ && nak_->position < end && nak_->rnr_wait) nak_.reset();
  lane_.busy_at(packet.stamp.time);
  retire(packet.stamp);
  return true;
}

void Exchange::test_claim(const RocePacket& request, int64_t position) {
  if (!claim_) return;
  const bool prompt = request.stamp.time - claim_->stamp.time <= kSkew;
  // If it has been answered long since, the capture has missed its first sending.
  if (position <= claim_->position && !prompt) outstanding_.back().resent = true;
  if (position > claim_->position || (prompt && next_ > claim_->position)) {
    settle_claim(true);
  } else if (!prompt && !claim_->stands_against_requests) {
    settle_claim(false);
  } else if (next_ > claim_->position) {
    claim_.reset();
  }
}

void Exchange::settle_claim(bool believed) {
  const Claim claim = std::exchange(claim_, std::nullopt).value_or(Claim{});
  if (!pairing_is_sure()) return;
  if (believed) {
    acknowledged_ = std::max(acknowledged_, claim.position + 1);
    answered_ = std::max(answered_, acknowledged_);
    answered_ever_ = true;
    return retire(claim.stamp);
  }
  ledger_.note(Topic::kAckUnsent, lane_.opposite, claim.stamp,
               "the {} acknowledges PSN {}, but the next to be sent was {}", claim.label,
               psn_at(claim.position).value(), psn_at(claim.sent).value());
  for (Unanswered& responses : unanswered_) responses.excused = true;
}

void Exchange::retire(Stamp stamp, bool answered) {
  for (; !outstanding_.empty() && end_of(outstanding_.front()) <= acknowledged_;
       outstanding_.pop_front()) {
    const Request& request = outstanding_.front();
    const roce::OpcodeInfo& info = request.info();
    if (request.position > (retired_ ? latest_end_of(*retired_) : 0))
      report_hole(request, answered);
    if (info.has(roce::kFirst)) message_start_ = request;
    if (answered) miss_responses(request, end_of(request), stamp);
    if (info.has(roce::kLast) || info.operation == Operation::kReserved) {
      ++messages_retired_;
      const bool complete = unanswered_.empty() || unanswered_.back().end <= request.position;
      if (answered && complete && message_start_ && pairing_is_sure()) {
        lane_.latency.add(stamp.time - message_start_->first.time);
        // An empty message's key is not looked at.
        if (message_start_->remote.length != 0) good_rkey_ = message_start_->remote.rkey;
      }
      message_start_.reset();
    }
    if (!answered || request.faulty) msn_.forget();
    retired_ = request;
  }
  share_.set(outstanding_.size());
}

void Exchange::report_hole(const Request& next, bool answered) {
  const int64_t begin = retired_ ? end_of(*retired_) : 0;
  msn_.forget();
  message_start_.reset();
  if (next.hole_excused || (retired_ && retired_->faulty)) return;
  if (answered && pairing_is_sure()) return report_capture_gap(next.first, begin, next.position);
  ledger_.note(Topic::kUnexplainedGap, &lane_, next.first,
               "the capture lacks {}, and has no response to tell whether the network lost it",
               psns(begin, next.position));
}

void Exchange::report_capture_gap(Stamp stamp, int64_t begin, int64_t end) {
  ledger_.note(Topic::kCaptureGap, &lane_, stamp,
               "the capture missed {}: the responder has acknowledged it", psns(begin, end));
}

void Exchange::miss_responses(const Request& request, int64_t end, Stamp stamp) {
  const int64_t begin = std::max(answered_, request.position);
  if (!request.fetches() || begin >= end) return;
  answered_ = end;
  if (unanswered_.size() >= kMostUnanswered) {
    settle(unanswered_.front(), true);
    unanswered_.erase(unanswered_.begin());
  }
  const bool excused = request.faulty || context_.unusable_since(latest_response_frame_);
  unanswered_.push_back({begin, end, stamp, request.first.time, false, excused});
}

void Exchange::settle(const Unanswered& responses, bool decided) {
  if (responses.asked_again || responses.excused || failed_ || !pairing_is_sure()) return;
  if (decided) {
    ledger_.note(Topic::kCaptureGap, lane_.opposite, responses.noticed,
                 "the capture missed the response with {}: the requester does not ask again",
                 psns(responses.begin, responses.end));
  } else {
    ledger_.note(Topic::kUnexplainedGap, lane_.opposite, responses.noticed,
                 "the capture lacks the response with {}, and ends too soon to tell why",
                 psns(responses.begin, responses.end));
  }
}

void Exchange::finish() {
  const Stamp claimed = claim_ ? claim_->stamp : lane_.last;
  if (claim_) settle_claim(claim_->stands_alone);
  const int64_t seen_end = retired_ ? latest_end_of(*retired_) : 0;
  if (outstanding_.empty() && acknowledged_ > seen_end && !hides_more_ && !saw_unusable()) {
    report_capture_gap(claimed, seen_end, acknowledged_);
  }
  for (const Unanswered& responses : unanswered_) {
    settle(responses, disconnected_ || !has_lost());
  }
  report_silence();
  if (failed_ || nak_) return;
  // What is left is unacknowledged, but may have holes.
  while (!outstanding_.empty()) {
    const bool covered = acknowledged_ >= outstanding_.front().position;
    if (covered && outstanding_.front().position > (retired_ ? latest_end_of(*retired_) : 0)) {
      report_hole(outstanding_.front(), true);
      outstanding_.front().hole_excused = true;
    }
    const int64_t acknowledged = std::exchange(acknowledged_, end_of(outstanding_.front()));
    retire(lane_.last, false);
    acknowledged_ = acknowledged;
  }
}

void Exchange::report_silence() {
  if (outstanding_.empty() || failed_) return;
  const Request& oldest = outstanding_.front();
  if (alien_nak_ && !answered_ever_ && lane_.has(Topic::kTimeout)) {
    lane_.fail(alien_nak_->stamp.frame,
               fmt::format("the ends disagree on the PSN: the responder expects {} and the "
                           "requester sends {}; rq_psn must equal the peer's sq_psn",
                           psn_at(alien_nak_->position).value(), psn_at(oldest.position).value()));
  } else if (nak_ && nak_->rnr_wait) {
    lane_.fail(nak_->stamp.frame,
               fmt::format("the {} of frame {} was still refused for want of a receive at the end",
                           name_of(oldest.info().operation), oldest.first.frame));
  } else if (tries_ >= 2 && lane_.has(Topic::kTimeout)) {
    lane_.fail(
        oldest.first.frame,
        fmt::format("no answer: PSN {} was sent {} times and never acknowledged; check that "
                    "QP {:#x} at {} is up, and that packets of {} bytes reach it",
                    psn_at(oldest.position).value(), tries_ + 1, lane_.destination.qp.value_or(0),
                    lane_.destination.address.to_string(), oldest.size));
  }
}

}  // namespace softrnic::check
