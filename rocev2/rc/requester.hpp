// The requester of an RC or XRC QP: turns send WQEs into packets, and responses into completions.
#pragma once

#include "rocev2/rc/early_timer.hpp"
#include "rocev2/rc/peer.hpp"
#include "stack/base/ring.hpp"

namespace softrnic::roce {

/// Packets are numbered from 0 in 64 bits, and become PSNs only on the wire. A READ takes one
/// number for each packet of its response. The handling of loss is in requester_recovery.cpp.
class Requester {
 public:
  /// `wake` is called when the QP's turn at the peer's buffer has come.
  Requester(rdma::QueuePair& qp, const Path& path, const Context& context,
            std::shared_ptr<Peer> peer, std::function<void()> wake);

  /// The QP has new attributes. This must also come before the first `transmit`.
  void on_modified();
  void on_response(const Packet& response, Time now);
  /// Takes plain ACKs, and those middle packets of a READ's response that come in order. Returns
  /// their number.
  size_t on_run(const Run& run, Time now);
  /// Sends up to `burst` packets, and no new one while `most_in_flight` are unacknowledged. Returns
  /// true if there is more to send at once.
  bool transmit(Outbox& out, uint32_t burst, uint64_t most_in_flight);
  Time next_deadline() const {
    return std::min(std::min(timeout_, early_.deadline()), std::min(rnr_end_, window_.lease_end()));
  }
  /// Such a requester has no timer, and no use for a turn.
  bool is_at_rest() const { return sends_.empty() && !window_.is_in_line(); }
  /// Whether every WQE that was begun has completed.
  bool idle() const { return sends_.head() == started_; }

 private:
  /// Returns the number of the packet that a response is for, if that is in flight.
  std::optional<uint64_t> number_of(Psn psn) const;
  size_t take_acks(const Run& run, Time now);
  size_t take_read_responses(const Run& run, Time now);
  void on_plain_ack(uint64_t number, Time now);
  void on_ack(const Packet& response, uint64_t number, Time now);
  void on_rnr_nak(const Packet& nak, Time now);
  void on_error_nak(NakCode code);
  void on_fetched(const Packet& response, Time now);
  bool acknowledge_before(uint64_t number, Time now);
  void advance_to(uint64_t number, Time now);

  void learn_from_ack(uint64_t end);
  void on_only_resend_acknowledged();
  void on_gap(Time now);
  bool spend_retry(Time now);
  void note_peers_start(const Packet& response);
  std::string explain_time_out() const;
  void rewind(bool probe);
  void start_timers(Time now);
  void stop_timers();
  void run_timers(Time now);
  void resend_ends(Outbox& out);
  /// Returns false if the link pushes back.
  bool ask_for_ack(Outbox& out);

  void note_length(const rdma::SendWqe& wqe, uint32_t packets, Time now);
  bool has_work() const;
  bool start(rdma::SendWqe& wqe);
  void assign(rdma::SendWqe& wqe, uint32_t packets);
  bool asks_for_ack(const rdma::SendWqe& wqe, bool ends_message) const;
  /// A packet asks in mid-message too, so that the window opens again before it has closed.
  uint32_t most_unasked() const { return window_.size() / 2; }
  bool is_signalled(const rdma::SendWqe& wqe) const {
    return (wqe.flags & IBV_SEND_SIGNALED) != 0 || qp_.setup().signal_all;
  }
  bool shares_next_ack(const rdma::SendWqe& wqe, uint64_t position) const;
  uint32_t send_from(rdma::SendWqe& wqe, uint32_t most, Outbox& out);
  template <Opcode kOpcode>
  uint32_t send_whole(rdma::SendWqe& wqe, uint32_t most, Outbox& out);
  template <Opcode kOpcode>
  [[gnu::flatten, gnu::noinline]] uint32_t send_alike(rdma::SendWqe& model, uint32_t most,
                                                      Outbox& out);
  uint32_t send_any(rdma::SendWqe& wqe, bool ends_turn, Outbox& out);
  uint32_t send_data(const rdma::SendWqe& wqe, uint64_t number, bool asks, Outbox& out);
  uint32_t send_fetch(const rdma::SendWqe& wqe, Outbox& out);
  bool send_packet(Outbox& out, Headers& headers, const rdma::SendWqe& wqe, uint64_t offset,
                   uint32_t size);

  uint64_t end_of(const rdma::SendWqe& wqe) const {
    return wqe.position + path_.packets(wqe.length);
  }

  rdma::QueuePair& qp_;
  rdma::SendQueue& sends_;
  const Path& path_;
  const Context& context_;
  Counters& counters_;
  std::shared_ptr<Peer> peer_;
  SendWindow window_;
  uint32_t widening_;
  /// Recovery adapts to what the QPs have learnt of the peer only if this is set.
  bool recovers_fast_;
  Psn first_psn_;

  // These packet numbers keep the order acknowledged_ <= next_ <= sent_ <= assigned_.
  uint64_t acknowledged_ = 0;
  uint64_t next_ = 0;
  uint64_t sent_ = 0;
  uint64_t assigned_ = 0;

  // These are the positions of the WQE that holds next_, and of the first with no numbers yet.
  uint64_t cursor_;
  uint64_t started_;

  /// This lists where each READ or atomic request in flight ends.
  Ring<uint64_t> fetches_;
  uint32_t since_ack_request_ = 0;

  Time timeout_ = kNever;
  Time rnr_since_ = kNever;
  Time rnr_end_ = kNever;
  EarlyTimer early_;
  uint8_t retries_ = 0;
  uint8_t rnr_retries_ = 0;
  bool has_reported_wait_ = false;
  /// Before it has acknowledged anything, the peer has shown that it expects this PSN.
  std::optional<Psn> peers_start_;
  /// We have acted on the loss of `acknowledged_` already, so further signs of it are echoes.
  bool recovering_ = false;
  /// `next_` went back because the peer had seen a gap, and not on suspicion.
  bool went_back_for_gap_ = false;
  /// This is the number after that of the last packet to be resent on its own, or 0.
  uint64_t resent_alone_end_ = 0;
  /// These ask for the oldest or the newest packet in flight to be sent again.
  bool resend_oldest_ = false;
  bool resend_newest_ = false;
};

}  // namespace softrnic::roce
