// The responder of an RC QP: checks requests, carries them out, and acknowledges them.
#pragma once

#include <optional>
#include <string>

#include "rocev2/ack_hold.hpp"
#include "rocev2/outbox.hpp"
#include "rocev2/replies.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::roce {

class Responder {
 public:
  Responder(rdma::QueuePair& qp, const Path& path, Counters& counters);

  void on_request(const Packet& request, Time now);
  /// Returns true if it stopped with more to send at once.
  bool transmit(Outbox& out);
  /// When an ACK that is being held must leave.
  Time next_deadline() const { return owed_ == Owed::kAck ? hold_.until() : kNever; }

  AckHold& hold() { return hold_; }
  Replies& replies() { return replies_; }

 private:
  /// A request that ends the connection. The reason is built only then.
  struct Fault {
    NakCode code;
    std::string reason;
    /// If set, the receive in use reports the fault, and no async event does.
    std::optional<ibv_wc_status> receive_status;
  };
  using Check = std::optional<Fault>;

  /// One Acknowledge packet covers everything before it, so only the latest is kept.
  enum class Owed : uint8_t { kNothing, kAck, kSequenceNak, kRnrNak, kErrorNak };

  void repeat_reply(const Packet& request);
  void report_gap(Psn psn);
  void report_not_ready();
  void refuse(const Fault& fault, Psn psn);

  Check check_opcode_order(const Packet& request) const;
  Check check_operation(const Packet& request) const;
  Check check_length(const Packet& request) const;

  Check execute(const Packet& request);
  Check execute_send(const Packet& request);
  Check execute_write(const Packet& request);
  Check execute_read(const Packet& request);
  Check execute_atomic(const Packet& request);
  void advance(const Packet& request, Time now);
  bool send_owed(Outbox& out);

  rdma::QueuePair& qp_;
  const Path& path_;
  Counters& counters_;
  Replies replies_;
  AckHold hold_;

  Psn expected_psn_;
  uint32_t msn_ = 0;

  /// The SEND or WRITE that has begun and not ended.
  std::optional<Operation> message_;
  uint32_t received_ = 0;
  RemoteRange target_;

  Owed owed_ = Owed::kNothing;
  /// A NAK has named `expected_psn_`; the packets behind it are dropped in silence.
  bool awaiting_resend_ = false;
  /// The latest packet dropped for a gap, or the one that an error NAK names.
  Psn nak_psn_;
  NakCode error_code_{};
};

}  // namespace softrnic::roce
