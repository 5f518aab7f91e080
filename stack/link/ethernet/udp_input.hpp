// Passes a host's UDP datagrams on to an engine.
#pragma once

#include "stack/link/ethernet/ip_host.hpp"

namespace softrnic::link {

template <std::derived_from<net::DatagramReceiver> Receiver>
class UdpInput final : public IpReceiver {
 public:
  UdpInput(const EthernetSettings& settings, Receiver& receiver)
      : settings_(settings), receiver_(receiver) {}

  std::optional<Drop> receive(net::Datagram& datagram, net::Protocol protocol, net::Burst& burst,
                              Time now) override {
    if (protocol != net::Protocol::kUdp) return Drop::kOtherProtocol;
    if (const auto drop = net::parse_udp(datagram)) return drop;
    if (datagram.flow.destination_port != settings_.udp_port) return Drop::kOtherProtocol;
    burst.rest = burst.rest.subspan(receiver_.receive_with_followers(datagram, burst, now));
    return std::nullopt;
  }

  /// The first shard has QP 1, and counts what is nobody's.
  size_t shard_of(const net::Datagram& datagram, net::Protocol protocol) override {
    if (protocol != net::Protocol::kUdp || datagram.payload.size() < net::kUdpHeaderSize) return 0;
    const uint32_t number = net::destination_qp(datagram.payload.subspan(net::kUdpHeaderSize));
    if (receiver_.has_qp(number)) return settings_.queue->shard();
    return settings_.shard_of_qp(number).value_or(0);
  }

  /// RoCE has its own time-outs, and no use for ICMP.
  std::optional<Drop> on_error(const net::DeliveryError& /*error*/) override {
    return Drop::kOtherProtocol;
  }

 private:
  const EthernetSettings& settings_;
  Receiver& receiver_;
};

}  // namespace softrnic::link
