#include "ddp/rdmap_stream.hpp"

#include <fmt/format.h>

#include <utility>

#include "ddp/terminate.hpp"
#include "stack/base/rarely.hpp"
#include "stack/rdma/allowances.hpp"

namespace softrnic::ddp {
namespace {

constexpr Duration kRetryPause = 50us;

mpa::Rtr rtr_to_send(const Terms& terms) {
  const bool owed = terms.role == mpa::Role::kInitiator && terms.agreement.peer_to_peer;
  return owed ? mpa::preferred_rtr(terms.agreement.rtr) : mpa::kNoRtr;
}

ibv_event_type event_for(Cause cause) {
  if (is_protection_error(cause)) return IBV_EVENT_QP_ACCESS_ERR;
  return concerns_no_segment(cause) ? IBV_EVENT_QP_FATAL : IBV_EVENT_QP_REQ_ERR;
}

}  // namespace

RdmapStream::RdmapStream(rdma::QueuePair& qp, net::Stream& stream, Counters& counters,
                         const Terms& terms, bool strict)
    : qp_(&qp),
      counters_(counters),
      terms_(terms),
      strict_(strict),
      deframer_(terms.agreement.framing_from(peer_of(terms.role))),
      out_(stream, terms.agreement.framing_from(terms.role), counters),
      requester_(qp, out_, rtr_to_send(terms)),
      responder_(qp, out_) {}

// RFC 5044 section 7.1.2 never ends a responder's hold, but a server that speaks first needs it to.
void RdmapStream::on_established(Time now) {
  if (strict_) return;
  if (holding_) hold_end_ = now + allowance::kResponderHold;
  if (terms_.role == mpa::Role::kInitiator) stall_probe_.start(now);
}

void RdmapStream::run_timers(Time now) {
  if (qp_ == nullptr) return;
  if (now >= hold_end_ && std::exchange(holding_, false)) {
    allowance::note(allowance::Use::kResponderHoldEnded, qp_->number());
  }
  if (stall_probe_.is_due(now, out_.position(), has_received_)) requester_.send_empty_write();
}

Time RdmapStream::next_deadline() const {
  if (qp_ == nullptr) return kNever;
  return std::min({holding_ ? hold_end_ : kNever, retry_, stall_probe_.next_deadline()});
}

// Receiving.

[[gnu::flatten, gnu::noinline]] void RdmapStream::receive(Reader& in, Time now) {
  if (is_waiting() && is_running()) {
    rarely([this, now] {
      on_ulpdu(waiting_, now);
      if (!is_waiting() && is_running())
        allowance::note(allowance::Use::kMessageWaited, qp_->number());
    });
  }
  take_fpdus([&] { return deframer_.next(in); }, now);
}

[[gnu::flatten, gnu::noinline]] void RdmapStream::receive_checked(Bytes wire, Time now) {
  bool is_taken = false;
  const auto only = [&] {
    return std::exchange(is_taken, true) ? std::nullopt
                                         : std::optional(deframer_.take_checked(wire));
  };
  take_fpdus(only, now);
}

template <typename Next>
void RdmapStream::take_fpdus(Next next, Time now) {
  const uint64_t position = deframer_.position();
  const uint64_t packets = counters_[Counter::kPacketsReceived];
  while (is_running() && !is_waiting()) {
    const auto fpdu = next();
    if (!fpdu) break;
    counters_.add(Counter::kPacketsReceived);
    counters_.add(Counter::kBytesReceived, fpdu->wire_size);
    if (fpdu->fault == mpa::FpduFault::kNone) {
      on_ulpdu(fpdu->ulpdu, now);
    } else {
      rarely([this, crc = fpdu->fault == mpa::FpduFault::kBadCrc] {
        if (crc) qp_->count(rdma::PortCounter::kBadCrcs);
        counters_.drop(crc ? Drop::kBadCrc : Drop::kBadLength);
        terminate({crc ? Cause::kBadCrc : Cause::kBadMarker, "an FPDU is damaged"});
      });
    }
    has_received_ = true;
    holding_ = false;
  }
  if (qp_ != nullptr) {
    qp_->count(rdma::PortCounter::kPacketsReceived, counters_[Counter::kPacketsReceived] - packets);
    qp_->count(rdma::PortCounter::kBytesReceived, deframer_.position() - position);
  }
  if (!is_running()) waiting_.clear();
  retry_ = is_waiting() ? now + kRetryPause : kNever;
}

void RdmapStream::on_ulpdu(Bytes ulpdu, Time now) {
  Segment segment;
  if (const auto cause = parse_segment(ulpdu, segment)) {
    return rarely([this, cause, ulpdu] { terminate({*cause, "a segment is malformed"}, ulpdu); });
  }
  // For the commonest segments, the compiler knows the opcode and drops the checks that it settles.
  const auto as = [&segment](Opcode known) {
    return Segment{{known, segment.last, segment.stag, segment.offset, segment.msn},
                   segment.payload};
  };
  if (segment.opcode == Opcode::kSend) return on_segment(as(Opcode::kSend), ulpdu, now);
  if (segment.opcode == Opcode::kWrite) return on_segment(as(Opcode::kWrite), ulpdu, now);
  on_segment(as(segment.opcode), ulpdu, now);
}

void RdmapStream::on_segment(const Segment& segment, Bytes ulpdu, Time now) {
  if (segment.opcode == Opcode::kTerminate) return on_terminate(segment);
  if (const Check fault = responder_.check_order(segment)) {
    refuse(*fault, segment.opcode, ulpdu);
  } else if (!is_send_rtr(segment)) {
    if (responder_.lacks_receive(segment) && waits_for_receive(ulpdu, now)) return;
    const bool response =
        segment.opcode == Opcode::kReadResponse || segment.opcode == Opcode::kAtomicResponse;
    if (const Check refusal =
            response ? requester_.on_response(segment) : responder_.on_request(segment)) {
      refuse(*refusal, segment.opcode, ulpdu);
    }
  }
  responder_.advance(segment);
  waiting_.clear();
}

[[gnu::cold, gnu::noinline]] bool RdmapStream::waits_for_receive(Bytes ulpdu, Time now) {
  if (strict_) return false;
  if (!is_waiting()) {
    waiting_.assign(ulpdu.begin(), ulpdu.end());
    waiting_since_ = now;
  }
  return now < waiting_since_ + allowance::kLateReceive;
}

[[gnu::cold, gnu::noinline]] void RdmapStream::refuse(const Fault& fault, Opcode opcode,
                                                      Bytes ulpdu) {
  Fault named = fault;
  named.reason =
      fmt::format("the peer's {}: {}", Header{.opcode = opcode}.info().name, fault.reason);
  terminate(named, ulpdu);
}

// A Send that serves as the RTR takes a message number, but none of the program's receives.
bool RdmapStream::is_send_rtr(const Segment& segment) const {
  return !has_received_ && terms_.role == mpa::Role::kResponder &&
         terms_.agreement.rtr == mpa::kSendRtr && segment.opcode == Opcode::kSend && segment.last &&
         segment.payload.empty();
}

// Earlier Sends and Writes have completed, so only a READ or an atomic can take the blame.
[[gnu::cold, gnu::noinline]] void RdmapStream::on_terminate(const Segment& segment) {
  counters_.add(Counter::kTerminatesReceived);
  ended_ = true;
  const Terminate message =
      parse_terminate(segment.payload).value_or(Terminate{Cause::kUnspecified});
  const std::string reason = fmt::format(
      "the peer sent a Terminate{}: {}",
      message.header ? fmt::format(" for our {}", message.header->info().name) : std::string(),
      describe(message.cause));
  requester_.complete_sent();
  if (requester_.awaits_response() && message.header &&
      message.header->info().queue == kRequestQueue) {
    return qp_->fail_send(
        is_protection_error(message.cause) ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR,
        reason);
  }
  qp_->fail(reason);
  qp_->raise(event_for(message.cause));
}

[[gnu::cold, gnu::noinline]] void RdmapStream::terminate(const Fault& fault, Bytes offending) {
  if (ended_ || is_terminating()) return;
  terminate_ = build_terminate(fault.cause, offending);
  if (!is_running()) return;
  const std::string reason =
      fmt::format("{}; sent a Terminate: {}", fault.reason, describe(fault.cause));
  if (fault.send_status) return qp_->fail_send(*fault.send_status, reason);
  qp_->fail(reason);
  if (fault.receive_status) return qp_->complete_receive({}, *fault.receive_status);
  qp_->raise(event_for(fault.cause));
}

// Sending.

bool RdmapStream::transmit(Time now) {
  if (holding_ && !is_terminating()) return false;
  complete_delivered();
  return !is_at_rest() && send_burst(now);
}

[[gnu::flatten, gnu::noinline]] bool RdmapStream::send_burst(Time now) {
  const uint64_t position = out_.position();
  const uint64_t packets = counters_[Counter::kPacketsSent];
  out_.begin_turn(now);
  while (is_running() && !out_.has_had_turn() && send_next()) {
  }
  if (has_fault()) send_terminate();
  out_.flush(now);
  if (qp_ == nullptr) return false;
  qp_->count(rdma::PortCounter::kPacketsSent, counters_[Counter::kPacketsSent] - packets);
  qp_->count(rdma::PortCounter::kBytesSent, out_.position() - position);
  if (!is_running()) return false;
  // A completion can be what a faulty WQE behind it has been waiting for.
  const uint64_t oldest = qp_->sends().head();
  requester_.complete_sent();
  return out_.has_had_turn() || (qp_->sends().head() != oldest && !qp_->sends().empty());
}

[[gnu::cold, gnu::noinline]] void RdmapStream::send_terminate() {
  if (const Check& fault = requester_.fault()) terminate(*fault);
  if (const Check& fault = responder_.fault()) terminate(*fault, responder_.denied_request());
  if (!is_terminating() || !out_.send({.opcode = Opcode::kTerminate}, terminate_)) return;
  counters_.add(Counter::kTerminatesSent);
  terminate_.clear();
  ended_ = true;
}

// The two halves take turns, a whole message at a time.
bool RdmapStream::send_next() {
  if (responder_.in_mid_message()) return responder_.send_next();
  const bool is_between_messages = !requester_.in_mid_message();
  if (is_between_messages) requesters_turn_ = !requesters_turn_;
  const bool may_reply = is_between_messages && responder_.has_replies();
  if (may_reply && !requesters_turn_ && responder_.send_next()) return true;
  return requester_.send_next() || (may_reply && requesters_turn_ && responder_.send_next());
}

}  // namespace softrnic::ddp
