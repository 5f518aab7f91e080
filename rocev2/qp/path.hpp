// Where a QP's packets go, and how its messages divide into them.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>

#include "rocev2/wire/icrc.hpp"
#include "rocev2/wire/opcode.hpp"
#include "stack/net/datagram.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::roce {

struct Path {
  net::Flow flow;
  uint32_t remote_qp = 0;
  uint32_t mtu = 0;
  Service service = Service::kRc;
  /// This follows from the flow's addresses and ports.
  IcrcPrefix icrc;
  net::FlowId flow_id = net::FlowId::kNone;

  bool is_answered_by(const net::Flow& other) const {
    return other.source == flow.destination && other.destination == flow.source;
  }
  /// An empty message still takes one packet.
  uint32_t packets(uint32_t length) const { return length <= mtu ? 1 : (length - 1) / mtu + 1; }
  /// Returns the payload size of the packet that starts at `offset`.
  uint32_t piece(uint32_t length, uint64_t offset) const {
    return uint32_t(std::min<uint64_t>(mtu, length - offset));
  }
};

/// Returns the largest path MTU whose packets fit, with IPv6 and the longest transport headers.
ibv_mtu path_mtu_for(uint32_t ethernet_mtu);

/// Returns the IP side of `address`. Throws, naming the field, if RoCE cannot use it.
net::Flow resolve_address(const ibv_ah_attr& address, const rdma::Port& port);

/// Gives `flow` its UDP ports, and a flow label if it has none.
Path make_path(net::Flow flow, uint32_t local_qp, uint32_t remote_qp, uint32_t mtu,
               const net::LinkProperties& link);

// The rest is for the connected QP types: RC, XRC and UC.

/// Whether the change of state gives a QP its peer.
constexpr bool makes_path(ibv_qp_state from, ibv_qp_state to) {
  return to == IBV_QPS_RTR || (to == IBV_QPS_SQD && from == IBV_QPS_SQD);
}
Path connected_path(const rdma::QueuePair& qp, const rdma::Port& port,
                    const net::LinkProperties& link);

}  // namespace softrnic::roce
