// The requester of an RC or XRC QP: turns send WQEs into packets, and responses into completions.
#pragma once

#include "rocev2/outbox.hpp"
#include "rocev2/send_window.hpp"
#include "stack/base/ring.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::roce {

/// Packets are numbered from 0 in 64 bits, and become PSNs only on the wire. A READ takes one
/// number for each packet of its response. Recovery is go-back-N.
class Requester {
 public:
  Requester(rdma::QueuePair& qp, const Path& path, SendWindow& window, Counters& counters);

  void on_response(const Packet& response, Time now);
  /// Sends up to `burst` packets. Returns true if it stopped with more to send at once.
  bool transmit(Outbox& out, uint32_t burst);
  Time next_deadline() const { return std::min({timeout_, rnr_end_, window_.lease_end()}); }
  /// Whether every WQE that was begun has completed.
  bool idle() const { return sends_.head() == started_; }

 private:
  void on_ack(const Packet& response, uint64_t number, Time now);
  void on_rnr_nak(uint8_t timer, Time now);
  void on_error_nak(NakCode code);
  void on_fetched(const Packet& response, Time now);
  bool acknowledge_before(uint64_t number, Time now);
  void advance_to(uint64_t number, Time now);
  void on_gap(Time now);
  void retry(bool timed_out, Time now);
  void rewind(bool probe);
  void run_timers(Time now);

  bool has_work() const;
  bool execute_local();
  bool start(rdma::SendWqe& wqe);
  uint32_t send_data(const rdma::SendWqe& wqe, bool last_of_turn, Outbox& out);
  uint32_t send_fetch(const rdma::SendWqe& wqe, Outbox& out);
  void fail_locally(rdma::AccessFault fault);

  uint64_t end_of(const rdma::SendWqe& wqe) const {
    return wqe.position + path_.packets(wqe.length);
  }

  rdma::QueuePair& qp_;
  rdma::SendQueue& sends_;
  const Path& path_;
  SendWindow& window_;
  Counters& counters_;
  Psn first_psn_;

  // Packet numbers: acknowledged_ <= next_ <= sent_ <= assigned_.
  uint64_t acknowledged_ = 0;
  uint64_t next_ = 0;
  uint64_t sent_ = 0;
  uint64_t assigned_ = 0;

  // Send queue positions: the WQE that holds next_, and the first that has no numbers yet.
  uint64_t cursor_;
  uint64_t started_;

  /// Where each READ or atomic request in flight ends.
  Ring<uint64_t> fetches_;
  uint32_t since_ack_request_ = 0;

  Time timeout_ = kNever;
  Time rnr_end_ = kNever;
  uint8_t retries_ = 0;
  uint8_t rnr_retries_ = 0;
  /// We have gone back to `acknowledged_` already, so further signs of that loss are echoes.
  bool recovering_ = false;
};

}  // namespace softrnic::roce
