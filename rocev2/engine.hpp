// The RoCEv2 engine: hands packets to their QPs, and gives each QP that has work its turn.
#pragma once

#include "rocev2/cm/manager.hpp"
#include "rocev2/qp/scheduler.hpp"
#include "rocev2/rc/peer.hpp"
#include "rocev2/rc/reorder_store.hpp"
#include "rocev2/unreliable/groups.hpp"
#include "rocev2/wire/ip_id_predictor.hpp"

namespace softrnic::roce {

class Engine final : public rdma::Transport, public net::DatagramEngine, private Context {
 public:
  Engine(const net::LinkProperties& properties, Counters& shared_counters, RandomSource random,
         cm::Registry* registry = nullptr, net::GroupMember* groups = nullptr);

  std::unique_ptr<rdma::Endpoint> attach(rdma::QueuePair& qp) override;
  std::unique_ptr<rdma::Connector> open_connector(rdma::Service service) override {
    return cm_.open_connector(service);
  }
  net::Flow resolve(const ibv_ah_attr& address, const rdma::Port& port) const override;

  void receive(net::Datagram& datagram, Time now) override;
  size_t receive_with_followers(net::Datagram& datagram, const net::Burst& burst,
                                Time now) override;
  bool has_qp(uint32_t number) const override { return scheduler.find(number) != nullptr; }
  size_t transmit(net::DatagramSender& sender, Time now) override;
  Time next_deadline() const override;
  uint64_t requests_received() const override { return requests; }
  void release_held() override { scheduler.release_held(); }
  bool is_full() const override { return backlogs.pauses_link(); }

  /// The QPs get this number and those after it. Its top byte is the link's prefix.
  void number_qps_from(uint32_t first) { scheduler.number_from(first); }
  size_t qp_count() const { return scheduler.qp_count(); }
  bool is_short_of_numbers(size_t in_use) const { return scheduler.is_short_of_numbers(in_use); }
  void avoid_numbers(std::function<bool(uint32_t)> taken) {
    scheduler.is_taken_elsewhere = std::move(taken);
  }
  void add_block(uint16_t block) { scheduler.add_block(block); }
  const cm::Manager& cm() const { return cm_; }

  using Context::backlogs;
  using Context::holds_acks;
  using Context::recovers_fast;
  using Context::slowness;
  using Context::uses_ecn;

 private:
  void receive_unfamiliar(net::Datagram& datagram, Time now);
  void receive_unexpected(Endpoint& endpoint, const net::Datagram& datagram, Time now);
  void count_received(const net::Datagram& datagram, size_t times = 1);
  void discard(const net::Datagram& datagram, Drop reason);
  void receive_for_group(const Packet& packet, const net::Datagram& datagram, Time now);
  size_t run_round(net::DatagramSender& sender, Time now);
  void transmit_cm(Outbox& out);
  Time next_timer() const { return std::min(scheduler.next_timer(), cm_.next_deadline()); }

  cm::Manager cm_;
  Groups groups_;
  IpIdPredictor ip_ids_;
  PeerTable peers_;
  ReorderPool reorder_pool_;
  /// The ready QPs are next tried at this time, which is at once unless the link has pushed back.
  Time resume_ = kAtOnce;
  /// The QPs may take this many more turns while the CM waits.
  size_t turns_before_cm_ = SIZE_MAX;
};

}  // namespace softrnic::roce
