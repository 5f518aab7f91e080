#include "stack/link/ethernet/ethernet_link.hpp"

namespace softrnic::link {

net::LinkProperties EthernetLink::properties() const {
  return {.udp_port = host_.settings().udp_port,
          .qpn_prefix = host_.settings().pinned_prefix.value_or(host_.settings().slot),
          .receive_packets = host_.capacity(),
          .describe_silent_neighbour = [this](const net::Flow& flow) {
            return host_.describe_silent_neighbour(flow.destination);
          }};
}

[[gnu::flatten]] std::optional<net::Outgoing> EthernetLink::reserve(const net::Flow& flow,
                                                                    size_t size, Time now) {
  return net::reserve_udp(host_, flow, size, now);
}

size_t EthernetLink::receive(net::DatagramReceiver& receiver, Time now) {
  receiver_ = &receiver;
  return host_.receive(*this, now);
}

[[gnu::flatten]] std::optional<Drop> EthernetLink::receive(net::Datagram& datagram,
                                                           net::Protocol protocol,
                                                           net::Burst& burst, Time now) {
  if (protocol != net::Protocol::kUdp) return Drop::kOtherProtocol;
  if (const auto drop = net::parse_udp(datagram)) return drop;
  if (datagram.flow.destination_port != host_.settings().udp_port) return Drop::kOtherProtocol;
  burst.rest = burst.rest.subspan(receiver_->receive_with_followers(datagram, burst, now));
  return std::nullopt;
}

// The first shard has QP 1, and counts what is nobody's.
size_t EthernetLink::shard_of(const net::Datagram& datagram, net::Protocol protocol) {
  if (protocol != net::Protocol::kUdp || datagram.payload.size() < net::kUdpHeaderSize) return 0;
  const uint32_t number = net::destination_qp(datagram.payload.subspan(net::kUdpHeaderSize));
  if (receiver_->has_qp(number)) return host_.settings().queue->shard();
  return host_.settings().shard_of_qp(number).value_or(0);
}

}  // namespace softrnic::link
