#include "stack/link/ethernet/ethernet_tcp_link.hpp"

#include <utility>

#include "stack/base/log.hpp"
#include "stack/link/ethernet/ip_host_input.hpp"
#include "stack/net/checksum.hpp"

namespace softrnic::link {
namespace {

// A window takes half of the ring, which leaves room for ACKs and for other connections.
net::tcp::Settings tcp_settings(const IpHost& host) {
  return {host.settings().mtu,
          std::clamp<size_t>(host.capacity() / 2, 2, EthernetTcpLink::kMostWindowSegments),
          EthernetTcpLink::kKeepAlive, EthernetTcpLink::kAckRequest};
}

}  // namespace

EthernetTcpLink::EthernetTcpLink(std::unique_ptr<FramePort> port, EthernetSettings settings,
                                 Counters& counters, RandomSource random,
                                 net::PortAuthority* authority)
    : host_(std::move(port), std::move(settings), counters),
      map_client_(
          [this](const net::MapMessage& message) {
            map_messages_.emplace_back(net::Flow{message.active.address, message.passive.address,
                                                 net::kPortMapperPort, net::kPortMapperPort},
                                       message);
          },
          random, host_.settings().slot,
          uint8_t(host_.settings().queue != nullptr ? host_.settings().queue->shard() : 0)),
      tcp_(host_, tcp_settings(host_), counters, std::move(random), authority) {}

size_t EthernetTcpLink::receive(Time now) {
  const size_t frames = host_.receive(*this, now);
  return frames + tcp_.notify(now);
}

void EthernetTcpLink::flush(Time now) {
  tcp_.transmit(now);
  if (!map_messages_.empty()) send_map_messages(now);
  host_.flush(this, now);
}

[[gnu::flatten]] std::optional<Drop> EthernetTcpLink::receive(net::Datagram& datagram,
                                                              net::Protocol protocol,
                                                              net::Burst& /*burst*/, Time now) {
  if (protocol == net::Protocol::kUdp) return receive_udp(datagram);
  if (protocol != net::Protocol::kTcp) return Drop::kOtherProtocol;
  const auto drop = tcp_.receive(datagram, now);
  if (!std::exchange(has_had_segment_, true) && drop == Drop::kBadChecksum) {
    log(LogLevel::kWarn,
        "the first TCP segment has a wrong checksum; if a veth leaves checksums unfinished, run "
        "`ethtool -K IF tx off` at its other end");
  }
  return drop;
}

size_t EthernetTcpLink::shard_of(const net::Datagram& datagram, net::Protocol protocol) {
  if (protocol == net::Protocol::kTcp) return tcp_.shard_of(datagram);
  net::Datagram inner = datagram;
  const auto message = protocol == net::Protocol::kUdp ? map_message_in(inner) : std::nullopt;
  if (!message || message->kind == net::MapMessage::Kind::kRequest) return 0;
  return host_.settings().queue->has_shard(message->shard()) ? message->shard() : 0;
}

std::optional<Drop> EthernetTcpLink::on_error(const net::DeliveryError& error) {
  if (error.protocol != net::Protocol::kUdp || error.flow.destination_port != net::kPortMapperPort)
    return tcp_.on_error(error);
  map_client_.on_unreachable(error.flow.destination);
  return std::nullopt;
}

// The port mapper.

[[gnu::noinline]] std::optional<Drop> EthernetTcpLink::receive_udp(net::Datagram datagram) {
  const auto message = map_message_in(datagram);
  if (!message) return Drop::kOtherProtocol;
  if (message->kind != net::MapMessage::Kind::kRequest) {
    if (host_.is_own(message->active.address)) map_client_.receive(*message);
  } else {
    map_messages_.emplace_back(net::reversed(datagram.flow),
                               message->as(net::MapMessage::Kind::kAccept));
  }
  return std::nullopt;
}

[[gnu::noinline]] void EthernetTcpLink::send_map_messages(Time now) {
  for (const auto& [flow, message] : std::exchange(map_messages_, {})) {
    send_map_message(host_, flow, message, now);
  }
}

// No ICRC covers these, and a damaged port would lead a client to another service.
std::optional<net::MapMessage> map_message_in(net::Datagram& datagram) {
  const net::Datagram whole = datagram;
  if (datagram.flow.destination.is_multicast() || net::parse_udp(datagram) ||
      datagram.flow.destination_port != net::kPortMapperPort || !net::is_valid_udp(whole)) {
    return std::nullopt;
  }
  return net::MapMessage::parse(datagram.payload);
}

// Unlike RoCE's datagrams, these go to a kernel, which wants a checksum under IPv6.
void send_map_message(net::IpLayer& ip, const net::Flow& flow, const net::MapMessage& message,
                      Time now) {
  const std::vector<uint8_t> bytes = message.build();
  const auto room = net::reserve_udp(ip, flow, bytes.size(), now);
  if (!room) return;
  Writer(room->payload).bytes(bytes);
  const MutableBytes udp(room->payload.data() - net::kUdpHeaderSize,
                         net::kUdpHeaderSize + bytes.size());
  const uint16_t sum = net::transport_checksum(flow, net::Protocol::kUdp, udp);
  Writer(udp.subspan(net::kUdpHeaderSize - sizeof sum)).u16(sum != 0 ? sum : UINT16_MAX);
  ip.commit();
}

}  // namespace softrnic::link
