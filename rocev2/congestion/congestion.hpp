// A connected QP's part in congestion control: it answers ECN marks with CNPs, and obeys CNPs.
#pragma once

#include "rocev2/congestion/dcqcn.hpp"
#include "rocev2/qp/outbox.hpp"

namespace softrnic::roce {

/// A QP sends at most one CNP in this time.
inline constexpr Duration kCnpInterval = 50us;

class Congestion {
 public:
  Congestion(Path& path, Counters& counters, const rdma::QueuePair& qp)
      : path_(path), counters_(counters), qp_(qp) {}

  /// Starts on a new path. Without `ecn` the packets ask for no marks, and CNPs change nothing.
  void start(bool ecn);
  /// Stops when the QP has lost its path.
  void stop() { owes_cnp_ = paused_ = false; }

  void on_cnp(Time now);
  /// Notes a packet that the peer could have sent more slowly, which an ACK is not.
  void on_data(const net::Flow& flow, Time now) {
    if (flow.ecn() != net::Ecn::kCongested) return;
    qp_.count(rdma::PortCounter::kMarkedPackets);
    if (now >= next_cnp_) owes_cnp_ = true;
  }
  bool owes_cnp() const { return owes_cnp_; }

  /// Runs one turn of the QP. `send` is told how many packets of data may leave. Both return true
  /// if there is more to send at once.
  template <typename Send>
  bool transmit(Outbox& out, Send send) {
    if (owes_cnp_) send_cnp(out);
    const uint32_t burst = dcqcn_.is_limiting() ? dcqcn_.allowance(path_.mtu, kBurst, out.now())
                                                : burst_for(path_.mtu);
    paused_ = burst == 0;
    const uint64_t before = out.bytes();
    const bool more = send(burst);
    if (!paused_ && out.bytes() != before) dcqcn_.on_sent(out.bytes() - before, out.now());
    return (more && !paused_) || ((more || owes_cnp_) && out.blocked());
  }
  /// Returns how many packets the QP's requester may have in flight.
  uint64_t window() const { return dcqcn_.is_limiting() ? dcqcn_.window(path_.mtu) : UINT64_MAX; }
  Time next_deadline() const { return paused_ ? dcqcn_.next_send() : kNever; }

 private:
  void send_cnp(Outbox& out);

  Path& path_;
  Counters& counters_;
  const rdma::QueuePair& qp_;
  bool owes_cnp_ = false;
  bool paused_ = false;
  Time next_cnp_;
  Dcqcn dcqcn_;
};

}  // namespace softrnic::roce
