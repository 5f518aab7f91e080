#include "tools/check/roce/tracker.hpp"

namespace softrnic::check {
namespace {

using roce::Opcode;
using roce::Service;
using roce::Syndrome;
using Icrc = RocePacket::Icrc;

bool is_datagram(const RocePacket& packet) { return service_of(packet.opcode) == Service::kUd; }

bool is_connected_request(const RocePacket& packet) {
  return !packet.info().is_response() && !is_datagram(packet) && packet.opcode != Opcode::kCnp;
}

FlowKey key_of(const IpPayload& ip, const RocePacket& packet) {
  return {ip.flow.source, ip.flow.destination, packet.destination_qp, packet.source_qp};
}

std::string_view service_name(const RocePacket& packet) {
  if (packet.opcode == Opcode::kCnp) return "";
  if (packet.xrc) return "XRC";
  return is_datagram(packet) ? "UD" : service_of(packet.opcode) == Service::kUc ? "UC" : "RC";
}

std::optional<Defect> check_syndrome(const RocePacket& packet) {
  const Syndrome syndrome = packet.syndrome;
  if (!packet.info().has(roce::kAeth) || syndrome.byte() <= Syndrome::ack().byte()) {
    return std::nullopt;
  }
  const bool defined = syndrome.byte() <= Syndrome::rnr_nak(31).byte() ||
                       (syndrome.byte() >= Syndrome::nak(roce::NakCode::kSequence).byte() &&
                        syndrome.byte() <= Syndrome::nak(roce::NakCode::kRemoteOperation).byte());
  if (defined && packet.opcode == Opcode::kAck) return std::nullopt;
  return Defect{Topic::kSyndrome, fmt::format("{} may not have the syndrome {:#04x}",
                                              name_of(packet.opcode), syndrome.byte())};
}

Row row_for(const RocePacket& packet, Arrival arrival) {
  constexpr auto kArrivalFlags =
      std::to_array<unsigned>({Row::kFresh, Row::kFresh | Row::kLate, Row::kResent, Row::kCopy});
  const roce::OpcodeInfo& info = packet.info();
  Row row{
      .sequence = packet.psn.value(), .key = packet.remote.rkey, .size = uint16_t(packet.size())};
  unsigned flags = kArrivalFlags[size_t(arrival)];
  if (packet.known != RocePacket::Known::kNothing && packet.opcode != Opcode::kCnp) {
    flags |= Row::kHasSequence;
  }
  if (info.is_response()) flags |= Row::kResponse;
  if (packet.syndrome.kind() != Syndrome::Kind::kAck) flags |= Row::kRefusal;
  if (info.has(roce::kReth) || info.has(roce::kAtomicEth)) flags |= Row::kHasKey | Row::kHasAddress;
  if (info.has(roce::kLast) && packet.opcode != Opcode::kAck && packet.opcode != Opcode::kCnp) {
    flags |= Row::kEndsMessage;
  }
  if (info.has(roce::kReth)) flags |= Row::kHasLength;
  if (info.has(roce::kAeth)) flags |= Row::kHasMsn;
  row.detail = info.has(roce::kAeth) ? packet.msn : packet.remote.length;
  row.address = packet.remote.address;
  row.flags = uint16_t(flags);
  return row;
}

}  // namespace

RoceTracker::RoceTracker(Ledger& ledger, Lookahead& ahead, Fabric& fabric)
    : ledger_(ledger),
      fabric_(fabric),
      context_{ledger, ahead},
      table_(context_),
      handshakes_(ledger, table_) {}

void RoceTracker::take(const IpPayload& ip, Stamp stamp, Sighting sighting) {
  sighting_ = sighting;
  const size_t whole = ip.bytes.size;
  const bool may_be_several =
      ip.kind == IpPayload::Kind::kRoce && !ip.icrc_is_verified && ip.lrh.empty();
  size_t segment = may_be_several && whole > kMostPacket ? find_segment_size(ip) : whole;
  if (segment == whole) {
    RocePacket packet = decoder_.decode(ip, ip.bytes, stamp, false);
    if (may_be_several && packet.icrc != Icrc::kRight) segment = find_segment_size(ip);
    if (segment == whole) return take_packet(ip, packet);
  }
  for (Slice rest = ip.bytes; rest.size != 0; rest = rest.after(segment)) {
    RocePacket packet = decoder_.decode(ip, rest.first(segment), stamp, true);
    take_packet(ip, packet);
  }
}

void RoceTracker::take_packet(const IpPayload& ip, RocePacket& packet) {
  if (!packet.defect && packet.known == RocePacket::Known::kAll) {
    packet.defect = check_syndrome(packet);
  }
  RoceFlow* flow =
      packet.known == RocePacket::Known::kNothing ? nullptr : table_.find(key_of(ip, packet));
  if (is_second(sighting_)) return take_second_sighting(ip, packet, flow);
  packet.is_downstream = sighting_ == Sighting::kDownstream;
  if (!can_follow(ip, packet, flow)) {
    if (!packet.unknown_headers) context_.unusable_frame = packet.stamp.frame;
    Row row = row_for(packet, Arrival::kNew);
    row.flags &= uint16_t(~Row::kFresh);
    return record(ip, packet, flow, packet.label(), row);
  }
  if (packet.destination_qp == roce::cm::kManagementQp && take_management(ip, packet)) return;

  if (flow != nullptr && is_connected_request(packet) && flow->exchange.is_restart(packet)) {
    table_.release(key_of(ip, packet));
    flow = nullptr;
  }
  if (flow == nullptr) flow = open_flow(ip, packet);
  Arrival arrival = Arrival::kNew;
  if (flow != nullptr && is_copy(*flow, packet)) {
    arrival = Arrival::kCopy;
    ledger_.count(Topic::kDuplicate, &flow->entry, packet.stamp);
  } else if (flow != nullptr) {
    arrival = follow(*flow, packet);
    show_fabric(flow->entry, ip, packet, arrival);
  }
  const bool is_shown = ledger_.trace || packet.icrc == Icrc::kWrong;
  record(ip, packet, flow, is_shown ? packet.label() : "",
         is_shown ? row_for(packet, arrival) : Row());
}

void RoceTracker::take_second_sighting(const IpPayload& ip, const RocePacket& packet,
                                       RoceFlow* flow) {
  std::string label(packet.label());
  Row row = row_for(packet, Arrival::kCopy);
  roce::cm::Message message;
  if (packet.known == RocePacket::Known::kAll && !packet.defect && !packet.snapped &&
      is_datagram(packet) && packet.destination_qp == roce::cm::kManagementQp &&
      !roce::cm::parse_message(packet, message)) {
    if (RoceFlow* const known = handshakes_.flow_of(message, ip)) flow = known;
    label = fmt::format("CM {}", name_of(message.kind));
    row = {.flags = Row::kCopy};
  } else if (flow != nullptr && is_connected_request(packet) && can_follow(ip, packet, flow)) {
    flow->exchange.on_second_sighting(packet);
  }
  ledger_.count_second_sighting(flow != nullptr ? &flow->entry : nullptr, packet.stamp);
  record(ip, packet, flow, label, row);
}

void RoceTracker::show_fabric(Flow& flow, const IpPayload& ip, const RocePacket& packet,
                              Arrival arrival) {
  if (packet.opcode == Opcode::kCnp) {
    if (flow.opposite != nullptr) fabric_.on_cnp(*flow.opposite, packet.stamp);
    return;
  }
  fabric_.on_packet(flow, ip);
  if (packet.opcode == Opcode::kAck || arrival == Arrival::kCopy) return;
  fabric_.on_load(flow, ip, packet.stamp,
                  {packet.size(), !packet.info().has(roce::kLast), arrival == Arrival::kResent});
}

// A receiver drops a packet with a wrong ICRC, and any of its fields may be the damaged one. But
// if all of a host's ICRCs are wrong, as behind a NAT, its connections are still worth following.
bool RoceTracker::can_follow(const IpPayload& ip, const RocePacket& packet,
                             const RoceFlow* flow) const {
  if (packet.known != RocePacket::Known::kAll || packet.defect) return false;
  if (packet.icrc != Icrc::kWrong) return true;
  return (flow == nullptr || !flow->had_right_icrc) &&
         !hosts_with_right_icrc_.contains(ip.flow.source);
}

bool RoceTracker::take_management(const IpPayload& ip, RocePacket& packet) {
  if (!is_datagram(packet)) return false;
  if (packet.snapped) {
    packet.known = RocePacket::Known::kBth;
    record(ip, packet, management_flow(ip, packet), "MAD", {});
    return true;
  }
  roce::cm::Message message;
  const std::optional<Drop> drop = roce::cm::parse_message(packet, message);
  if (drop == Drop::kOtherProtocol) return false;
  if (drop) {
    packet.defect = {Topic::kCmMessage,
                     drop == Drop::kBadQkey
                         ? fmt::format("QP 1 has Q_Key 0x80010000, not {:#x}", packet.qkey)
                         : fmt::format("a MAD is a SEND Only of 256 bytes, not a {} of {}",
                                       packet.label(), packet.size())};
    record(ip, packet, nullptr, "MAD", {});
    return true;
  }
  const bool refusal = message.kind == roce::cm::Kind::kRej;
  RoceFlow* flow = handshakes_.on_message(message, ip, packet.stamp);
  if (flow == nullptr) {
    flow = management_flow(ip, packet);
    if (refusal && flow != nullptr) handshakes_.on_reject(flow->entry, message, packet.stamp);
  }
  record(ip, packet, flow, fmt::format("CM {}", name_of(message.kind)),
         {.flags = uint16_t(refusal ? Row::kRefusal : 0)});
  return true;
}

RoceFlow* RoceTracker::management_flow(const IpPayload& ip, const RocePacket& packet) {
  RoceFlow* flow = table_.find(key_of(ip, packet));
  if (flow == nullptr) flow = open_flow(ip, packet);
  if (flow != nullptr) flow->entry.service = "CM";
  return flow;
}

RoceFlow* RoceTracker::open_flow(const IpPayload& ip, const RocePacket& packet) {
  if (!ledger_.has_room(1)) {
    ++ledger_.unchecked.untracked;
    return nullptr;
  }
  const FlowKey key = key_of(ip, packet);
  Endpoint source{key.source};
  if (is_datagram(packet)) source.qp = key.source_qp;
  RoceFlow& flow = table_.open(transport_of(ip), service_name(packet), source,
                               {key.destination, key.qp}, packet.stamp);
  flow.udp_source_port = ip.flow.source_port;
  if (is_datagram(packet)) {
    RoceFlow* const back = table_.find({key.destination, key.source, key.source_qp, key.qp});
    if (back != nullptr) FlowTable::pair(flow, *back, Pairing::kAddress);
  }
  table_.bind(key, flow);
  return &flow;
}

// Finds a packet that repeats the one before it, too soon for a timer and with nothing to prompt
// it.
bool RoceTracker::is_copy(RoceFlow& flow, const RocePacket& packet) {
  const RoceFlow::Fingerprint fingerprint{packet.opcode,      packet.psn,    packet.syndrome,
                                          packet.ip_id,       packet.size(), packet.remote,
                                          packet.ack_request, packet.msn};
  if (std::exchange(flow.latest, fingerprint) != fingerprint) return false;
  const Stamp last = flow.entry.last;
  const Duration age = packet.stamp.time - last.time;
  const bool prompted = flow.peer != nullptr && flow.peer->entry.last.frame > last.frame;
  if (prompted || packet.opcode == Opcode::kCnp || !context_.is_too_soon_for_a_timer(age) ||
      (is_datagram(packet) && packet.psn == roce::Psn(0) && packet.ip_id == 0)) {
    return false;
  }
  // Each request that is sent again draws a response again.
  if (!packet.info().is_response()) {
    flow.exchange.on_copy();
  } else if (flow.peer == nullptr || flow.peer->exchange.explains_repeat()) {
    return false;
  }
  // The first responses of a capture may answer resends from before it.
  const bool is_early =
      packet.info().is_response() && flow.entry.pairing != Pairing::kCm && flow.entry.packets < 16;
  flow.entry.evidence.doubts_copies |=
      service_of(packet.opcode) == Service::kRc &&
      (is_early || age >= kShortestTimer / 2 || flow.peer == nullptr ||
       ledger_.has_seen(Topic::kRetransmission) || ledger_.has_seen(Topic::kSequenceNak));
  return true;
}

Arrival RoceTracker::follow(RoceFlow& flow, const RocePacket& packet) {
  if (flow.entry.service.empty()) flow.entry.service = service_name(packet);
  if (packet.opcode == Opcode::kCnp) {
    if (flow.peer == nullptr && flow.entry.bytes == 0) table_.seek_requester(flow, packet);
    ledger_.note(Topic::kCnp, &flow.entry, packet.stamp, "QP {:#x} is asked to slow down",
                 packet.destination_qp);
    return Arrival::kNew;
  }
  if (packet.info().is_response()) return follow_response(flow, packet);
  if (is_datagram(packet)) {
    // A QP numbers its datagrams across all destinations, so a gap in one flow means nothing.
    if (packet.size() > kMostMtu && !packet.snapped) {
      ledger_.note(Topic::kLength, &flow.entry, packet.stamp,
                   "a datagram has {} bytes, but the path MTU is at most 4096", packet.size());
    }
    ++flow.entry.operations[size_t(WorkKind::kSend)];
    flow.entry.carry(packet.size(), packet.stamp.time);
    return Arrival::kNew;
  }
  if (flow.peer == nullptr) table_.add_unpaired(flow, packet);
  return flow.exchange.on_request(packet);
}

Arrival RoceTracker::follow_response(RoceFlow& flow, const RocePacket& packet) {
  if (flow.peer == nullptr) {
    table_.seek_requester(flow, packet);
    if (flow.peer == nullptr) {
      follow_unpaired_response(flow, packet);
      return Arrival::kNew;
    }
    if (const auto early = std::move(flow.early_ack)) flow.peer->exchange.on_response(*early);
  }
  return flow.peer->exchange.on_response(packet);
}

// Takes a response whose request is not in the capture.
void RoceTracker::follow_unpaired_response(RoceFlow& flow, const RocePacket& packet) {
  const Syndrome::Kind kind = packet.syndrome.kind();
  if (packet.opcode != Opcode::kAck) return flow.entry.carry(packet.size(), packet.stamp.time);
  if (kind == Syndrome::Kind::kAck) {
    flow.early_acks = flow.early_ack && flow.early_ack->psn == packet.psn ? flow.early_acks + 1 : 1;
    flow.early_ack = std::make_unique<RocePacket>(packet);
    return;
  }
  const Topic topic = kind == Syndrome::Kind::kRnrNak ? Topic::kRnrNak
                      : packet.syndrome.value() == 0  ? Topic::kSequenceNak
                                                      : Topic::kErrorNak;
  const std::string text = fmt::format("{} for PSN {}, whose request is not in the capture",
                                       packet.label(), packet.psn.value());
  ledger_.note(topic, &flow.entry, packet.stamp, "{}", text);
  if (topic == Topic::kErrorNak) flow.entry.fail(packet.stamp, text);
}

void RoceTracker::record(const IpPayload& ip, const RocePacket& packet, RoceFlow* roce_flow,
                         std::string_view label, Row row) {
  Flow* const flow = roce_flow != nullptr ? &roce_flow->entry : nullptr;
  if (roce_flow != nullptr) {
    ledger_.see(*flow, packet.stamp);
    if (packet.icrc == Icrc::kRight && !std::exchange(roce_flow->had_right_icrc, true)) {
      hosts_with_right_icrc_.insert(ip.flow.source);
    }
  }
  if (packet.icrc == Icrc::kWrong) {
    ledger_.note(Topic::kIcrc, flow, packet.stamp,
                 "the ICRC of this {} from {} is wrong, so its receiver drops it", label,
                 ip.flow.source.to_string());
  } else if (packet.defect) {
    ledger_.note(packet.defect->rule, flow, packet.stamp, "{}", packet.defect->message);
  }
  if (ip.flow.ecn() == net::Ecn::kCongested && ip.lrh.empty()) {
    if (sighting_ != Sighting::kSecond) ledger_.count(Topic::kEcnMark, flow, packet.stamp);
    row.flags |= Row::kCongested;
  }
  if (!ledger_.selects(flow)) return;
  ++ledger_.roce_packets;
  if (!packet.defect && packet.icrc == Icrc::kUnchecked) ++ledger_.unchecked.icrcs;
  if (packet.unknown_headers) {
    ++ledger_.unchecked.opcodes;
  } else if (!packet.defect && packet.known != RocePacket::Known::kAll) {
    ++ledger_.unchecked.frames;
  }
  ledger_.add_row(flow, packet.stamp, label, row);
}

void RoceTracker::finish() {
  handshakes_.finish();
  std::set<std::pair<net::IpAddress, net::IpAddress>> routes;
  for (RoceFlow& flow : table_.flows()) {
    table_.seek_unanswered(flow);
    if (flow.entry.packets != 0)
      routes.emplace(flow.entry.source.address, flow.entry.destination.address);
  }
  for (RoceFlow& flow : table_.flows()) {
    const Flow& entry = flow.entry;
    const bool is_local = entry.source.address == entry.destination.address;
    flow.exchange.finish(is_local
                             ? entry.opposite != nullptr
                             : routes.contains({entry.destination.address, entry.source.address}));
  }
}

}  // namespace softrnic::check
