#include "rocev2/rc/rc_endpoint.hpp"

#include "stack/base/rarely.hpp"

namespace softrnic::roce {

uint32_t RcEndpoint::opcodes() const {
  if (!has_requester()) return 0;
  return rdma::kLocalOpcodes |
         rdma::opcode_set(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_SEND_WITH_INV,
                          IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
                          IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
                          IBV_WR_ATOMIC_WRITE, rdma::kFlushOpcode);
}

void RcEndpoint::on_modified(ibv_qp_state previous, const rdma::Port& port) {
  const ibv_qp_state state = qp().state();
  peer_flow().forget();
  if (state < IBV_QPS_RTR || state == IBV_QPS_ERR) {
    requester_.reset();
    forwarder_.reset();
    responder_.reset();
    congestion_.stop();
    qp().record().responder = {};
    return;
  }
  if (makes_path(previous, state)) {
    path_ = connected_path(qp(), port, context().link);
    congestion_.start(context().uses_ecn);
    path_.flow_id = context().new_flow_id();
    if (!responder_) {
      responder_.emplace(qp(), path_, context().counters,
                         context().recovers_fast ? &reorder_pool_ : nullptr);
    }
    responder_->replies().set_limit(qp().attributes().max_dest_rd_atomic);
  } else if (!requester_ && has_requester()) {
    requester_.emplace(qp(), path_, context(), peers_.peer_at(path_), [this] { wake(); });
  }
  if (requester_) requester_->on_modified();
  responder_->publish();
  apply_qp_state();
  wake();
}

[[gnu::flatten]] void RcEndpoint::receive(const Packet& packet, const net::Datagram& datagram,
                                          Time now) {
  Counters& counters = context().counters;
  if (!responder_ || qp().state() == IBV_QPS_ERR) return counters.drop(Drop::kWrongState);
  if (!path_.is_answered_by(datagram.flow)) return counters.drop(Drop::kWrongPeer);
  if (packet.opcode == Opcode::kCnp) return congestion_.on_cnp(now);
  if (service_of(packet.opcode) != path_.service) return counters.drop(Drop::kBadOpcode);
  if (as_rc(packet.opcode) != Opcode::kAck) congestion_.on_data(datagram.flow, now);
  if (path_.service == Service::kRc && qp().is_established()) peer_flow().learn(datagram.flow);

  if (!packet.info().is_response()) {
    if (path_.service == Service::kXrc) return on_xrc_request(packet, datagram.payload, now);
    ++context().requests;
    qp().on_request_arrived();
    responder_->on_request(packet, now);
  } else {
    on_response(packet, now);
  }
  after_arrival(now);
}

[[gnu::flatten]] size_t RcEndpoint::receive_expected(const Run& run, Time now) {
  size_t taken = 0;
  // The only requests that come in runs are SENDs and WRITEs.
  if (run.opcode() < Opcode::kReadResponseFirst) {
    taken = responder_->on_run(run, now);
    context().requests += taken;
  } else if (requester_) {
    taken = requester_->on_run(run, now);
  }
  if (taken != 0) after_arrival(now);
  return taken;
}

void RcEndpoint::after_arrival(Time now) {
  apply_qp_state();
  context().scheduler.track_ack(*this, owes_ack());
  // A QP that awaits its turn sets its timer then.
  if (Hook<Ready>::is_linked()) return;
  if (congestion_.owes_cnp() || (requester_ && !qp().sends().empty())) return wake();
  // An ACK alone needs no turn. Nothing else that has arrived can have started a timer.
  if (responder_->has_work(now)) return owes_ack() ? context().scheduler.release_acks() : wake();
  if (owes_ack()) context().scheduler.sleep(*this, responder_->next_deadline());
}

[[gnu::noinline]] void RcEndpoint::on_xrc_request(const Packet& request, Bytes whole, Time now) {
  if (has_requester()) return context().counters.drop(Drop::kBadOpcode);
  ++context().requests;
  qp().on_request_arrived();
  const bool is_elsewhere = qp().setup().xrc_domain->is_elsewhere(request.srq);
  if (is_elsewhere && !forwarder_) {
    forwarder_ = std::make_unique<XrcForwarder>(qp(), path_, *responder_, context().counters);
  }
  if (is_elsewhere || (forwarder_ && !forwarder_->is_idle())) {
    forwarder_->add(request, whole);
  } else {
    responder_->on_request(request, now);
  }
  apply_qp_state();
  context().scheduler.track_ack(*this, owes_ack());
  wake();
}

void RcEndpoint::on_forwarded(uint8_t member, Bytes outcome) {
  if (!forwarder_) return;
  forwarder_->on_outcome(member, outcome);
  apply_qp_state();
  wake();
}

[[gnu::noinline]] void RcEndpoint::on_response(const Packet& response, Time now) {
  if (!requester_) return context().counters.drop(Drop::kWrongState);
  requester_->on_response(response, now);
}

[[gnu::flatten]] bool RcEndpoint::transmit(Outbox& out) {
  if (!responder_) return false;
  if (forwarder_ && rarely([&] { return forwarder_->transmit(out); })) return true;
  const bool more =
      congestion_.transmit(out, [&](uint32_t burst) { return take_turn(out, burst); });
  context().scheduler.track_ack(*this, owes_ack());
  return more;
}

// The engine has sent any ACK that a request must not overtake. Requests go before the rest, since
// a short ACK can then be the last segment of the same GSO send. But on a link that pushes back
// they would leave no room for responses, so there the halves lead in turn.
bool RcEndpoint::take_turn(Outbox& out, uint32_t burst) {
  const size_t before = out.sent();
  bool more = responder_leads_ && responder_->transmit(out, burst);
  more = send_requests(out, burst) || more;
  if (!responder_leads_) more = responder_->transmit(out, burst) || more;
  if (out.sent() != before) responder_leads_ = out.blocked() && !responder_leads_;
  if (context().holds_acks) responder_->hold().on_turn(out.now());
  apply_qp_state();
  return more;
}

bool RcEndpoint::send_requests(Outbox& out, uint32_t burst) {
  if (!requester_ || requester_->is_at_rest() || qp().state() == IBV_QPS_ERR) return false;
  const size_t before = out.sent();
  const bool more = requester_->transmit(out, burst, congestion_.window());
  if (out.sent() != before && context().holds_acks)
    responder_->hold().on_own_request(out.now(), context().slowness);
  // A peer that owes us an ACK may be holding it just as we would hold ours.
  if (!requester_->idle()) responder_->hold().release();
  return more;
}

Time RcEndpoint::next_deadline() const {
  Time deadline = congestion_.next_deadline();
  if (responder_) deadline = std::min(deadline, responder_->next_deadline());
  if (requester_ && !requester_->is_at_rest())
    deadline = std::min(deadline, requester_->next_deadline());
  return deadline;
}

[[gnu::flatten]] void RcEndpoint::send_ack(Outbox& out) {
  if (!owes_ack()) return;
  responder_->hold().release();
  responder_->transmit(out, 0);
}

// Acts on a change of state, once neither half is in the middle of its work.
void RcEndpoint::apply_qp_state() {
  if (qp().state() == IBV_QPS_ERR) {
    rarely([this] {
      requester_.reset();
      qp().flush_if_failed();
    });
  } else if (qp().attributes().sq_draining != 0 && (!requester_ || requester_->idle())) {
    qp().finish_draining();
  }
}

}  // namespace softrnic::roce
