// The half of Requester that deals with loss.
//
// The requester starts out as hardware does: a gap makes it go back and send everything again, and
// silence lasts until the ACK time-out. It departs from that only on evidence, since RoCE
// negotiates nothing. A peer that has been seen to keep packets behind a gap gets only the missing
// one again. On a path that has lost packets lately, silence is probed after a round trip.

#include <fmt/format.h>

#include "rocev2/rc/requester.hpp"
#include "rocev2/wire/timing.hpp"

namespace softrnic::roce {

// Only a peer that keeps packets can acknowledge more than we have sent since going back.
void Requester::learn_from_ack(uint64_t end) {
  if (recovers_fast_ && went_back_for_gap_ && next_ > acknowledged_ && end > next_) {
    peer_->keeps_out_of_order = true;
  }
}

// The peer saw the gap by a later packet, yet acknowledges none: it has not kept them after all.
[[gnu::noinline]] void Requester::on_only_resend_acknowledged() {
  if (acknowledged_ == sent_ || qp_.state() == IBV_QPS_ERR) return;
  peer_->keeps_out_of_order = false;
  rewind(false);
  // Nothing says that the next packet is lost for good, so a NAK for it is no echo.
  recovering_ = false;
}

// A run of lost packets would take a round trip each, so the second makes the QP go back.
[[gnu::noinline]] void Requester::on_gap(Time now) {
  if (recovering_ || !spend_retry(now)) return;
  const bool in_run = resent_alone_end_ != 0 && acknowledged_ == resent_alone_end_;
  if (!recovers_fast_ || !peer_->keeps_out_of_order || in_run || !fetches_.empty() ||
      next_ == acknowledged_) {
    rewind(false);
    went_back_for_gap_ = true;
    return;
  }
  recovering_ = resend_oldest_ = true;
  resent_alone_end_ = acknowledged_ + 1;
  window_.on_single_loss();
}

// A peer that is ahead takes our packets for copies, and one that is behind sees a gap.
[[gnu::cold, gnu::noinline]] void Requester::note_peers_start(const Packet& response) {
  if (as_rc(response.opcode) != Opcode::kAck) return;
  if (response.syndrome.kind() == Syndrome::Kind::kAck) peers_start_ = response.psn + 1;
  if (response.syndrome == Syndrome::nak(NakCode::kSequence)) peers_start_ = response.psn;
}

[[gnu::cold, gnu::noinline]] std::string Requester::explain_time_out() const {
  const std::string peer =
      fmt::format("QP {:#x} at {}", path_.remote_qp, path_.flow.destination.to_string());
  if (acknowledged_ == 0 && peers_start_ && *peers_start_ != first_psn_) {
    return fmt::format("{} answers, but expects PSN {:#x}; its rq_psn must be our sq_psn, {:#x}",
                       peer, peers_start_->value(), first_psn_.value());
  }
  const std::string advice =
      fmt::format("check that it is in RTR with rq_psn {:#x}", first_psn_.value());
  return fmt::format("no answer from {} after {} retries; {}", peer, qp_.attributes().retry_cnt,
                     context_.link.advise_on_silence(path_.flow, advice));
}

// Returns false if no retry is left, and the QP has failed.
bool Requester::spend_retry(Time now) {
  if (retries_++ >= qp_.attributes().retry_cnt) {
    qp_.fail_send(IBV_WC_RETRY_EXC_ERR, explain_time_out());
    return false;
  }
  peer_->on_loss(now);
  if (recovers_fast_) peer_->lossy_until = now + Peer::kLossMemory;
  start_timers(now);
  return true;
}

void Requester::rewind(bool probe) {
  next_ = acknowledged_;
  cursor_ = sends_.head();
  fetches_.clear();
  recovering_ = true;
  went_back_for_gap_ = resend_oldest_ = resend_newest_ = false;
  resent_alone_end_ = 0;
  early_.on_resent();
  window_.on_loss(probe);
}

void Requester::start_timers(Time now) {
  timeout_ = ack_deadline(qp_.attributes().timeout, now);
  const bool lossy = recovers_fast_ && now < peer_->lossy_until && timeout_ != kNever;
  lossy ? early_.start(now) : early_.stop();
}

void Requester::stop_timers() {
  timeout_ = kNever;
  early_.stop();
}

// Only the QP's own time-out spends a retry, so a dead peer is given up no sooner than on hardware.
[[gnu::noinline]] void Requester::run_timers(Time now) {
  if (now >= window_.lease_end()) window_.release_all();
  if (now >= rnr_end_) rnr_end_ = kNever;
  if (now >= timeout_) {
    counters_.add(Counter::kTimeouts);
    qp_.count(rdma::PortCounter::kTimeouts);
    if (spend_retry(now)) rewind(true);
    early_.stop();
  } else if (now >= early_.deadline()) {
    counters_.add(Counter::kEarlyTimeouts);
    qp_.count(rdma::PortCounter::kEarlyTimeouts);
    early_.back_off(now);
    if (!fetches_.empty()) return rewind(true);
    resend_oldest_ = next_ > acknowledged_;
    resend_newest_ = next_ > acknowledged_ + 1;
  }
}

// The QP must wait for an ACK that its last packet did not ask for, as when a faulty WQE stalls or
// the window has shrunk.
[[gnu::cold, gnu::noinline]] bool Requester::ask_for_ack(Outbox& out) {
  if (next_ == acknowledged_ || qp_.state() == IBV_QPS_ERR) {
    since_ack_request_ = 0;
    return true;
  }
  resend_newest_ = true;
  resend_ends(out);
  return !out.blocked();
}

// The oldest packet fills a gap or draws an ACK. The newest draws a NAK if more is missing.
[[gnu::noinline]] void Requester::resend_ends(Outbox& out) {
  const auto resend = [&](bool& due, uint64_t position, uint64_t number) {
    if (!due || qp_.state() == IBV_QPS_ERR) return;
    if (send_data(sends_[position], number, true, out) != 0) {
      counters_.add(Counter::kRetransmittedPackets);
      early_.on_resent();
    }
    due = out.blocked();
  };
  resend(resend_oldest_, sends_.head(), acknowledged_);
  const bool in_mid_message = cursor_ != started_ && sends_[cursor_].position < next_;
  resend(resend_newest_, in_mid_message ? cursor_ : cursor_ - 1, next_ - 1);
}

}  // namespace softrnic::roce
