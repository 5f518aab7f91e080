// One RC QP on the wire: a requester and a responder that follow the QP's state. An XRC QP is one
// of those two halves.
#pragma once

#include <optional>

#include "rocev2/congestion/congestion.hpp"
#include "rocev2/rc/requester.hpp"
#include "rocev2/rc/xrc_forwarder.hpp"

namespace softrnic::roce {

class RcEndpoint final : public Endpoint {
 public:
  RcEndpoint(Context& context, rdma::QueuePair& qp, PeerTable& peers, ReorderPool& pool)
      : Endpoint(context, qp), peers_(peers), reorder_pool_(pool) {}

  uint32_t opcodes() const override;
  void on_modified(ibv_qp_state previous, const rdma::Port& port) override;
  void on_forwarded(uint8_t member, Bytes outcome) override;

  void receive(const Packet& packet, const net::Datagram& datagram, Time now) override;
  size_t receive_expected(const Run& run, Time now) override;
  bool transmit(Outbox& out) override;
  Time next_deadline() const override;
  void send_ack(Outbox& out) override;

 private:
  bool has_requester() const { return qp().setup().type != IBV_QPT_XRC_RECV; }
  bool owes_ack() const { return responder_ && responder_->owes_ack(); }
  void on_xrc_request(const Packet& request, Bytes whole, Time now);
  void on_response(const Packet& response, Time now);
  void after_arrival(Time now);
  bool take_turn(Outbox& out, uint32_t burst);
  bool send_requests(Outbox& out, uint32_t burst);
  void apply_qp_state();

  PeerTable& peers_;
  ReorderPool& reorder_pool_;
  Path path_;
  Congestion congestion_{path_, context().counters, qp()};
  /// The responder exists from RTR on, and outlives a failure to send the NAK.
  std::optional<Responder> responder_;
  /// This exists once a request has named an SRQ of another process.
  std::unique_ptr<XrcForwarder> forwarder_;
  /// The requester exists from RTS on.
  std::optional<Requester> requester_;
  bool responder_leads_ = false;
};

}  // namespace softrnic::roce
