#include "stack/link/sockets/udp_link.hpp"

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/link/sockets/offloads.hpp"
#include "stack/link/sockets/port_group.hpp"
#include "stack/link/sockets/routes.hpp"
#include "stack/link/sockets/steering.hpp"

namespace softrnic::link {

UdpLink::UdpLink(Slot slot, uint16_t udp_port, uint16_t first_block, SlotAuthority& authority,
                 UdpSender::Reseal reseal, Counters& counters)
    : authority_(authority),
      reseal_(reseal),
      counters_(counters),
      properties_{.udp_port = udp_port,
                  .source_port = slot.source_port,
                  .qpn_prefix = uint8_t(first_block / net::kBlocksInPrefix),
                  .qpn_block = uint8_t(first_block % net::kBlocksInPrefix),
                  .receive_packets = SIZE_MAX,
                  .receive_bytes = receive_buffer_size(slot.socket->get()),
                  .widening = slot.lanes ? uint32_t{kLanes} : 1} {
  properties_.spread_source_port = [this](uint16_t entropy) {
    return ends_->relay ? std::nullopt : source_ports_.choose(entropy);
  };
  properties_.describe_silent_neighbour = [this](const net::Flow& flow) {
    return describe_silent_neighbour(flow.destination, egress_.interface_for(flow));
  };
  blocks_.set(first_block);
  move_to(std::move(slot));
}

void UdpLink::move_to(Slot slot) {
  const int socket = slot.socket->get();
  auto ends = std::make_unique<Ends>(std::move(slot), socket, properties_.udp_port);
  if (ends->slot.relay) {
    ends->relay.emplace(ends->slot.relay->get(), counters_);
  } else {
    ends->sender.emplace(socket, egress_, reseal_, counters_, &source_ports_);
    ends->pacer.emplace(*ends->slot.gauges, socket);
    ends->groups.emplace(socket);
    for (size_t block = 0; block < blocks_.size(); ++block) {
      if (blocks_[block]) ends->pacer->add_block(uint16_t(block));
    }
    for (const net::Group& group : groups_) ends->groups->join(group);
  }
  ends->slot.gauges.reset();
  // Closing lanes renumbers the port's sockets.
  const bool had_lanes = ends_ && ends_->slot.lanes;
  ends_ = std::move(ends);
  answered_census_.reset();
  if (had_lanes) authority_.on_misrouted();
}

void UdpLink::add_block(uint16_t block) {
  if (ends_->pacer && !blocks_[block]) ends_->pacer->add_block(block);
  blocks_.set(block);
}

void UdpLink::set_interfaces(const std::vector<Interface>& all,
                             const std::vector<std::string>& wanted) {
  egress_ = Egress(all);
  for (const Interface& interface : all) {
    if (may_offload_udp_segmentation(interface)) egress_.add_offloading(interface.index);
  }
  if (wanted.empty()) return;
  std::vector<uint32_t> indexes;
  for (const Interface& interface : all) {
    if (std::ranges::count(wanted, interface.name) != 0) indexes.push_back(interface.index);
  }
  only_interfaces_ = std::move(indexes);
}

[[gnu::noinline]] std::optional<net::Outgoing> UdpLink::reserve(const net::Flow& flow, size_t size,
                                                                Time now) {
  if (ends_->relay) return ends_->relay->reserve(flow, size);
  if (flow.unreliable && (flow.source == flow.destination || egress_.is_own(flow.destination))) {
    const uint16_t block = net::block_of(flow.stream);
    if (!ends_->pacer->take_credit(block, size) &&
        !(ends_->sender->flush() && ends_->pacer->renew_credit(block, size, now))) {
      return std::nullopt;
    }
  }
  return ends_->sender->reserve(flow, size);
}

[[gnu::flatten]] net::Room UdpLink::reserve_for(net::FlowId id, const net::Flow& flow, size_t size,
                                                Time now) {
  if (ends_->relay || flow.unreliable) return net::Room::of(reserve(flow, size, now));
  return net::Room::of(ends_->sender->reserve(flow, size, id));
}

[[gnu::flatten]] size_t UdpLink::reserve_run(net::FlowId id, const net::Flow& flow, size_t size,
                                             Time now, std::span<net::Room> rooms) {
  rooms.front() = reserve_for(id, flow, size, now);
  if (rooms.front().payload == nullptr) return 0;
  return ends_->relay || flow.unreliable ? 1 : ends_->sender->extend_reservation(rooms);
}

[[gnu::flatten]] void UdpLink::commit_run(size_t used) {
  if (used != 0) ends_->relay ? ends_->relay->commit() : ends_->sender->commit(used);
}

void UdpLink::flush(Time now) {
  const bool done = ends_->relay ? ends_->relay->flush() : ends_->sender->flush();
  retry_ = done ? kNever : now + kRetryPause;
}

size_t UdpLink::receive(net::DatagramReceiver& receiver, Time now) {
  static constexpr net::Burst kAlone;
  const size_t datagrams = ends_->receiver.receive([&](Arrival& arrival) {
    if (!is_for_the_engine(arrival, now)) return;
    auto& [datagram, envelope, was_steered, is_from_lane, burst] = arrival;
    if (only_interfaces_ && std::ranges::count(*only_interfaces_, datagram.flow.interface) == 0) {
      return counters_.drop(Drop::kOtherInterface);
    }
    const size_t followers =
        receiver.receive_with_followers(datagram, envelope ? kAlone : burst, now);
    burst.rest = burst.rest.subspan(followers);
    if (datagram.payload.size() >= net::Widening::kLongDatagram)
      ends_->long_datagrams += 1 + followers;
  });
  if (ends_->pacer) ends_->pacer->on_read(datagrams == 0);
  if (ends_->long_datagrams >= net::Widening::kReceived && ends_->slot.lanes &&
      !ends_->receiver.is_wide()) {
    widen();
  }
  return datagrams;
}

// Merging costs two more system calls for a lone packet, so short messages alone never start it.
[[gnu::cold]] void UdpLink::widen() try {
  ends_->receiver.widen(*ends_->slot.lanes);
  authority_.on_widened();
} catch (const Error& error) {
  ends_->slot.lanes.reset();
  log(LogLevel::kInfo, "one socket takes all packets: {}", error.what());
}

// A stray that comes to the wrong process again has no broker to go to. The engine then answers it
// if it is for QP 1, and counts it otherwise.
bool UdpLink::is_for_the_engine(const Arrival& arrival, Time now) {
  const auto& [datagram, envelope, was_steered, is_from_lane, burst] = arrival;
  if (envelope && envelope->kind() == Envelope::Kind::kProbe) {
    if (is_from_lane) return false;
    // The kernel gives the probes past the end of the group to any socket, but they come last.
    if (std::exchange(answered_census_, envelope->census) != envelope->census) {
      authority_.on_probed(envelope->census, envelope->index());
    }
    return false;
  }
  if (envelope) {
    if (blocks_[envelope->block()]) return true;
    report_misrouted(now);
    return envelope->kind() == Envelope::Kind::kStray;
  }
  if (ends_->relay) return false;
  const uint16_t block = destination_block(datagram.payload);
  if (blocks_[block] || datagram.flow.destination.is_multicast()) return true;
  if (was_steered) report_misrouted(now);
  if (send_envelope(ends_->slot.socket->get(), properties_.udp_port,
                    {Envelope::Kind::kStray, 0, block}, datagram)) {
    counters_.add(Counter::kForwardedPackets);
  } else {
    counters_.drop(Drop::kSendFailed);
  }
  return false;
}

void UdpLink::report_misrouted(Time now) {
  if (now < next_report_) return;
  next_report_ = now + 50ms;
  authority_.on_misrouted();
}

// The broker is told in either case, since the next one may relay.
void UdpLink::join(const net::Group& group) {
  authority_.join(group);
  if (ends_->groups) ends_->groups->join(group);
  groups_.insert(group);
}

void UdpLink::leave(const net::Group& group) {
  groups_.extract(group);
  if (ends_->groups) ends_->groups->leave(group);
  authority_.leave(group);
}

}  // namespace softrnic::link
