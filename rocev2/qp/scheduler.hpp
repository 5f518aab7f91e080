// A QP as the engine sees it, and the scheduler that numbers the QPs and gives them their turns.
#pragma once

#include <vector>

#include "rocev2/qp/backlogs.hpp"
#include "rocev2/qp/outbox.hpp"
#include "rocev2/qp/peer_flow.hpp"
#include "rocev2/wire/run.hpp"
#include "stack/base/turns.hpp"

namespace softrnic::roce {

struct Context;
struct Ready;
struct Owing;

/// This is the base of every QP type. An idle QP is in no list and is never visited.
class Endpoint : public rdma::Endpoint, public Timer, public Hook<Ready>, public Hook<Owing> {
 public:
  Endpoint(Context& context, rdma::QueuePair& qp);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() override;

  uint32_t number() const final { return number_; }
  ibv_qp_attr plan_change(const ibv_qp_attr& change, int mask, const rdma::Port& port) const final;
  void on_send_posted() final;

  virtual void receive(const Packet& packet, const net::Datagram& datagram, Time now) = 0;
  /// A run has come on the `peer_flow`. Returns how many of its packets the QP has taken. The
  /// first of the others is given to `receive`.
  virtual size_t receive_expected(const Run& /*run*/, Time /*now*/) { return 0; }
  /// Returns true if the QP has more to send at once.
  virtual bool transmit(Outbox& out) = 0;
  virtual Time next_deadline() const = 0;
  /// Sends the ACK that is owed, if there is one, even if it is being held.
  virtual void send_ack(Outbox& /*out*/) {}

  rdma::QueuePair& qp() const { return qp_; }
  PeerFlow& peer_flow() { return peer_flow_; }
  void count_arrival(const net::Datagram& datagram, size_t times = 1) const {
    qp_.count(rdma::PortCounter::kPacketsReceived, times);
    qp_.count(rdma::PortCounter::kBytesReceived, times * datagram.payload.size());
  }

 protected:
  Context& context() const { return context_; }
  /// Asks for a call to `transmit`.
  void wake();

 private:
  Context& context_;
  rdma::QueuePair& qp_;
  uint32_t number_;
  PeerFlow peer_flow_;
};

class Scheduler {
 public:
  Scheduler(const net::LinkProperties& link, RandomSource random);

  /// Gives the QP a number, which is random unless `number_from` has been called.
  uint32_t add(Endpoint& endpoint);
  void remove(const Endpoint& endpoint);
  void number_from(uint32_t first) { random_ = count_from(first, 1); }
  /// The link now has this block of numbers too.
  void add_block(uint16_t block) { blocks_.push_back(block); }
  /// A free number is quickly found while a quarter of them are free.
  bool is_short_of_numbers(size_t in_use) const {
    return in_use >= blocks_.size() * net::kQpnsInBlock / 4 * 3;
  }
  /// The shards on one frame port draw on the same numbers.
  std::function<bool(uint32_t number)> is_taken_elsewhere = [](uint32_t /*number*/) {
    return false;
  };
  Endpoint* find(uint32_t number) const {
    const auto& block = by_number_[net::block_of(number)];
    return block ? (*block)[number % net::kQpnsInBlock] : nullptr;
  }

  void wake(Endpoint& endpoint) { turns_.wake(endpoint); }
  /// The QP has nothing to send before the `deadline`.
  void sleep(Endpoint& endpoint, Time deadline) { turns_.wake_by(endpoint, deadline); }
  /// An ACK does not count as owed while it must wait behind READ responses.
  void track_ack(Endpoint& endpoint, bool is_owed) {
    if (is_owed == endpoint.Hook<Owing>::is_linked()) return;
    is_owed ? owing_.push_back(endpoint) : endpoint.Hook<Owing>::unlink();
  }
  void release_acks() {
    if (!owing_.empty()) acks_lead_ = true;
  }
  /// Also drops the timer of an ACK that has left already, which would cut a sleep short.
  void release_held() {
    release_acks();
    turns_.refresh_earliest_timer();
  }

  /// Gives each ready QP one turn, and counts the turns off `turns_left` until that is 0.
  void transmit(Outbox& out, size_t& turns_left);
  bool has_work() const { return turns_.has_ready() || acks_lead_; }
  size_t qp_count() const { return count_; }
  size_t ready_count() const { return turns_.ready_count(); }
  Time next_timer() const { return turns_.next_timer(); }

 private:
  void transmit_acks(Outbox& out);

  using Block = std::array<Endpoint*, net::kQpnsInBlock>;

  std::vector<uint16_t> blocks_;
  RandomSource random_;
  std::vector<std::unique_ptr<Block>> by_number_{net::kQpnBlocks};
  size_t count_ = 0;
  Turns<Endpoint, Ready> turns_;
  List<Endpoint, Owing> owing_;
  /// While this is set, nothing else leaves until every QP in `owing_` has sent its ACK.
  bool acks_lead_ = false;
};

/// All the QPs of an engine share one context.
struct Context {
  net::LinkProperties link;
  Counters& counters;
  Scheduler scheduler;
  Backlogs backlogs{};
  /// This many packets of requests have reached connected QPs.
  uint64_t requests = 0;
  /// Whether connected QPs send ECN-capable packets, and obey CNPs.
  bool uses_ecn = true;
  /// Without this, a loss is repaired only as plain hardware does it: by going back, or by
  /// time-out.
  bool recovers_fast = true;
  /// An ACK may wait for the program's reply only if it is sent even when the process dies.
  bool holds_acks = true;
  /// A program on this machine takes so many times as long to reply as on a real processor.
  int slowness = 1;
  uint64_t flow_ids = 0;

  net::FlowId new_flow_id() { return net::FlowId(++flow_ids); }
};

inline void Endpoint::wake() { context_.scheduler.wake(*this); }

}  // namespace softrnic::roce
