// One UD QP on the wire: a packet for each send, and a receive for each packet.
#pragma once

#include <deque>

#include "rocev2/engine.hpp"
#include "rocev2/grh.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::roce {

/// An RNIC takes datagrams no faster than the wire brings them, but we may take thousands in the
/// time that the program waits for a core. So while it is using its receives, those that find none
/// wait for it rather than being dropped.
class UdEndpoint final : public Engine::Endpoint {
 public:
  UdEndpoint(Engine& engine, rdma::QueuePair& qp) : Endpoint(engine), qp_(qp) {}
  ~UdEndpoint() override { drop_waiting(); }

  uint32_t opcodes() const override { return rdma::opcode_set(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM); }
  ibv_qp_attr plan_change(const ibv_qp_attr& change, int mask,
                          const rdma::Port& port) const override;
  void on_modified(ibv_qp_state previous, const rdma::Port& port) override;
  void on_send_posted() override { wake(); }

  void receive(const Packet& packet, const net::Datagram& datagram, Time now) override;
  bool transmit(Outbox& out) override;
  Time next_deadline() const override { return waiting_.empty() ? kNever : retry_; }

 private:
  struct Waiting {
    rdma::Arrival arrival;
    Grh grh;
    std::vector<uint8_t> payload;
  };

  void deliver(const rdma::Arrival& arrival, const Grh& grh, Bytes payload, Time now);
  void deliver_waiting(Time now);
  void drop_waiting();
  bool send_next(Outbox& out);

  rdma::QueuePair& qp_;
  uint32_t mtu_ = 0;
  Psn psn_;

  std::deque<Waiting> waiting_;
  /// When a program that has not taken another datagram stops counting as just being behind.
  Time patience_ = kAtOnce;
  Time retry_ = kNever;
};

}  // namespace softrnic::roce
