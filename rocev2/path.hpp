// Where a QP's packets go, and how its messages divide into them.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>

#include "stack/net/datagram.hpp"
#include "stack/rdma/port.hpp"

namespace softrnic::roce {

struct Path {
  net::Flow flow;
  uint32_t remote_qp = 0;
  uint32_t mtu = 0;

  /// An empty message still takes one packet.
  uint32_t packets(uint32_t length) const { return length <= mtu ? 1 : (length - 1) / mtu + 1; }
  /// The payload of the packet that starts at `offset`.
  uint32_t piece(uint32_t length, uint64_t offset) const {
    return uint32_t(std::min<uint64_t>(mtu, length - offset));
  }
};

/// The largest path MTU whose packets fit, with IPv6 and the longest transport headers.
ibv_mtu path_mtu_for(uint32_t ethernet_mtu);

/// The IP side of `address`. Throws, naming the field, if RoCE cannot use it.
net::Flow resolve_address(const ibv_ah_attr& address, const rdma::Port& port);

/// Gives `flow` its UDP ports, and a flow label if it has none.
Path make_path(net::Flow flow, uint32_t local_qp, uint32_t remote_qp, uint32_t mtu,
               const net::LinkProperties& link);

}  // namespace softrnic::roce
