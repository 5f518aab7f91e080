#include "rocev2/congestion/congestion.hpp"

namespace softrnic::roce {
namespace {

/// A CNP has DSCP 48, as from a ConnectX, so that it does not wait in the congested queue.
constexpr uint8_t kCnpTrafficClass = 48 << 2 | uint8_t(net::Ecn::kCapable);

}  // namespace

void Congestion::start(bool ecn) {
  path_.flow.set_ecn(ecn ? net::Ecn::kCapable : net::Ecn::kNotCapable);
  dcqcn_ = {};
  stop();
}

[[gnu::noinline]] void Congestion::on_cnp(Time now) {
  counters_.add(Counter::kCnpsReceived);
  qp_.count(rdma::PortCounter::kCnpsReceived);
  if (path_.flow.ecn() != net::Ecn::kNotCapable) dcqcn_.on_cnp(now);
}

[[gnu::noinline]] void Congestion::send_cnp(Outbox& out) {
  Path path = path_;
  path.flow.traffic_class = kCnpTrafficClass;
  path.flow_id = net::FlowId::kNone;
  Headers headers{.opcode = Opcode::kCnp, .migrated = false, .congestion = kBecn};
  const auto zeros = [](MutableBytes reserved) {
    Writer(reserved).zeros(reserved.size());
    return true;
  };
  if (!out.send(path, headers, kCnpReservedSize, zeros)) return;
  counters_.add(Counter::kCnpsSent);
  qp_.count(rdma::PortCounter::kCnpsSent);
  owes_cnp_ = false;
  next_cnp_ = out.now() + kCnpInterval;
}

}  // namespace softrnic::roce
