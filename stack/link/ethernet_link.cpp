#include "stack/link/ethernet_link.hpp"

namespace softrnic::link {

net::LinkProperties EthernetLink::properties() const {
  return {.udp_port = host_.settings().udp_port, .receive_packets = host_.capacity()};
}

std::optional<net::Outgoing> EthernetLink::reserve(const net::Flow& flow, size_t size, Time now) {
  const size_t length = net::kUdpHeaderSize + size;
  Writer out(host_.reserve(flow, net::Protocol::kUdp, length, now));
  if (out.rest().empty()) return std::nullopt;
  out.u16(flow.source_port);
  out.u16(flow.destination_port);
  out.u16(uint16_t(length));
  out.u16(0);  // RoCE has no UDP checksum.
  return net::Outgoing{out.rest()};
}

size_t EthernetLink::receive(net::DatagramReceiver& receiver, Time now) {
  receiver_ = &receiver;
  return host_.receive(*this, now);
}

std::optional<Drop> EthernetLink::receive(net::Datagram& datagram, net::Protocol protocol,
                                          Time now) {
  if (protocol != net::Protocol::kUdp) return Drop::kOtherProtocol;
  if (const auto drop = net::parse_udp(datagram)) return drop;
  if (datagram.flow.destination_port != host_.settings().udp_port) return Drop::kOtherProtocol;
  receiver_->receive(datagram, now);
  return std::nullopt;
}

}  // namespace softrnic::link
