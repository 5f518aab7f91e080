#include "rocev2/engine.hpp"

#include "rocev2/rc/rc_endpoint.hpp"
#include "rocev2/unreliable/uc_endpoint.hpp"
#include "rocev2/unreliable/ud_endpoint.hpp"
#include "rocev2/wire/admit.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::roce {
namespace {

constexpr Duration kPushBackPause = 20us;

}  // namespace

Engine::Engine(const net::LinkProperties& properties, Counters& shared_counters,
               RandomSource random, cm::Registry* registry, net::GroupMember* groups)
    : Context{properties, shared_counters, {properties, random}},
      cm_(link, counters, std::move(random), registry),
      groups_(groups) {}

std::unique_ptr<rdma::Endpoint> Engine::attach(rdma::QueuePair& qp) {
  Context& context = *this;
  const ibv_qp_type type = qp.setup().type;
  if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV) {
    return std::make_unique<RcEndpoint>(context, qp, peers_, reorder_pool_);
  }
  if (type == IBV_QPT_UC) return std::make_unique<UcEndpoint>(context, qp);
  if (type == IBV_QPT_UD) return std::make_unique<UdEndpoint>(context, qp, groups_);
  decline(EOPNOTSUPP, "qp_type {} is not supported; use RC, UC, UD or XRC", unsigned(type));
}

net::Flow Engine::resolve(const ibv_ah_attr& address, const rdma::Port& port) const {
  net::Flow flow = resolve_address(address, port);
  flow.unreliable = true;
  return flow;
}

void Engine::receive(net::Datagram& datagram, Time now) {
  receive_with_followers(datagram, {}, now);
}

// Nearly every packet comes from where its QP's last one did, and is the one that the QP expects.
[[gnu::flatten]] size_t Engine::receive_with_followers(net::Datagram& datagram,
                                                       const net::Burst& burst, Time now) {
  static constexpr net::Burst kAlone;
  Endpoint* const endpoint = scheduler.find(net::destination_qp(datagram.payload));
  if (endpoint == nullptr || !endpoint->peer_flow().carries(datagram)) {
    receive_unfamiliar(datagram, now);
    return 0;
  }
  const IcrcPrefix& prefix = endpoint->peer_flow().prefix();
  const uint32_t error = prefix.error(datagram.payload, datagram.ip_id);
  if (!ip_ids_.verify(datagram, error, now)) {
    count_received(datagram);
    discard(datagram, Drop::kBadIcrc);
    return 0;
  }
  // Behind one wrong guess at an IPv4 ID, the next is likely to be wrong too.
  const size_t taken =
      endpoint->receive_expected({datagram, error == 0 ? burst : kAlone, prefix}, now);
  if (taken == 0) {
    receive_unexpected(*endpoint, datagram, now);
    return 0;
  }
  count_received(datagram, taken);
  endpoint->count_arrival(datagram, taken);
  if (taken > 1 && datagram.ip_id_is_guess && datagram.flow.source.is_v4())
    ip_ids_.on_guessed({datagram.ip_id_of_follower(taken - 1), datagram.ip_flags}, now);
  return taken - 1;
}

[[gnu::flatten, gnu::noinline]] void Engine::receive_unexpected(Endpoint& endpoint,
                                                                const net::Datagram& datagram,
                                                                Time now) {
  count_received(datagram);
  Packet packet;
  if (const auto drop = admit_headers(Opcode(datagram.payload.front()), datagram.payload, packet))
    return counters.drop(*drop);
  endpoint.count_arrival(datagram);
  endpoint.receive(packet, datagram, now);
}

[[gnu::flatten, gnu::noinline]] void Engine::receive_unfamiliar(net::Datagram& datagram, Time now) {
  count_received(datagram);
  Packet packet;
  if (const auto drop = admit(datagram, packet, ip_ids_, now)) return discard(datagram, *drop);
  if (datagram.flow.ecn() == net::Ecn::kCongested) counters.add(Counter::kMarkedPackets);
  if (datagram.flow.destination.is_multicast()) return receive_for_group(packet, datagram, now);
  if (packet.destination_qp == cm::kManagementQp) return cm_.receive(packet, datagram.flow, now);
  Endpoint* const endpoint = scheduler.find(packet.destination_qp);
  if (endpoint == nullptr) return counters.drop(Drop::kUnknownQp);
  endpoint->count_arrival(datagram);
  endpoint->receive(packet, datagram, now);
}

void Engine::count_received(const net::Datagram& datagram, size_t times) {
  counters.add(Counter::kPacketsReceived, times);
  counters.add(Counter::kBytesReceived, times * datagram.payload.size());
}

[[gnu::cold, gnu::noinline]] void Engine::discard(const net::Datagram& datagram, Drop reason) {
  counters.drop(reason);
  if (reason != Drop::kBadIcrc) return;
  if (const Endpoint* const named = scheduler.find(net::destination_qp(datagram.payload))) {
    named->qp().count(rdma::PortCounter::kBadCrcs);
  }
}

[[gnu::noinline]] void Engine::receive_for_group(const Packet& packet,
                                                 const net::Datagram& datagram, Time now) {
  const auto members = groups_.members({datagram.flow.destination, datagram.flow.interface});
  if (members.empty()) return counters.drop(Drop::kOtherAddress);
  if (packet.destination_qp != kMulticastQp) return counters.drop(Drop::kUnknownQp);
  (*members.begin())->count_arrival(datagram);
  for (Endpoint* const member : members) member->receive(packet, datagram, now);
}

size_t Engine::transmit(net::DatagramSender& sender, Time now) {
  const bool has_work = scheduler.has_work() || next_timer() <= now || backlogs.needs_review();
  return has_work ? run_round(sender, now) : 0;
}

size_t Engine::run_round(net::DatagramSender& sender, Time now) {
  Outbox out(sender, counters, now);
  scheduler.transmit(out, turns_before_cm_);
  if (cm_.next_deadline() <= now) transmit_cm(out);
  if (backlogs.needs_review()) backlogs.review(scheduler.qp_count() + cm_.communications(), now);
  resume_ = out.blocked() ? now + kPushBackPause : kAtOnce;
  return out.sent();
}

// The CM comes last, so that a DREQ does not overtake the ACKs that its QP owes. If the QPs have
// filled the link, the CM waits for only one more turn of each.
[[gnu::noinline]] void Engine::transmit_cm(Outbox& out) {
  const bool was_full = out.blocked();
  cm_.transmit(out);
  if (!was_full || !cm_.has_messages()) {
    turns_before_cm_ = SIZE_MAX;
  } else if (turns_before_cm_ > rdma::kMaxQps) {
    turns_before_cm_ = scheduler.ready_count();
  }
}

Time Engine::next_deadline() const {
  const Time cm = cm_.next_deadline();
  if (!scheduler.has_work() && cm != kAtOnce) return next_timer();
  // What is ready waits while the link pushes back.
  return std::min({resume_, scheduler.next_timer(), cm != kAtOnce ? cm : kNever});
}

}  // namespace softrnic::roce
