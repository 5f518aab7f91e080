// The IP and UDP headers under which a connected QP's peer sends.
#pragma once

#include "rocev2/wire/icrc.hpp"

namespace softrnic::roce {

/// A datagram that has them again needs no check of its addresses, and its ICRC has a known start.
class PeerFlow {
 public:
  /// A datagram of this flow has passed every check.
  void learn(const net::Flow& flow) {
    if (has_ends_of(flow)) return;
    source_ = flow.source;
    destination_ = flow.destination;
    source_port_ = flow.source_port;
    prefix_ = IcrcPrefix(flow);
  }
  void forget() { source_port_ = kNoPort; }

  /// A congestion mark takes the long way too, where it is answered.
  bool carries(const net::Datagram& datagram) const {
    return has_ends_of(datagram.flow) && datagram.flow.ecn() != net::Ecn::kCongested &&
           datagram.ip_flags == net::kDontFragment && IcrcPrefix::suits(datagram.payload.size());
  }
  const IcrcPrefix& prefix() const { return prefix_; }

 private:
  static constexpr uint32_t kNoPort = UINT32_MAX;

  /// The destination port is the link's.
  bool has_ends_of(const net::Flow& flow) const {
    return flow.source_port == source_port_ && flow.source == source_ &&
           flow.destination == destination_;
  }

  net::IpAddress source_;
  net::IpAddress destination_;
  uint32_t source_port_ = kNoPort;
  IcrcPrefix prefix_;
};

}  // namespace softrnic::roce
