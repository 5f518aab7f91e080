// The half of IpHost that takes frames in: each is passed up, answered, or dropped for a reason.

#include "stack/link/ethernet/ip_host_input.hpp"

#include <utility>

#include "stack/base/log.hpp"
#include "stack/base/rarely.hpp"
#include "stack/net/checksum.hpp"

namespace softrnic::link {
namespace {

constexpr size_t kStandardFrameSize = 1518;

/// RFC 1122 section 3.2.1.3: only a single host can have sent a packet, or be answered.
bool is_unicast_source(const net::IpAddress& address) {
  constexpr uint8_t kLoopbackNetwork = 127;
  constexpr uint8_t kFirstGroupNetwork = 224;
  if (!address.is_v4()) return !address.is_multicast() && !address.is_unspecified();
  const uint8_t network = address.on_wire()[0];
  return network != 0 && network != kLoopbackNetwork && network < kFirstGroupNetwork;
}

/// These may hide any protocol, an ICMP error included, and we do not look behind them.
bool is_extension_header(net::Protocol protocol) {
  constexpr std::array<uint8_t, 5> kHopByHopRoutingFragmentNoneAndDestination{0, 43, 44, 59, 60};
  return std::ranges::count(kHopByHopRoutingFragmentNoneAndDestination, uint8_t(protocol)) != 0;
}

}  // namespace

[[gnu::cold, gnu::noinline]] void IpHost::count_drop(Drop reason) {
  counters_.drop(reason);
  if (reason == Drop::kTruncated && arrival_.frame.size() > kStandardFrameSize &&
      !std::exchange(warned_of_truncation_, true)) {
    log(LogLevel::kWarn,
        "frames arrive that are longer than --mtu allows; if a veth passes on unsegmented GSO "
        "packets, run `ethtool -K IF tso off tx-udp-segmentation off` at its other end");
  }
}

[[gnu::flatten, gnu::noinline, gnu::hot]] std::optional<Drop> IpHost::accept_unprecedented(
    Bytes frame, IpReceiver& receiver, Time now) {
  Reader in(frame);
  net::EthernetHeader ethernet;
  if (const auto drop = net::parse_ethernet(in, ethernet)) return drop;
  const bool to_group = net::is_group(ethernet.destination);
  if (!to_group && ethernet.destination != settings_.mac) return Drop::kOtherAddress;
  if (ethernet.vlan != settings_.vlan) return Drop::kOtherInterface;
  if (to_group && accept_group_message(in.rest(), ethernet.type, now)) return std::nullopt;
  if (ethernet.type == net::EtherType::kArp) return accept_arp(in.rest(), now);

  net::Datagram datagram{.is_verified = arrival_.is_verified};
  net::Protocol protocol{};
  if (const auto drop = net::parse_ip(in.rest(), ethernet.type, datagram, protocol)) return drop;
  if (protocol == net::icmp_protocol(datagram.flow.source) || !is_own(datagram.flow.destination)) {
    const auto drop = accept_for_all(datagram, protocol, ethernet.source, receiver, now);
    return arrival_.is_second_hand ? std::nullopt : drop;
  }
  if (!is_unicast_source(datagram.flow.source)) return Drop::kBadIpHeader;
  if (datagram.payload.data() == frame.data() + HeaderPrecedent::kSize)
    precedent_.learn(frame, datagram, protocol);
  deliver(datagram, protocol, receiver, now);
  return std::nullopt;
}

// Every shard keeps its own neighbours, groups and path MTUs, so each gets what follows.

void IpHost::share_frame() const {
  if (!is_divided() || arrival_.is_second_hand) return;
  settings_.queue->hand_to_all_others(arrival_.frame, arrival_.is_verified);
}

[[gnu::noinline]] std::optional<Drop> IpHost::accept_arp(Bytes packet, Time now) {
  const auto message = net::parse_arp(packet);
  if (!message) return Drop::kOtherProtocol;
  accept_discovery(*message, now);
  return std::nullopt;
}

void IpHost::accept_discovery(const net::Discovery& message, Time now) {
  share_frame();
  forget_routes();
  neighbours_.receive(message, now, !arrival_.is_second_hand);
  due_ = kAtOnce;
}

[[gnu::noinline]] bool IpHost::accept_group_message(Bytes packet, net::EtherType type, Time now) {
  const auto message = net::parse_group_message(packet, type);
  if (!message) return false;
  share_frame();
  joined_groups_.receive(*message, now);
  due_ = kAtOnce;
  return true;
}

// Takes ICMP, and whatever is not for one of the host's own addresses.
[[gnu::noinline]] std::optional<Drop> IpHost::accept_for_all(net::Datagram& datagram,
                                                             net::Protocol protocol,
                                                             const net::MacAddress& sender,
                                                             IpReceiver& receiver, Time now) {
  if (protocol == net::Protocol::kIcmpv6) {
    if (const auto message = net::parse_neighbour_discovery(datagram, sender)) {
      accept_discovery(*message, now);
      return std::nullopt;
    }
  }
  const net::Flow& flow = datagram.flow;
  if (!is_own(flow.destination) && !flow.destination.is_multicast()) return Drop::kOtherAddress;
  share_frame();
  if (flow.destination.is_multicast() && !joined_groups_.has(flow.destination)) {
    return is_divided() ? std::nullopt : std::optional(Drop::kOtherAddress);
  }
  if (!is_unicast_source(flow.source)) return Drop::kBadIpHeader;
  if (protocol == net::icmp_protocol(flow.source)) return accept_icmp(datagram, receiver, now);
  return protocol == net::Protocol::kUdp ? receiver.receive(datagram, protocol, arrival_, now)
                                         : Drop::kOtherProtocol;
}

std::optional<Drop> IpHost::accept_icmp(const net::Datagram& datagram, IpReceiver& receiver,
                                        Time now) {
  net::IcmpMessage message;
  if (const auto drop = net::parse_icmp(datagram, message)) return drop;
  if (const auto error = net::delivery_error(datagram.flow, message)) {
    return receiver.on_error(*error);
  }
  const auto reply = net::echo_reply(datagram.flow, message);
  if (!reply) return Drop::kOtherProtocol;
  if (is_divided() && settings_.queue->shard() != 0) return std::nullopt;
  net::Flow flow = net::reversed(datagram.flow);
  flow.traffic_class = datagram.flow.traffic_class;
  if (flow.source.is_multicast()) {
    // ICMPv6 should answer an echo to a group. IPv4 need not, and Linux does not.
    const auto source = flow.source.is_v4() ? std::nullopt : source_for(flow.destination);
    if (!source) return Drop::kOtherAddress;
    flow.source = *source;
  }
  send_icmp(flow, *reply, now);
  return std::nullopt;
}

// Each protocol has its own way of saying that nobody is listening.
[[gnu::cold, gnu::noinline]] void IpHost::reject_unreachable(Time now) {
  Reader in(arrival_.frame);
  net::EthernetHeader ethernet;
  net::parse_ethernet(in, ethernet);
  // RFC 1122 section 3.2.2: no error for what was sent to many.
  if (net::is_group(ethernet.destination)) return;
  net::Datagram datagram{.is_verified = arrival_.is_verified};
  net::Protocol protocol{};
  net::parse_ip(in.rest(), ethernet.type, datagram, protocol);
  const Bytes packet = in.take(net::ip_header_size(datagram.flow.source) + datagram.payload.size());
  const net::Flow back = net::reversed(datagram.flow);
  if (protocol == net::Protocol::kTcp) {
    net::tcp::Segment segment;
    if (!net::tcp::accept_segment(datagram, segment)) {
      tcp_output_.reject(datagram.flow, segment, now);
    }
  } else if (protocol == net::Protocol::kUdp) {
    if (net::is_valid_udp(datagram) && errors_.allows(now)) {
      send_icmp(back, net::port_unreachable(back, packet), now);
    }
  } else if (!is_extension_header(protocol) && errors_.allows(now)) {
    send_icmp(back, net::protocol_unreachable(back, packet), now);
  }
}

void IpHost::send_icmp(const net::Flow& flow, const net::IcmpMessage& message, Time now) {
  const bool fits = net::ip_header_size(flow.source) + message.size() <= settings_.mtu;
  Writer out(fits ? reserve(flow, net::icmp_protocol(flow.source), message.size(), now)
                  : MutableBytes());
  if (out.rest().empty()) return counters_.drop(Drop::kSendFailed);
  net::write_icmp(out, flow, message);
  commit();
}

}  // namespace softrnic::link
