#include "verbs-provider/shared_port/relay.hpp"

#include <utility>

#include "stack/base/error.hpp"
#include "stack/link/ethernet/ethernet_tcp_link.hpp"
#include "stack/link/ethernet/ip_host_input.hpp"
#include "stack/link/link.hpp"
#include "stack/link/sockets/envelope.hpp"

namespace softrnic::broker {
namespace {

/// The frames that a member sends before the next has its turn.
constexpr size_t kTurn = 16;
constexpr int kResetsInACrowd = 4;
/// TCP gives up only after many seconds.
constexpr Duration kTcpStall = 1s;
constexpr size_t kMostTcpReplies = 4096;
constexpr Duration kSweepInterval = 30s;
constexpr size_t kLongestHeaders =
    net::kEthernetHeaderSize + net::kVlanTagSize + net::kIpv6HeaderSize;

OwnsQp owns_prefix(uint16_t slot) {
  return [slot](uint32_t qp_number) { return qp_number / net::kQpnsInPrefix == slot; };
}

}  // namespace

Relay::Relay(std::unique_ptr<link::FramePort> port, link::EthernetSettings settings,
             Counters& counters)
    : counters_(counters),
      host_(std::move(port), watching(std::move(settings)), counters),
      switchboard_({.udp_port = host_.settings().udp_port}, roce::cm::kPrefixShift,
                   [this](const net::Datagram& /*datagram*/, uint16_t slot) {
                     const auto drop =
                         deliver(uint8_t(slot), *management_packet_, net::Protocol::kUdp);
                     if (drop) counters_.drop(*drop);
                   }),
      headers_(net::kEthernetHeaderSize + host_.settings().mtu) {}

link::EthernetSettings Relay::watching(link::EthernetSettings settings) {
  settings.on_link_change = [this](bool up) {
    link_is_up_ = up;
    for (Member* member : members_) member->rings.set_link(up);
  };
  return settings;
}

// Members.

PortDescription Relay::describe() const {
  const link::EthernetSettings& settings = host_.settings();
  PortDescription description{
      .admitted = true,
      .link_is_up = link_is_up_,
      .mac = settings.mac,
      .udp_port = settings.udp_port,
      .mtu = settings.mtu,
      .capacity = uint32_t(std::min<size_t>(host_.capacity(), link::FrameRing::kSlots)),
      .address_count = uint32_t(settings.addresses.size())};
  std::ranges::copy(settings.addresses, description.addresses.begin());
  return description;
}

// The slot search starts at random, so that a dead process's QP numbers are seldom reused soon.
Relay::Member& Relay::admit(Descriptor& rings) {
  if (members_.size() == kMostMembers)
    refuse(EUSERS, "{} processes share it already", kMostMembers);
  size_t slot = 1 + secure_random() % kMostMembers;
  while (slots_[slot]) slot = slot % kMostMembers + 1;
  rings = link::SharedRings::create(host_.settings().mtu);
  slots_[slot] = std::make_unique<Member>(rings, host_.settings().mtu);
  Member& member = *members_.emplace_back(slots_[slot].get());
  member.rings.set_link(link_is_up_);
  switchboard_.admit(member.cm, uint16_t(slot));
  return member;
}

Answer Relay::serve(Member& member, const Request& request, const Descriptor& passed) try {
  if (request.verb == Verb::kLedger) {
    member.ledger.emplace(passed);
    return {};
  }
  return execute(member, request);
} catch (const Error& error) {
  return Answer::of(error);
}

Answer Relay::execute(Member& member, const Request& request) {
  if (request.verb == Verb::kJoin) {
    if (!request.to.is_multicast()) refuse(EINVAL, "{} is not a group", request.to.to_string());
    if (member.groups.size() == kMostGroups) {
      refuse(ENOMEM, "a process joins at most {} groups on a shared port", kMostGroups);
    }
    host_.join(*member.groups.insert(request.to));
    return {};
  }
  if (request.verb == Verb::kLeave) {
    if (member.groups.extract(request.to)) host_.leave(request.to);
    return {};
  }

  const uint32_t id = request.id;
  if (slot_of(id) != member.cm.slot) refuse(EPERM, "ID {:#x} is another process's", id);
  if (request.verb == Verb::kClaim) {
    if (tcp_.has_claim(id)) refuse(EADDRINUSE, "ID {:#x} is bound already", id);
    if (member.cm.claims.size() + member.tcp_claims.size() >= kMostPorts) {
      refuse(EADDRNOTAVAIL, "a process binds at most {} ports of a shared port", kMostPorts);
    }
    if (request.space == kTcpSpace) {
      const uint16_t port = tcp_.claim(id, request.checked_binding());
      member.tcp_claims.insert(id);
      return {.port = port};
    }
  } else if (request.verb == Verb::kListen && tcp_.has_claim(id)) {
    tcp_.listen(id);
    return {};
  } else if (request.verb == Verb::kRelease && member.tcp_claims.erase(id) != 0) {
    tcp_.release(id);
    return {};
  } else if (request.verb == Verb::kDisconnectOnExit) {
    if (!host_.is_own(request.from) || !is_own_farewell(owns_prefix(member.slot()), request) ||
        member.cm.disconnects_on_exit.size() >= kMostDisconnectsOnExit) {
      refuse(EPERM, "the message to send on exit is not one that the port would send");
    }
  }
  return switchboard_.serve(member.cm, request);
}

void Relay::on_death(Member& member, Time now) {
  const uint8_t slot = member.slot();
  take_from(member, link::FrameRing::kSlots, now);
  switchboard_.on_death(member.cm);
  std::vector<TcpSteering::Reply> resets;
  tcp_.on_death(slot, resets);
  // Nothing answers a reset, and more than one burst may overrun a peer that waits for a core.
  for (int round = resets.size() > roce::cm::DreqPace::kBurst ? kResetsInACrowd : 1; round != 0;
       --round) {
    tcp_replies_.insert(tcp_replies_.end(), resets.begin(), resets.end());
  }
  resume_ = kAtOnce;
  for (const uint32_t id : member.tcp_claims) tcp_.release(id);
  for (const net::IpAddress& group : member.groups) host_.leave(group);
  std::erase(members_, &member);
  slots_[slot].reset();
}

// From the members to the wire.

size_t Relay::transmit(Time now) {
  pushed_back_ = false;
  resume_ = kNever;
  // The peer asks again if one of these finds no room.
  for (const StandIn::Reply& reply : std::exchange(replies_, {})) reply.send(*this, now);
  for (const auto& [flow, message] : std::exchange(map_answers_, {})) {
    link::send_map_message(host_, flow, message, now);
  }
  switchboard_.transmit(*this, now);
  size_t frames = 0;
  for (auto next = members_.begin(); next != members_.end(); ++next) {
    const size_t taken = take_from(**next, kTurn, now);
    frames += taken;
    if (!pushed_back_) continue;
    // Those that have had a turn go to the back.
    std::rotate(members_.begin(), next + (taken != 0 ? 1 : 0), members_.end());
    break;
  }
  for (; !tcp_replies_.empty() && tcp_pace_.next_turn() <= now; tcp_replies_.pop_front()) {
    if (!tcp_output_.send(tcp_replies_.front().flow, tcp_replies_.front().header, {}, now)) break;
    tcp_pace_.on_sent(now);
  }
  if (!tcp_replies_.empty()) resume_ = std::max(now + link::kRetryPause, tcp_pace_.next_turn());
  if (pushed_back_) resume_ = now + link::kRetryPause;
  if (now >= next_sweep_) {
    tcp_.forget_idle(now);
    next_sweep_ = now + kSweepInterval;
  }
  host_.flush(this, now);
  return frames;
}

Time Relay::next_deadline() const {
  Time deadline = std::min({resume_, host_.next_deadline(), switchboard_.next_deadline()});
  if (pushed_back_) return deadline;
  for (Member* const member : members_) {
    if (member->rings.to_owner.has_frame()) deadline = std::min(deadline, member->paused_until);
  }
  return deadline;
}

size_t Relay::take_from(Member& member, size_t most, Time now) {
  link::FrameRing& ring = member.rings.to_owner;
  size_t taken = 0;
  for (; taken < most && now >= member.paused_until && ring.has_frame(); ++taken, ring.pop()) {
    pushed_back_ = !pass_on(member, ring.front(), now);
    if (pushed_back_) break;
  }
  if (taken != 0) ring.release();
  return taken;
}

bool Relay::pass_on(Member& member, Bytes frame, Time now) {
  const auto drop = [this](Drop reason) {
    counters_.drop(reason);
    return true;
  };
  if (frame.size() > headers_.size()) return drop(Drop::kBadLength);
  Writer(headers_).bytes(frame.first(std::min(frame.size(), kLongestHeaders)));
  Reader in(Bytes(headers_).first(frame.size()));
  net::EthernetHeader ethernet;
  net::Datagram datagram;
  net::Protocol protocol{};
  if (const auto reason = net::parse_ethernet(in, ethernet)) return drop(*reason);
  if (const auto reason = net::parse_ip(in.rest(), ethernet.type, datagram, protocol)) {
    return drop(*reason);
  }
  if (datagram.payload.empty() || !host_.is_own(datagram.flow.source))
    return drop(Drop::kNotPermitted);

  const MutableBytes room = host_.reserve(datagram.flow, protocol, datagram.payload.size(), now);
  if (room.empty()) return false;
  if (host_.is_unresolved() && !member.unresolved.allows(now)) {
    member.paused_until = now + 2 * Duration(1s) / kUnresolvedPerSecond;
  }
  Writer(room).bytes(frame.subspan(size_t(datagram.payload.data() - headers_.data()), room.size()));
  datagram.payload = room;
  if (const auto reason = validate(member.slot(), datagram, protocol, now)) return drop(*reason);
  host_.commit();
  counters_.add(Counter::kPacketsSent);
  counters_.add(Counter::kBytesSent, room.size());
  return true;
}

std::optional<Drop> Relay::validate(uint8_t slot, net::Datagram datagram, net::Protocol protocol,
                                    Time now) {
  net::Flow& flow = datagram.flow;
  if (protocol == net::Protocol::kUdp) {
    if (net::Datagram inner = datagram; const auto message = link::map_message_in(inner)) {
      const bool asks = message->kind == net::MapMessage::Kind::kRequest ||
                        message->kind == net::MapMessage::Kind::kAck;
      return asks && message->slot() == slot ? std::nullopt : std::optional(Drop::kNotPermitted);
    }
    if (const auto drop = net::parse_udp(datagram)) return drop;
    if (flow.destination_port != host_.settings().udp_port) return Drop::kNotPermitted;
    return validate_roce(owns_prefix(slot), datagram);
  }
  if (protocol != net::Protocol::kTcp) return Drop::kNotPermitted;
  // A wrong checksum is for the receiver to find.
  datagram.is_verified = true;
  net::tcp::Segment segment;
  if (const auto drop = net::tcp::accept_segment(datagram, segment)) return drop;
  if (!tcp_.note_sent(slot, flow, segment, now)) return Drop::kNotPermitted;
  return std::nullopt;
}

// From the wire to the members.

size_t Relay::receive(Time now) { return host_.receive<IpReceiver>(*this, now); }

std::optional<Drop> Relay::receive(net::Datagram& datagram, net::Protocol protocol,
                                   net::Burst& /*burst*/, Time now) {
  counters_.add(Counter::kPacketsReceived);
  counters_.add(Counter::kBytesReceived, datagram.payload.size());
  if (protocol == net::Protocol::kUdp) return receive_udp(datagram, now);
  if (protocol != net::Protocol::kTcp) return Drop::kOtherProtocol;
  net::tcp::Segment segment;
  if (const auto drop = net::tcp::parse_segment(datagram.payload, segment)) return drop;
  datagram.flow.source_port = segment.header.source_port;
  datagram.flow.destination_port = segment.header.destination_port;
  const uint8_t slot = tcp_.steer(datagram.flow, segment.header, now);
  if (slot == 0) return Drop::kOtherProtocol;
  if (slots_[slot] && slots_[slot]->stalled_for(now) >= kTcpStall &&
      tcp_replies_.size() < kMostTcpReplies) {
    if (const auto reply = tcp_.put_off(datagram.flow, segment)) tcp_replies_.push_back(*reply);
  }
  return deliver(slot, datagram, protocol);
}

std::optional<Drop> Relay::receive_udp(const net::Datagram& datagram, Time now) {
  net::Datagram inner = datagram;
  if (const auto drop = net::parse_udp(inner)) return drop;
  if (inner.flow.destination_port == net::kPortMapperPort &&
      host_.settings().udp_port != net::kPortMapperPort) {
    return receive_map_message(datagram);
  }
  if (inner.flow.destination_port != host_.settings().udp_port) return Drop::kOtherProtocol;
  if (inner.payload.size() < roce::kBthSize) return Drop::kTruncated;
  if (inner.flow.destination.is_multicast()) {
    for (const Member* member : members_) {
      if (!member->groups.contains(inner.flow.destination)) continue;
      const auto drop = deliver(member->slot(), datagram, net::Protocol::kUdp);
      if (drop) counters_.drop(*drop);
    }
    return std::nullopt;
  }
  const uint8_t slot = inner.payload[link::kQpnOffset];
  if (slots_[slot] && answer_if_stopped(*slots_[slot], inner, now)) return std::nullopt;
  if (slot != 0) return deliver(slot, datagram, net::Protocol::kUdp);
  management_packet_ = &datagram;
  switchboard_.receive(inner, now);
  return std::nullopt;
}

std::optional<Drop> Relay::receive_map_message(const net::Datagram& datagram) {
  net::Datagram inner = datagram;
  const auto message = link::map_message_in(inner);
  if (!message) return Drop::kOtherProtocol;
  if (message->kind == net::MapMessage::Kind::kRequest) {
    map_answers_.emplace_back(net::reversed(inner.flow),
                              message->as(net::MapMessage::Kind::kAccept));
    resume_ = kAtOnce;
  } else if (message->kind != net::MapMessage::Kind::kAck) {
    return deliver(message->slot(), datagram, net::Protocol::kUdp);
  }
  return std::nullopt;
}

bool Relay::answer_if_stopped(Member& member, const net::Datagram& datagram, Time now) {
  if (!member.ledger || member.stalled_for(now) < Stall::kNoticed) {
    member.stand_in.reset();
    return false;
  }
  if (!member.stand_in) {
    member.stand_in.emplace(**member.ledger, owns_prefix(member.slot()),
                            net::LinkProperties{.udp_port = host_.settings().udp_port});
  }
  const auto reply = member.stand_in->answer(datagram);
  if (!reply || !host_.is_own(reply->path.flow.source)) return false;
  replies_.push_back(*reply);
  return true;
}

std::optional<Drop> Relay::on_error(const net::DeliveryError& error) {
  const uint8_t slot = error.protocol == net::Protocol::kTcp ? tcp_.sender_of(error.flow) : 0;
  if (slot == 0) return Drop::kClosedPort;
  std::array<uint8_t, 48> quoted{};
  const net::IcmpMessage message = net::error_message(error, quoted);
  const net::Flow flow{error.flow.source, error.flow.source};
  std::vector<uint8_t> payload(message.size());
  Writer out(payload);
  net::write_icmp(out, flow, message);
  return deliver(slot, {.flow = flow, .payload = payload}, net::icmp_protocol(flow.source));
}

std::optional<Drop> Relay::deliver(uint8_t slot, const net::Datagram& datagram,
                                   net::Protocol protocol) {
  if (!slots_[slot]) return Drop::kUnknownQp;
  const net::Flow& flow = datagram.flow;
  const size_t packet_size = net::ip_header_size(flow.source) + datagram.payload.size();
  if (packet_size > host_.settings().mtu) return Drop::kBadLength;
  link::FrameRing& ring = slots_[slot]->rings.to_member;
  Writer out(ring.reserve(net::kEthernetHeaderSize + packet_size, datagram.is_verified));
  if (out.rest().empty()) return Drop::kRingFull;
  const net::MacAddress& mac = host_.settings().mac;
  net::write_ethernet(out, {mac, mac, net::ether_type(flow.source)});
  net::write_ip(out, datagram, protocol, datagram.payload.size());
  out.bytes(datagram.payload);
  ring.commit();
  return std::nullopt;
}

}  // namespace softrnic::broker
