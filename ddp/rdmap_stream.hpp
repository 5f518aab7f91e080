// A connection in full operation: FPDUs to and from one QP, until either end terminates it.
#pragma once

#include <vector>

#include "ddp/options.hpp"
#include "ddp/requester.hpp"
#include "ddp/responder.hpp"
#include "ddp/stall_probe.hpp"

namespace softrnic::ddp {

/// The terms are what MPA start-up has settled.
struct Terms {
  mpa::Role role;
  mpa::Agreement agreement;
  mpa::Depths depths;
  /// This is set if the initiator cannot work under the Reply, and must send a Terminate.
  Check fault;
};

class RdmapStream {
 public:
  RdmapStream(rdma::QueuePair& qp, net::Stream& stream, Counters& counters, const Terms& terms,
              bool strict);

  /// The Reply has left or arrived, and no RTR is awaited. This starts the allowances' timers.
  void on_established(Time now);
  void run_timers(Time now);
  Time next_deadline() const;

  /// Takes FPDUs from `in` until it is empty, the stream has ended, or a Send has to wait.
  void receive(Reader& in, Time now);
  /// Whether these bytes are one FPDU, which `receive_checked` can take once its CRC is checked.
  bool expects(Bytes bytes) const {
    return is_running() && !is_waiting() && deframer_.is_plain_fpdu(bytes);
  }
  void receive_checked(Bytes wire, Time now);
  /// While a Send waits for a receive, `receive` must be called again soon.
  bool is_waiting() const { return !waiting_.empty(); }
  bool has_received() const { return has_received_; }
  bool in_mid_fpdu() const { return deframer_.pending() != 0; }

  /// Sends a bounded burst, and flushes it. Returns true if there is more to send at once.
  bool transmit(Time now);
  /// Completes what the link has delivered, before an answer or the end of the stream is seen.
  void complete_delivered() {
    if (is_running()) requester_.complete_sent();
  }
  /// Such a stream has no use for a turn.
  bool is_at_rest() const {
    return is_running() && !requester_.has_unsent() && !responder_.has_replies() && !has_fault();
  }
  bool in_mid_message() const { return requester_.in_mid_message() || responder_.in_mid_message(); }

  /// Fails the QP, unless it has failed. `offending` is the ULPDU that was at fault.
  void terminate(const Fault& fault, Bytes offending = {});
  /// The stream has ended once a Terminate has come or left. The QP has failed by then.
  bool has_ended() const { return ended_; }
  bool is_terminating() const { return !terminate_.empty(); }
  /// Lets go of a QP that is about to change or to go away. Only a Terminate is sent afterwards.
  void detach() { qp_ = nullptr; }

 private:
  /// Takes FPDUs from `next` for as long as that has any, and the stream can.
  template <typename Next>
  void take_fpdus(Next next, Time now);
  void on_ulpdu(Bytes ulpdu, Time now);
  void on_segment(const Segment& segment, Bytes ulpdu, Time now);
  bool waits_for_receive(Bytes ulpdu, Time now);
  void refuse(const Fault& fault, Opcode opcode, Bytes ulpdu);
  bool is_send_rtr(const Segment& segment) const;
  void on_terminate(const Segment& segment);
  bool is_running() const { return qp_ != nullptr && qp_->state() == IBV_QPS_RTS; }
  bool has_fault() const { return requester_.fault() || responder_.fault() || is_terminating(); }
  bool send_burst(Time now);
  bool send_next();
  void send_terminate();

  rdma::QueuePair* qp_;
  Counters& counters_;
  Terms terms_;
  bool strict_;
  mpa::Deframer deframer_;
  Outbox out_;
  Requester requester_;
  Responder responder_;

  bool has_received_ = false;
  /// This holds the ULPDU of a Send that has no receive yet.
  std::vector<uint8_t> waiting_;
  Time waiting_since_;
  Time retry_ = kNever;
  /// A responder sends no FPDU before it has had one, or before `hold_end_`.
  bool holding_ = terms_.role == mpa::Role::kResponder;
  Time hold_end_ = kNever;
  StallProbe stall_probe_;
  bool requesters_turn_ = true;
  /// This holds the payload of a Terminate that has yet to leave.
  std::vector<uint8_t> terminate_;
  bool ended_ = false;
};

}  // namespace softrnic::ddp
