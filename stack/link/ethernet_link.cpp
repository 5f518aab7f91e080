#include "stack/link/ethernet_link.hpp"

#include <utility>

#include "stack/base/log.hpp"
#include "stack/net/frame.hpp"

namespace softrnic::link {
namespace {

constexpr size_t kStandardFrameSize = 1514;

std::vector<net::IpAddress> own_addresses(const EthernetSettings& settings) {
  std::vector addresses{net::IpAddress::link_local(settings.mac)};
  for (const net::Cidr& cidr : settings.addresses) addresses.push_back(cidr.address);
  return addresses;
}

bool is_group(const net::MacAddress& mac) { return (mac[0] & 1) != 0; }

}  // namespace

EthernetLink::EthernetLink(std::unique_ptr<FramePort> port, EthernetSettings settings,
                           Counters& counters)
    : port_(std::move(port)),
      settings_(std::move(settings)),
      counters_(counters),
      neighbours_(settings_.mac, own_addresses(settings_), counters) {}

net::LinkProperties EthernetLink::properties() const {
  return {.udp_port = settings_.udp_port, .receive_packets = port_->capacity()};
}

// Every packet has DF, so its IPv4 ID can be 0 (RFC 6864).
std::optional<net::Outgoing> EthernetLink::reserve(const net::Flow& flow, size_t size, Time now) {
  const net::MacAddress* mac = &settings_.mac;
  if (neighbours_.is_own(flow.destination)) {
    if (loopback_.size() >= port_->capacity()) return std::nullopt;
    route_ = Route::kLoopback;
  } else {
    hop_ = next_hop(flow.destination);
    mac = neighbours_.resolve(hop_, flow.source, now);
    route_ = mac != nullptr ? Route::kWire : Route::kUnresolved;
  }

  const size_t frame_size = net::udp_frame_overhead(flow) + size;
  MutableBytes frame;
  if (route_ != Route::kWire) {
    spare_frame_.resize(frame_size);
    frame = spare_frame_;
  } else if (send_waiting_frames()) {
    frame = port_->reserve(frame_size);
  }
  if (frame.empty()) return std::nullopt;
  Writer out(frame);
  net::write_udp_frame(out, settings_.mac, mac != nullptr ? *mac : net::MacAddress{},
                       {.flow = flow, .payload = frame.last(size)});
  return net::Outgoing{out.rest()};
}

void EthernetLink::commit() {
  if (route_ == Route::kWire) {
    port_->commit();
  } else if (route_ == Route::kLoopback) {
    loopback_.push_back(std::exchange(spare_frame_, {}));
  } else {
    neighbours_.hold(hop_, std::exchange(spare_frame_, {}));
  }
}

void EthernetLink::flush(Time now) {
  neighbours_.run_timers(now);
  const bool all_queued = send_waiting_frames();
  retry_ = port_->flush() && all_queued ? kNever : now + kRetryPause;
}

size_t EthernetLink::receive(net::DatagramReceiver& receiver, Time now) {
  const std::span<const Bytes> frames = port_->receive(now);
  const size_t count = frames.size() + loopback_.size();
  const auto take = [&](Bytes frame) {
    const auto drop = accept(frame, receiver, now);
    if (!drop) return;
    counters_.drop(*drop);
    if (drop == Drop::kTruncated && frame.size() > kStandardFrameSize &&
        !std::exchange(explained_truncation_, true)) {
      log(LogLevel::kWarn,
          "frames arrive that are longer than --mtu allows; if a veth passes on unsegmented GSO "
          "packets, run `ethtool -K IF tx-udp-segmentation off` at its other end");
    }
  };
  for (const Bytes frame : frames) take(frame);
  for (; !loopback_.empty(); loopback_.pop_front()) take(loopback_.front());
  return count;
}

Time EthernetLink::next_deadline() const {
  return loopback_.empty() ? std::min(retry_, neighbours_.next_deadline()) : kAtOnce;
}

// Without a gateway of its family, any destination is looked for on the link.
const net::IpAddress& EthernetLink::next_hop(const net::IpAddress& destination) const {
  const auto& gateway = settings_.gateway;
  if (!gateway || gateway->is_v4() != destination.is_v4() || destination.is_link_local()) {
    return destination;
  }
  const auto covers = [&](const net::Cidr& network) { return network.contains(destination); };
  return std::ranges::any_of(settings_.addresses, covers) ? destination : *gateway;
}

bool EthernetLink::send_waiting_frames() {
  for (auto& outbox = neighbours_.outbox(); !outbox.empty(); outbox.pop_front()) {
    const MutableBytes room = port_->reserve(outbox.front().size());
    if (room.empty()) return false;
    Writer(room).bytes(outbox.front());
    port_->commit();
  }
  return true;
}

std::optional<Drop> EthernetLink::accept(Bytes frame, net::DatagramReceiver& receiver, Time now) {
  Reader in(frame);
  net::EthernetHeader ethernet;
  if (const auto drop = net::parse_ethernet(in, ethernet)) return drop;
  if (ethernet.destination != settings_.mac && !is_group(ethernet.destination)) {
    return Drop::kOtherAddress;
  }
  if (ethernet.vlan != 0) return Drop::kOtherInterface;

  const auto discover = [&](const std::optional<net::Discovery>& message) -> std::optional<Drop> {
    if (!message) return Drop::kOtherProtocol;
    neighbours_.receive(*message, now);
    return std::nullopt;
  };
  if (ethernet.type == net::EtherType::kArp) return discover(net::parse_arp(in.rest()));

  net::Datagram datagram;
  net::Protocol protocol{};
  if (const auto drop = net::parse_ip(in.rest(), ethernet.type, datagram, protocol)) return drop;
  if (protocol == net::Protocol::kIcmpv6) {
    return discover(net::parse_neighbour_discovery(datagram, ethernet.source));
  }
  if (!neighbours_.is_own(datagram.flow.destination)) return Drop::kOtherAddress;
  if (protocol != net::Protocol::kUdp) return Drop::kOtherProtocol;
  if (const auto drop = net::parse_udp(datagram)) return drop;
  if (datagram.flow.destination_port != settings_.udp_port) return Drop::kOtherProtocol;
  receiver.receive(datagram, now);
  return std::nullopt;
}

}  // namespace softrnic::link
