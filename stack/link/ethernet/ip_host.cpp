#include "stack/link/ethernet/ip_host.hpp"

#include <boost/container_hash/hash.hpp>
#include <cerrno>
#include <utility>

#include "stack/base/log.hpp"
#include "stack/link/link.hpp"

namespace softrnic::link {
namespace {

std::vector<net::IpAddress> own_addresses(const EthernetSettings& settings) {
  std::vector addresses{net::IpAddress::link_local(settings.mac)};
  for (const net::Cidr& cidr : settings.addresses) addresses.push_back(cidr.address);
  return addresses;
}

}  // namespace

IpHost::IpHost(std::unique_ptr<FramePort> port, EthernetSettings settings, Counters& counters)
    : port_(std::move(port)),
      settings_(std::move(settings)),
      counters_(counters),
      neighbours_(settings_.mac, own_addresses(settings_), counters),
      joined_groups_(uint32_t(boost::hash_range(settings_.mac.begin(), settings_.mac.end()))),
      capacity_(port_->capacity()) {
  if (!is_spokesman()) return;
  neighbours_.announce();
  // A switch that snoops MLD passes on solicitations only then (RFC 4861 section 7.2.1).
  for (const net::IpAddress& address : own_addresses(settings_)) {
    if (!address.is_v4()) join(net::solicited_node(address));
  }
}

std::optional<net::IpAddress> IpHost::source_for(const net::IpAddress& destination) const {
  if (is_own(destination)) return destination;
  if (destination.is_link_local()) return net::IpAddress::link_local(settings_.mac);
  return routes().source_for(destination);
}

void IpHost::join(const net::IpAddress& group) {
  port_->join(group);
  joined_groups_.join(group);
  due_ = kAtOnce;
}

void IpHost::leave(const net::IpAddress& group) {
  joined_groups_.leave(group);
  port_->leave(group);
  due_ = kAtOnce;
}

// Returns whether the link has changed.
[[gnu::noinline]] bool IpHost::check_link(Time now) {
  next_link_check_ = now + kLinkCheckInterval;
  if (port_->is_up() == link_is_up_) return false;
  link_is_up_ = !link_is_up_;
  if (link_is_up_ && !is_member()) {
    if (is_spokesman()) neighbours_.announce();
    joined_groups_.announce();
    due_ = kAtOnce;
  }
  if (settings_.queue != nullptr && settings_.queue->shard() != 0) return true;
  log(link_is_up_ ? LogLevel::kInfo : LogLevel::kWarn, "the link is {}",
      link_is_up_ ? "up" : "down");
  settings_.on_link_change(link_is_up_);
  return true;
}

// The way out.

MutableBytes IpHost::reserve(const net::Flow& flow, net::Protocol protocol, size_t size, Time now) {
  if (!template_.serves(flow, protocol, now) || !neighbours_.outbox().empty()) {
    return reserve_slow_path(flow, protocol, size, now);
  }
  const MutableBytes frame = reserve_frame(template_.is_looped(), template_.size() + size);
  return frame.empty() ? frame : template_.write(frame);
}

net::Room IpHost::reserve_udp(net::FlowId id, const net::Flow& flow, size_t size, Time now) {
  const HeaderCache::Entry* const headers = udp_headers_.find(id, size, now);
  if (headers == nullptr || !neighbours_.outbox().empty()) [[unlikely]]
    return reserve_uncached(id, flow, size, now);
  const size_t frame_size = headers->header_size() + size;
  if (!headers->is_looped()) return reserve_on_wire(*headers, frame_size);
  // With no call on its way, this path saves no registers.
  if (loopback_->size() >= capacity_ || !loopback_->has_room_for(frame_size)) [[unlikely]]
    return reserve_uncached(id, flow, size, now);
  route_ = Route::kLoopback;
  return {headers->write(loopback_->reserve(frame_size)).data()};
}

[[gnu::noinline]] net::Room IpHost::reserve_on_wire(const HeaderCache::Entry& headers,
                                                    size_t frame_size) {
  route_ = Route::kWire;
  const MutableBytes frame = port_->reserve(frame_size);
  return {frame.empty() ? nullptr : headers.write(frame).data()};
}

size_t IpHost::reserve_udp_run(net::FlowId id, const net::Flow& flow, size_t size, Time now,
                               std::span<net::Room> rooms) {
  const HeaderCache::Entry* const headers = udp_headers_.find(id, size, now);
  is_run_ = headers != nullptr && neighbours_.outbox().empty();
  if (!is_run_) {
    rooms.front() = reserve_uncached(id, flow, size, now);
    return rooms.front().payload != nullptr ? 1 : 0;
  }
  const size_t frame_size = headers->header_size() + size;
  std::array<uint8_t*, net::kLongestRun> all;
  const std::span frames = std::span(all).first(rooms.size());
  route_ = headers->is_looped() ? Route::kLoopback : Route::kWire;
  const size_t count =
      headers->is_looped()
          ? loopback_->reserve_run(
                frame_size, frames.first(std::min(frames.size(), capacity_ - loopback_->size())))
          : port_->reserve_run(frame_size, frames);
  headers->write_all(frames.first(count), rooms);
  return count;
}

void IpHost::commit_run(size_t used) {
  if (used == 0) return;
  if (!is_run_) return commit();
  if (route_ == Route::kLoopback) return loopback_->commit_run(used);
  has_unsent_ = true;
  due_ = kAtOnce;
  port_->commit_run(used);
}

[[gnu::flatten, gnu::noinline]] net::Room IpHost::reserve_uncached(net::FlowId id,
                                                                   const net::Flow& flow,
                                                                   size_t size, Time now) {
  const auto room = net::reserve_udp(*this, flow, size, now);
  if (room && id != net::FlowId::kNone && now < template_.expiry())
    udp_headers_.learn(id, reserved_, size, template_.is_looped(), template_.expiry());
  return net::Room::of(room);
}

MutableBytes IpHost::reserve_frame(bool is_looped, size_t size) {
  route_ = is_looped ? Route::kLoopback : Route::kWire;
  return reserved_ = is_looped ? reserve_loopback(size) : port_->reserve(size);
}

void IpHost::forget_routes() {
  template_.forget();
  udp_headers_.clear();
}

MutableBytes IpHost::reserve_loopback(size_t frame_size) {
  return loopback_->size() < capacity_ ? loopback_->reserve(frame_size) : MutableBytes();
}

// Every packet has DF, so its IPv4 ID can be 0 (RFC 6864).
[[gnu::noinline]] MutableBytes IpHost::reserve_slow_path(const net::Flow& flow,
                                                         net::Protocol protocol, size_t size,
                                                         Time now) {
  template_.forget();
  net::EthernetHeader ethernet{{}, settings_.mac, net::ether_type(flow.source)};
  reserved_ip_header_size_ = net::ip_header_size(flow.source);
  const size_t frame_size = header_size() + reserved_ip_header_size_ + size;
  reserved_ = route(flow, frame_size, ethernet.destination, now);
  if (reserved_.empty()) return {};
  Writer out(reserved_);
  write_header(out, ethernet, flow.traffic_class);
  net::write_ip(out, {.flow = flow}, protocol, size);
  if (route_ == Route::kLoopback || (route_ == Route::kWire && !flow.destination.is_multicast())) {
    template_.learn(reserved_.first(header_size()), flow, protocol, route_ == Route::kLoopback,
                    now);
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
    route_ = joined_groups_.has(flow.destination) || is_divided() ? Route::kWireAndLoopback
                                                                  : Route::kWire;
    mac = net::multicast_mac(flow.destination);
  } else {
    hop_ = routes().next_hop(flow.destination);
    const net::MacAddress* const known = neighbours_.resolve(hop_, flow.source, now);
    due_ = std::min(due_, neighbours_.outbox().empty() ? next_timer() : kAtOnce);
    route_ = known != nullptr ? Route::kWire : Route::kUnresolved;
    if (known != nullptr) {
      mac = *known;
    } else if (flow.unreliable && neighbours_.is_worth_waiting_for(hop_)) {
      return {};
    }
  }

  if (route_ == Route::kLoopback) return reserve_loopback(frame_size);
  if (route_ == Route::kWireAndLoopback && loopback_->size() >= capacity_) return {};
  if (route_ == Route::kUnresolved) {
    spare_frame_.resize(frame_size);
    return spare_frame_;
  }
  return send_waiting_frames() ? port_->reserve(frame_size) : MutableBytes();
}

// A shared port's owner finds its members' neighbours, and logs those that are silent.
std::optional<std::string> IpHost::describe_silent_neighbour(
    const net::IpAddress& destination) const {
  const net::IpAddress hop = routes().next_hop(destination);
  if (is_member() || is_own(destination) || neighbours_.knows(hop)) return std::nullopt;
  return net::describe_silent_hop(hop, destination, "the DPDK port");
}

bool IpHost::offload_checksum() {
  if (route_ != Route::kWire || !port_->offloads_checksums()) return false;
  port_->offload_checksum(header_size(), reserved_ip_header_size_);
  return true;
}

void IpHost::commit() {
  if (route_ == Route::kLoopback) return loopback_->commit();
  has_unsent_ = true;
  due_ = kAtOnce;
  route_ == Route::kWire ? port_->commit() : commit_rare_route();
}

[[gnu::noinline]] void IpHost::commit_rare_route() {
  if (route_ == Route::kUnresolved) return neighbours_.hold(hop_, std::exchange(spare_frame_, {}));
  loopback_->push(reserved_);
  port_->commit();
}

void IpHost::lose() {
  due_ = kAtOnce;
  if (route_ != Route::kLoopback && route_ != Route::kUnresolved) port_->lose();
}

void IpHost::flush(IpReceiver* receiver, Time now) {
  if (has_unsent_ || now >= due_) flush_port(receiver, now);
}

[[gnu::noinline]] void IpHost::flush_port(IpReceiver* receiver, Time now) {
  if (now >= next_timer()) run_timers(receiver, now);
  const bool all_queued = neighbours_.outbox().empty() || send_waiting_frames();
  Time retry = port_->on_time(now);
  if (!port_->flush() || !all_queued) retry = std::min(retry, now + kRetryPause);
  has_unsent_ = retry != kNever;
  due_ = std::min(retry, next_timer());
}

[[gnu::noinline]] void IpHost::run_timers(IpReceiver* receiver, Time now) {
  forget_routes();
  for (const Frame& frame : neighbours_.run_timers(now)) {
    net::DeliveryError error{EHOSTUNREACH};
    if (receiver != nullptr &&
        net::parse_quoted_packet(Bytes(frame).subspan(header_size()), error)) {
      receiver->on_error(error);
    }
  }
  for (const net::GroupMessage& message : joined_groups_.run_timers(now)) announce(message);
}

size_t IpHost::header_size() const {
  return net::kEthernetHeaderSize + (settings_.vlan != 0 ? net::kVlanTagSize : 0);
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
    has_unsent_ = true;
    due_ = kAtOnce;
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

}  // namespace softrnic::link
