// The responder of an RC or XRC QP: checks requests, carries them out, and acknowledges them.
#pragma once

#include <optional>

#include "rocev2/qp/outbox.hpp"
#include "rocev2/qp/placement.hpp"
#include "rocev2/rc/ack_hold.hpp"
#include "rocev2/rc/reorder_store.hpp"
#include "rocev2/rc/replies.hpp"
#include "rocev2/wire/run.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::roce {

class Responder {
 public:
  /// With a `pool`, the responder keeps packets that come behind a gap.
  Responder(rdma::QueuePair& qp, const Path& path, Counters& counters, ReorderPool* pool);

  void on_request(const Packet& request, Time now);
  /// Carries out those of the commonest requests that come in order, and returns their number.
  size_t on_run(const Run& run, Time now);
  /// Sends up to `burst` replies, and any ACK. Returns true if there is more to send at once.
  bool transmit(Outbox& out, uint32_t burst);
  bool has_work(Time now) const {
    return replies_.pending() ||
           (owed_ == Owed::kAck ? now >= hold_.until() : owed_ != Owed::kNothing);
  }
  /// Whether an ACK is the next thing to send.
  bool owes_ack() const { return owed_ == Owed::kAck && !replies_.pending(); }
  /// Returns when an ACK that is being held must leave.
  Time next_deadline() const { return owes_ack() ? hold_.until() : kNever; }

  /// Writes into the QP's record what someone else needs to answer in its place.
  void publish();
  /// All that another process needs to take the next request in this one's place.
  struct Sequence {
    uint32_t expected_psn;
    uint32_t msn;
    uint8_t awaits_resend;
    uint8_t latest_is_answered;
  };
  Sequence sequence() const;
  void continue_from(const Sequence& sequence);
  void stop_reordering() { out_of_order_.close(); }
  AckHold& hold() { return hold_; }
  Replies& replies() { return replies_; }

 private:
  using Check = Placement::Check;

  /// One Acknowledge packet covers everything before it, so only the latest is kept.
  enum class Owed : uint8_t { kNothing, kAck, kSequenceNak, kRnrNak, kErrorNak };

  template <Opcode kOpcode>
  [[gnu::flatten, gnu::noinline]] size_t carry_out_all(const Run& run, Time now);
  [[gnu::flatten, gnu::noinline]] size_t carry_out_writes(const Run& run, Time now);
  void advance_past_writes(uint32_t count, bool any_asks, Time now);
  void carry_out(const Packet& request, Time now);
  void catch_up(Time now);

  void repeat_reply(const Packet& request);
  void report_gap(const Packet& request);
  void report_not_ready(Time now);
  void refuse(const RequestFault& fault, Psn psn);

  Check check_operation(const Packet& request);

  Check execute(const Packet& request);
  /// These take copies, or the compiler could not keep a packet in registers.
  Check execute_read(Packet request);
  Check execute_atomic(Packet request);
  Check execute_flush(Packet request);
  void advance(const Packet& request, Time now);
  void deny_read(const Replies::Denied& denied, Outbox& out);
  Headers acknowledge(Psn psn, Syndrome syndrome) const;
  bool send_owed(Outbox& out);
  bool send_other_owed(Outbox& out);

  rdma::QueuePair& qp_;
  const Path& path_;
  Counters& counters_;
  Placement placement_;
  Replies replies_;
  AckHold hold_;
  ReorderStore out_of_order_;

  Psn expected_psn_;
  uint32_t msn_ = 0;
  /// The next ACK names this PSN.
  Psn ack_psn_ = expected_psn_.previous();
  /// The latest request to be carried out was a READ or an atomic.
  bool latest_is_answered_ = false;

  Owed owed_ = Owed::kNothing;
  /// A NAK has named `expected_psn_`; the packets behind it get no answer.
  bool awaiting_resend_ = false;
  /// The gap has begun to close, and a NAK has named the rest of it.
  bool has_repeated_nak_ = false;
  /// That NAK was an RNR NAK, after which a requester sends everything again.
  bool not_ready_ = false;
  bool has_reported_wait_ = false;
  Time not_ready_since_;
  /// This is the latest packet to come behind a gap, or the one that an error NAK names.
  Psn nak_psn_;
  NakCode error_code_{};
};

}  // namespace softrnic::roce
