// Turns send WQEs into RDMAP messages, and the responses to READs and atomics into completions.
#pragma once

#include "ddp/fault.hpp"
#include "ddp/outbox.hpp"
#include "mpa/startup.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::ddp {

/// iWARP acknowledges nothing, so a Send or a Write is complete when it has left the stream's
/// backlog: when the kernel's TCP has it, or when ours has had its ACK.
class Requester {
 public:
  /// The requester first sends the ready-to-receive message `rtr`, if there is one.
  Requester(rdma::QueuePair& qp, Outbox& out, mpa::Rtr rtr)
      : qp_(qp), sends_(qp.sends()), out_(out), rtr_(rtr), cursor_(sends_.head()) {}

  /// Sends one segment, or a run of full ones. Returns false if there is none that may leave now.
  bool send_next();
  bool in_mid_message() const { return sent_ != 0 || owes_immediate_; }
  /// The fault is set when the oldest WQE's memory cannot be accessed.
  const Check& fault() const { return fault_; }
  /// Sends an empty Write next, unless a message has begun.
  void send_empty_write() {
    if (!in_mid_message() && rtr_ == mpa::kNoRtr) rtr_ = mpa::kWriteRtr;
  }
  /// Completes the Sends and Writes that the link has passed on.
  void complete_sent() {
    if (sends_.head() != cursor_) complete_delivered();
  }
  bool has_unsent() const { return rtr_ != mpa::kNoRtr || cursor_ != sends_.tail(); }

  Check on_response(const Segment& segment);
  /// Whether the oldest WQE waits for a response.
  bool awaits_response() const { return sends_.head() != cursor_ && sends_.front().fetches(); }

 private:
  void complete_delivered();
  bool send_rtr();
  bool may_start(const rdma::SendWqe& wqe);
  bool send_data(const rdma::SendWqe& wqe);
  bool send_immediate(const rdma::SendWqe& wqe);
  bool send_fetch(const rdma::SendWqe& wqe);
  void finish_wqe();
  bool check_local_access(rdma::AccessFault fault);

  Check on_read_response(const Segment& segment);
  Check on_atomic_response(const Segment& segment);
  Check place(Bytes data, bool last);

  rdma::QueuePair& qp_;
  rdma::SendQueue& sends_;
  Outbox& out_;
  mpa::Rtr rtr_;
  bool awaits_rtr_response_ = false;
  Check fault_;

  /// These say which WQE is sent next, and how far it has got.
  uint64_t cursor_;
  uint32_t sent_ = 0;
  bool owes_immediate_ = false;

  /// These count the READs and atomics in flight, and the bytes that the oldest has had.
  uint32_t fetches_ = 0;
  uint32_t fetched_ = 0;
};

}  // namespace softrnic::ddp
