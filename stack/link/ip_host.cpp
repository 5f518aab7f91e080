#include "stack/link/ip_host.hpp"

#include <boost/container_hash/hash.hpp>
#include <cerrno>
#include <utility>

#include "stack/base/log.hpp"
#include "stack/link/link.hpp"
#include "stack/net/checksum.hpp"

namespace softrnic::link {
namespace {

constexpr size_t kTagSize = 4;
constexpr size_t kStandardFrameSize = 1518;
constexpr size_t kUdpChecksumOffset = 6;

std::vector<net::IpAddress> own_addresses(const EthernetSettings& settings) {
  std::vector addresses{net::IpAddress::link_local(settings.mac)};
  for (const net::Cidr& cidr : settings.addresses) addresses.push_back(cidr.address);
  return addresses;
}

/// RFC 1122 section 3.2.1.3: only a single host can have sent a packet, or be answered.
bool names_one_host(const net::IpAddress& address) {
  constexpr uint8_t kLoopbackNetwork = 127;
  constexpr uint8_t kFirstGroupNetwork = 224;
  if (!address.is_v4()) return !address.is_multicast() && !address.is_unspecified();
  const uint8_t network = address.on_wire()[0];
  return network != 0 && network != kLoopbackNetwork && network < kFirstGroupNetwork;
}

bool is_sound_udp(const net::Datagram& datagram) {
  if (datagram.payload.size() < net::kUdpHeaderSize) return false;
  return datagram.is_verified || Reader(datagram.payload.subspan(kUdpChecksumOffset)).u16() == 0 ||
         net::transport_checksum(datagram.flow, net::Protocol::kUdp, datagram.payload) == 0;
}

/// These may hide any protocol, an ICMP error included, and we do not look behind them.
bool is_extension_header(net::Protocol protocol) {
  constexpr std::array<uint8_t, 5> kHopByHopRoutingFragmentNoneAndDestination{0, 43, 44, 59, 60};
  return std::ranges::count(kHopByHopRoutingFragmentNoneAndDestination, uint8_t(protocol)) != 0;
}

}  // namespace

IpHost::IpHost(std::unique_ptr<FramePort> port, EthernetSettings settings, Counters& counters)
    : port_(std::move(port)),
      settings_(std::move(settings)),
      counters_(counters),
      neighbours_(settings_.mac, own_addresses(settings_), counters),
      membership_(uint32_t(boost::hash_range(settings_.mac.begin(), settings_.mac.end()))),
      loopback_(port_->capacity()) {
  if (is_member()) return;
  neighbours_.announce();
  // A switch that snoops MLD passes on solicitations only then (RFC 4861 section 7.2.1).
  for (const net::IpAddress& address : own_addresses(settings_)) {
    if (!address.is_v4()) join(net::solicited_node(address));
  }
}

std::optional<net::IpAddress> IpHost::source_for(const net::IpAddress& destination) const {
  if (is_own(destination)) return destination;
  if (destination.is_link_local()) return net::IpAddress::link_local(settings_.mac);
  const net::IpAddress& hop = next_hop(destination);
  std::optional<net::IpAddress> first;
  for (const net::Cidr& network : settings_.addresses) {
    if (network.contains(hop)) return network.address;
    if (!first && network.address.is_v4() == destination.is_v4()) first = network.address;
  }
  return first;
}

void IpHost::join(const net::IpAddress& group) {
  port_->join(group);
  membership_.join(group);
}

void IpHost::leave(const net::IpAddress& group) {
  membership_.leave(group);
  port_->leave(group);
}

void IpHost::check_link(Time now) {
  next_link_check_ = now + kLinkCheckInterval;
  if (port_->is_up() == link_is_up_) return;
  link_is_up_ = !link_is_up_;
  log(link_is_up_ ? LogLevel::kInfo : LogLevel::kWarn, "the link is {}",
      link_is_up_ ? "up" : "down");
  if (link_is_up_ && !is_member()) {
    neighbours_.announce();
    membership_.announce();
    retry_ = kAtOnce;
  }
  settings_.on_link_change(link_is_up_);
}

// The way out.

// The template is that of the last reservation, so its route is still the open one.
MutableBytes IpHost::reserve(const net::Flow& flow, net::Protocol protocol, size_t size, Time now) {
  if (!template_.serves(flow, protocol, now) || !neighbours_.outbox().empty()) {
    return reserve_anew(flow, protocol, size, now);
  }
  reserved_ = port_->reserve(template_.size() + size);
  return reserved_.empty() ? MutableBytes() : template_.write(reserved_);
}

// Every packet has DF, so its IPv4 ID can be 0 (RFC 6864).
[[gnu::noinline]] MutableBytes IpHost::reserve_anew(const net::Flow& flow, net::Protocol protocol,
                                                    size_t size, Time now) {
  template_.forget();
  net::EthernetHeader ethernet{{}, settings_.mac, net::ether_type(flow.source)};
  reserved_ip_header_size_ = net::ip_header_size(flow.source);
  const size_t frame_size = header_size() + reserved_ip_header_size_ + size;
  reserved_ = route(flow, frame_size, ethernet.destination, now);
  if (reserved_.empty()) return {};
  Writer out(reserved_);
  write_header(out, ethernet, flow.traffic_class);
  net::write_ip(out, {.flow = flow}, protocol, size);
  if (route_ == Route::kWire && !flow.destination.is_multicast()) {
    template_.learn(reserved_.first(header_size()), flow, protocol, now);
  }
  return out.rest();
}

// Chooses the route, fills in `mac`, and returns room for the frame.
MutableBytes IpHost::route(const net::Flow& flow, size_t frame_size, net::MacAddress& mac,
                           Time now) {
  if (is_member()) {
    route_ = Route::kWire;
    mac = settings_.mac;
  } else if (is_own(flow.destination)) {
    route_ = Route::kLoopback;
    mac = settings_.mac;
  } else if (flow.destination.is_multicast()) {
    route_ = membership_.has(flow.destination) ? Route::kWireAndLoopback : Route::kWire;
    mac = net::multicast_mac(flow.destination);
  } else {
    hop_ = next_hop(flow.destination);
    const net::MacAddress* const known = neighbours_.resolve(hop_, flow.source, now);
    route_ = known != nullptr ? Route::kWire : Route::kUnresolved;
    if (known != nullptr) {
      mac = *known;
    } else if (flow.unreliable && neighbours_.is_worth_waiting_for(hop_)) {
      return {};
    }
  }

  if ((route_ == Route::kLoopback || route_ == Route::kWireAndLoopback) && loopback_.full()) {
    return {};
  }
  if (route_ == Route::kLoopback || route_ == Route::kUnresolved) {
    spare_frame_.resize(frame_size);
    return spare_frame_;
  }
  return send_waiting_frames() ? port_->reserve(frame_size) : MutableBytes();
}

bool IpHost::offload_checksum() {
  return route_ == Route::kWire && port_->offload_checksum(header_size(), reserved_ip_header_size_);
}

void IpHost::commit() {
  if (route_ == Route::kLoopback) return loopback_.push({}).swap(spare_frame_);
  if (route_ == Route::kUnresolved) return neighbours_.hold(hop_, std::exchange(spare_frame_, {}));
  if (route_ == Route::kWireAndLoopback) {
    loopback_.push({}).assign(reserved_.begin(), reserved_.end());
  }
  port_->commit();
}

void IpHost::lose() {
  if (route_ != Route::kLoopback && route_ != Route::kUnresolved) port_->lose();
}

void IpHost::flush(IpReceiver& receiver, Time now) {
  if (now >= std::min(neighbours_.next_deadline(), membership_.next_deadline())) {
    run_timers(receiver, now);
  }
  const bool all_queued = neighbours_.outbox().empty() || send_waiting_frames();
  retry_ = port_->on_time(now);
  if (!port_->flush() || !all_queued) retry_ = std::min(retry_, now + kRetryPause);
}

[[gnu::noinline]] void IpHost::run_timers(IpReceiver& receiver, Time now) {
  template_.forget();
  for (const Frame& frame : neighbours_.run_timers(now)) {
    net::DeliveryError error{EHOSTUNREACH};
    if (net::parse_quoted_packet(Bytes(frame).subspan(header_size()), error)) {
      receiver.on_error(error);
    }
  }
  for (const net::GroupMessage& message : membership_.run_timers(now)) announce(message);
}

Time IpHost::next_deadline() const {
  if (!loopback_.empty()) return kAtOnce;
  return std::min({retry_, neighbours_.next_deadline(), membership_.next_deadline()});
}

// Without a gateway of its family, any destination is looked for on the link.
const net::IpAddress& IpHost::next_hop(const net::IpAddress& destination) const {
  const auto& gateways = settings_.gateways;
  const auto gateway = std::ranges::find(gateways, destination.is_v4(), &net::IpAddress::is_v4);
  if (gateway == gateways.end() || destination.is_link_local()) return destination;
  const auto covers = [&](const net::Cidr& network) { return network.contains(destination); };
  return std::ranges::any_of(settings_.addresses, covers) ? destination : *gateway;
}

size_t IpHost::header_size() const {
  return net::kEthernetHeaderSize + (settings_.vlan != 0 ? kTagSize : 0);
}

// The priority is the class selector, the top three bits of the DSCP, as switches have it by
// default.
void IpHost::write_header(Writer& out, const net::EthernetHeader& header,
                          uint8_t traffic_class) const {
  if (settings_.vlan == 0) return net::write_ethernet(out, header);
  net::write_ethernet(out, {header.destination, header.source, net::EtherType::kVlan});
  out.u16(uint16_t(traffic_class >> 5 << 13 | settings_.vlan));
  out.u16(uint16_t(header.type));
}

bool IpHost::send_waiting_frames() {
  for (auto& outbox = neighbours_.outbox(); !outbox.empty(); outbox.pop_front()) {
    Reader in(outbox.front());
    net::EthernetHeader header;
    net::parse_ethernet(in, header);
    Writer out(port_->reserve(header_size() + in.remaining()));
    if (out.rest().empty()) return false;
    if (header.vlan == settings_.vlan) {
      out.bytes(outbox.front());
    } else {
      write_header(out, header, 0);
      out.bytes(in.rest());
    }
    port_->commit();
  }
  return true;
}

// MLD is always sent from the link-local address (RFC 2710 section 3).
void IpHost::announce(const net::GroupMessage& message) {
  if (is_member()) return;
  const auto source =
      message.group.is_v4() ? source_for(message.group) : net::IpAddress::link_local(settings_.mac);
  if (!source) return counters_.drop(Drop::kSendFailed);
  neighbours_.post(net::build_group_message(message, settings_.mac, *source));
}

// The way in: a frame is passed up, answered, or dropped for a named reason.

size_t IpHost::receive(IpReceiver& receiver, Time now) {
  if (now >= next_link_check_) check_link(now);
  const std::span<const Bytes> frames = port_->receive(now);
  const size_t looped = loopback_.size();
  if (frames.empty() && looped == 0) return 0;
  const auto take = [&](Bytes frame) {
    const auto drop = accept(frame, receiver, now);
    if (!drop) return;
    counters_.drop(*drop);
    if (drop == Drop::kTruncated && frame.size() > kStandardFrameSize &&
        !std::exchange(explained_truncation_, true)) {
      log(LogLevel::kWarn,
          "frames arrive that are longer than --mtu allows; if a veth passes on unsegmented GSO "
          "packets, run `ethtool -K IF tso off tx-udp-segmentation off` at its other end");
    }
  };
  for (size_t index = 0; index < frames.size(); ++index) {
    verified_ = port_->has_verified(index);
    take(frames[index]);
  }
  verified_ = false;
  for (size_t count = 0; count < looped; ++count, loopback_.pop()) take(loopback_.front());
  return frames.size() + looped;
}

std::optional<Drop> IpHost::accept(Bytes frame, IpReceiver& receiver, Time now) {
  Reader in(frame);
  net::EthernetHeader ethernet;
  if (const auto drop = net::parse_ethernet(in, ethernet)) return drop;
  const bool to_group = net::is_group(ethernet.destination);
  if (!to_group && ethernet.destination != settings_.mac) return Drop::kOtherAddress;
  if (ethernet.vlan != settings_.vlan) return Drop::kOtherInterface;
  if (to_group && accept_group_message(in.rest(), ethernet.type, now)) return std::nullopt;
  if (ethernet.type != net::EtherType::kArp) return accept_ip(in.rest(), ethernet, receiver, now);
  const auto message = net::parse_arp(in.rest());
  if (!message) return Drop::kOtherProtocol;
  template_.forget();
  neighbours_.receive(*message, now);
  return std::nullopt;
}

bool IpHost::accept_group_message(Bytes packet, net::EtherType type, Time now) {
  const auto message = net::parse_group_message(packet, type);
  if (message) membership_.receive(*message, now);
  return message.has_value();
}

std::optional<Drop> IpHost::accept_ip(Bytes packet, const net::EthernetHeader& ethernet,
                                      IpReceiver& receiver, Time now) {
  net::Datagram datagram{.is_verified = verified_};
  net::Protocol protocol{};
  if (const auto drop = net::parse_ip(packet, ethernet.type, datagram, protocol)) return drop;
  if (protocol == net::Protocol::kIcmpv6) {
    if (const auto message = net::parse_neighbour_discovery(datagram, ethernet.source)) {
      template_.forget();
      neighbours_.receive(*message, now);
      return std::nullopt;
    }
  }
  const net::Flow& flow = datagram.flow;
  const bool to_us_alone = is_own(flow.destination);
  if (!to_us_alone && !membership_.has(flow.destination)) return Drop::kOtherAddress;
  if (!names_one_host(flow.source)) return Drop::kBadIpHeader;
  if (protocol == net::icmp_protocol(flow.source)) return accept_icmp(datagram, receiver, now);
  if (!to_us_alone && protocol != net::Protocol::kUdp) return Drop::kOtherProtocol;

  const auto drop = receiver.receive(datagram, protocol, now);
  // RFC 1122 section 3.2.2: no error for what was sent to many.
  if (drop == Drop::kOtherProtocol && to_us_alone && !net::is_group(ethernet.destination)) {
    turn_away(
        packet.first(size_t(datagram.payload.data() + datagram.payload.size() - packet.data())),
        ethernet.type, now);
  }
  return drop;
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
void IpHost::turn_away(Bytes packet, net::EtherType type, Time now) {
  net::Datagram datagram{.is_verified = verified_};
  net::Protocol protocol{};
  net::parse_ip(packet, type, datagram, protocol);
  const net::Flow back = net::reversed(datagram.flow);
  if (protocol == net::Protocol::kTcp) {
    net::tcp::Segment segment;
    if (!net::tcp::accept_segment(datagram, segment)) {
      tcp_output_.reject(datagram.flow, segment, now);
    }
  } else if (protocol == net::Protocol::kUdp) {
    if (is_sound_udp(datagram) && errors_.allows(now)) {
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
