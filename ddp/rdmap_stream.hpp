// A connection in full operation: FPDUs to and from one QP, until either end terminates it.
#pragma once

#include <vector>

#include "ddp/requester.hpp"
#include "ddp/responder.hpp"
#include "mpa/negotiation.hpp"

namespace softrnic::ddp {

class RdmapStream {
 public:
  struct Setup {
    mpa::Role role;
    mpa::Agreement agreement;
    /// How long a Send may wait for a receive to be posted.
    Duration patience;
  };

  RdmapStream(rdma::QueuePair& qp, net::Stream& stream, Counters& counters, const Setup& setup);

  /// Takes FPDUs from `in` until it is empty, the stream has ended, or a Send has to wait.
  void receive(Reader& in, Time now);
  /// While a Send waits for a receive, `receive` must be called again soon.
  bool is_waiting() const { return !waiting_.empty(); }
  bool has_received() const { return has_received_; }
  bool in_mid_fpdu() const { return deframer_.pending() != 0; }

  /// Sends a bounded burst, and flushes it. Returns true if it has more to send at once.
  bool transmit(Time now);
  bool in_mid_message() const { return requester_.in_mid_message() || responder_.in_mid_message(); }

  uint64_t bytes_sent() const { return out_.position(); }
  void nudge() { requester_.nudge(); }

  /// Fails the QP, unless it has failed. `offending` is the ULPDU that was at fault.
  void terminate(const Fault& fault, Bytes offending = {});
  /// Whether a Terminate has come, or has left. The QP has failed by then.
  bool has_ended() const { return ended_; }
  bool is_terminating() const { return !terminate_.empty(); }
  /// Lets go of a QP that is about to change or to go away. Only a Terminate is sent afterwards.
  void detach() { qp_ = nullptr; }

 private:
  void on_ulpdu(Bytes ulpdu, Time now);
  bool is_send_rtr(const Segment& segment) const;
  void on_terminate(const Segment& segment);
  bool is_running() const { return qp_ != nullptr && qp_->state() == IBV_QPS_RTS; }
  bool send_next();

  rdma::QueuePair* qp_;
  net::Stream& stream_;
  Counters& counters_;
  Setup setup_;
  mpa::Deframer deframer_;
  Outbox out_;
  Requester requester_;
  Responder responder_;

  bool has_received_ = false;
  /// The ULPDU of a Send that has no receive yet.
  std::vector<uint8_t> waiting_;
  Time waiting_since_;
  bool requesters_turn_ = true;
  /// The payload of a Terminate that has yet to leave.
  std::vector<uint8_t> terminate_;
  bool ended_ = false;
};

}  // namespace softrnic::ddp
