#include "rocev2/unreliable/uc_endpoint.hpp"

#include <fmt/format.h>

#include <utility>

#include "stack/base/log.hpp"

namespace softrnic::roce {

uint32_t UcEndpoint::opcodes() const {
  return rdma::kLocalOpcodes | rdma::opcode_set(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
                                                IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM);
}

void UcEndpoint::on_modified(ibv_qp_state previous, const rdma::Port& port) {
  if (makes_path(previous, qp().state())) {
    path_ = connected_path(qp(), port, context().link);
    path_.flow.unreliable = true;
    path_.flow_id = context().new_flow_id();
    congestion_.start(context().uses_ecn);
  }
  if (previous == IBV_QPS_INIT) {
    expected_psn_ = Psn(qp().attributes().rq_psn);
    placement_.abandon();
  }
  if (!qp().can_receive()) congestion_.stop();
  UnreliableEndpoint::on_modified(previous, port);
}

void UcEndpoint::receive(const Packet& packet, const net::Datagram& datagram, Time now) {
  Counters& counters = context().counters;
  if (!qp().can_receive()) return counters.drop(Drop::kWrongState);
  if (!path_.is_answered_by(datagram.flow)) return counters.drop(Drop::kWrongPeer);
  if (packet.opcode == Opcode::kCnp) return congestion_.on_cnp(now);
  if (service_of(packet.opcode) != Service::kUc) return counters.drop(Drop::kBadOpcode);
  ++context().requests;
  qp().on_request_arrived();
  congestion_.on_data(datagram.flow, now);
  if (congestion_.owes_cnp()) wake();
  take(packet, datagram, now);
}

bool UcEndpoint::transmit(Outbox& out) {
  return congestion_.transmit(out, [&](uint32_t burst) { return take_turn(out, burst); });
}

Time UcEndpoint::next_deadline() const {
  return std::min(UnreliableEndpoint::next_deadline(), congestion_.next_deadline());
}

// A message may begin at any PSN. One that has lost a packet is dropped up to the next beginning.
void UcEndpoint::deliver(const Packet& packet, const net::Datagram& /*datagram*/) {
  const bool in_sequence = std::exchange(expected_psn_, packet.psn + 1) == packet.psn;
  if (packet.info().has(kFirst)) {
    placement_.abandon();
  } else if (!in_sequence || !placement_.in_mid_message()) {
    return drop_message(Drop::kOutOfSequence);
  }
  Placement::Check fault = placement_.check(packet);
  if (!fault && takes_a_receive(packet.info()) && !qp().claim_receive()) {
    placement_.abandon();
    return drop_for_want_of_receive();
  }
  if (!fault) fault = placement_.place(packet);
  if (!fault) return placement_.advance(packet);

  const std::string reason =
      fmt::format("the peer's request at PSN {:#x}: {}", packet.psn.value(), fault->reason);
  drop_message(Drop::kRefused);
  if (!fault->receive_status) return log(LogLevel::kWarn, "QP {:#x} drops {}", number(), reason);
  qp().fail(reason);
  qp().complete_receive({}, *fault->receive_status);
}

void UcEndpoint::drop_message(Drop reason) {
  placement_.abandon();
  context().counters.drop(reason);
}

bool UcEndpoint::send_next(Outbox& out) {
  const rdma::SendWqe& wqe = qp().sends().front();
  const uint64_t oldest = qp().sends().head();
  if (wqe.is_local()) return qp().execute_local(oldest);
  if (!in_mid_message() && !qp().check_send_access(oldest, qp().check_sg_list(wqe))) return false;
  return send_packet(out, path_);
}

}  // namespace softrnic::roce
