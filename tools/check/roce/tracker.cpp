#include "tools/check/roce/tracker.hpp"

namespace softrnic::check {
namespace {

using roce::Opcode;
using roce::Service;
using roce::Syndrome;
using Icrc = RocePacket::Icrc;

bool is_datagram(const RocePacket& packet) { return service_of(packet.opcode) == Service::kUd; }

LaneKey key_of(const Cargo& cargo, const RocePacket& packet) {
  return {cargo.flow.source, cargo.flow.destination, packet.destination_qp, packet.source_qp};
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

Row row_for(const RocePacket& packet, Novelty novelty) {
  constexpr auto kNovelty =
      std::to_array<unsigned>({Row::kFresh, Row::kFresh | Row::kLate, Row::kResent, Row::kCopy});
  const roce::OpcodeInfo& info = packet.info();
  Row row{
      .sequence = packet.psn.value(), .key = packet.remote.rkey, .size = uint16_t(packet.size())};
  unsigned flags = kNovelty[size_t(novelty)];
  if (packet.known != RocePacket::Known::kNothing && packet.opcode != Opcode::kCnp) {
    flags |= Row::kHasSequence;
  }
  if (info.is_response()) flags |= Row::kResponse;
  if (packet.syndrome.kind() != Syndrome::Kind::kAck) flags |= Row::kRefusal;
  if (info.has(roce::kReth) || info.has(roce::kAtomicEth)) flags |= Row::kHasKey;
  if (info.has(roce::kReth)) flags |= Row::kHasLength;
  if (info.has(roce::kAeth)) flags |= Row::kHasMsn;
  row.detail = info.has(roce::kAeth) ? packet.msn : packet.remote.length;
  row.flags = uint16_t(flags);
  return row;
}

}  // namespace

RoceTracker::RoceTracker(Ledger& ledger)
    : ledger_(ledger), context_{ledger}, directory_(context_), handshakes_(ledger, directory_) {}

void RoceTracker::take(const Cargo& cargo, Stamp stamp) {
  const size_t whole = cargo.bytes.size;
  const bool sound = cargo.kind == Cargo::Kind::kRoce;
  size_t segment = sound && exceeds_any_mtu(cargo) ? find_segment_size(cargo) : whole;
  if (segment == whole) {
    RocePacket packet = decoder_.decode(cargo, cargo.bytes, stamp, false);
    if (sound && packet.icrc != Icrc::kRight) segment = find_segment_size(cargo);
    if (segment == whole) return take_packet(cargo, packet);
  }
  for (Slice rest = cargo.bytes; rest.size != 0; rest = rest.after(segment)) {
    RocePacket packet = decoder_.decode(cargo, rest.first(segment), stamp, true);
    take_packet(cargo, packet);
  }
}

void RoceTracker::take_packet(const Cargo& cargo, RocePacket& packet) {
  if (!packet.defect && packet.known == RocePacket::Known::kAll) {
    packet.defect = check_syndrome(packet);
  }
  RoceLane* lane = packet.known == RocePacket::Known::kNothing
                       ? nullptr
                       : directory_.find(key_of(cargo, packet));
  if (!can_follow(cargo, packet, lane)) {
    if (!packet.foreign) context_.unusable_frame = packet.stamp.frame;
    Row row = row_for(packet, Novelty::kNew);
    row.flags &= uint16_t(~Row::kFresh);
    return record(cargo, packet, lane, packet.label(), row);
  }
  if (packet.destination_qp == roce::cm::kManagementQp && take_management(cargo, packet)) return;

  if (lane != nullptr && !packet.info().is_response() && !is_datagram(packet) &&
      packet.opcode != Opcode::kCnp && lane->exchange.is_restart(packet)) {
    const Lane& old = lane->lane;
    if (old.source.qp)
      directory_.forget({old.destination.address, old.source.address, *old.source.qp});
    lane = nullptr;
  }
  if (lane == nullptr) lane = open_lane(cargo, packet);
  Novelty novelty = Novelty::kNew;
  if (lane != nullptr && is_copy(*lane, packet)) {
    novelty = Novelty::kCopy;
    ledger_.count(Topic::kDuplicate, &lane->lane, packet.stamp);
  } else if (lane != nullptr) {
    novelty = follow(*lane, packet);
  }
  const bool is_shown = ledger_.trace || packet.icrc == Icrc::kWrong;
  record(cargo, packet, lane, is_shown ? packet.label() : "",
         is_shown ? row_for(packet, novelty) : Row());
}

// A receiver drops a packet with a wrong ICRC, and any of its fields may be the damaged one. But
// if all of a host's ICRCs are wrong, as behind a NAT, its connections are still worth following.
bool RoceTracker::can_follow(const Cargo& cargo, const RocePacket& packet,
                             const RoceLane* lane) const {
  if (packet.known != RocePacket::Known::kAll || packet.defect) return false;
  if (packet.icrc != Icrc::kWrong) return true;
  return (lane == nullptr || !lane->vouched) && !vouched_.contains(cargo.flow.source);
}

bool RoceTracker::take_management(const Cargo& cargo, RocePacket& packet) {
  if (!is_datagram(packet)) return false;
  if (packet.snapped) {
    packet.known = RocePacket::Known::kBth;
    record(cargo, packet, management_lane(cargo, packet), "MAD", {});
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
    record(cargo, packet, nullptr, "MAD", {});
    return true;
  }
  const bool refusal = message.kind == roce::cm::Kind::kRej;
  RoceLane* lane = handshakes_.on_message(message, cargo, packet.stamp);
  if (lane == nullptr) {
    lane = management_lane(cargo, packet);
    if (refusal && lane != nullptr) handshakes_.on_reject(lane->lane, message, packet.stamp);
  }
  record(cargo, packet, lane, fmt::format("CM {}", name_of(message.kind)),
         {.flags = uint16_t(refusal ? Row::kRefusal : 0)});
  return true;
}

RoceLane* RoceTracker::management_lane(const Cargo& cargo, const RocePacket& packet) {
  RoceLane* lane = directory_.find(key_of(cargo, packet));
  if (lane == nullptr) lane = open_lane(cargo, packet);
  if (lane != nullptr) lane->lane.service = "CM";
  return lane;
}

RoceLane* RoceTracker::open_lane(const Cargo& cargo, const RocePacket& packet) {
  if (!ledger_.has_room(1)) {
    ++ledger_.unchecked.untracked;
    return nullptr;
  }
  const LaneKey key = key_of(cargo, packet);
  Endpoint source{key.source};
  if (is_datagram(packet)) source.qp = key.source_qp;
  RoceLane& lane =
      directory_.open(cargo.grh.empty() ? Transport::kRoceV2 : Transport::kRoceV1,
                      service_name(packet), source, {key.destination, key.qp}, packet.stamp);
  lane.udp_source_port = cargo.flow.source_port;
  if (is_datagram(packet)) {
    RoceLane* const back = directory_.find({key.destination, key.source, key.source_qp, key.qp});
    if (back != nullptr) Directory::pair(lane, *back, Pairing::kAddress);
  }
  directory_.file(key, lane);
  return &lane;
}

// A mirror of two ports, or `tcpdump -i any` on a bond or bridge, shows each packet twice.
bool RoceTracker::is_copy(RoceLane& lane, const RocePacket& packet) {
  const RoceLane::Sighting sighting{packet.opcode, packet.psn,    packet.syndrome,
                                    packet.ip_id,  packet.size(), packet.remote};
  const Stamp last = lane.lane.last;
  const bool prompted = lane.peer != nullptr && lane.peer->lane.last.frame > last.frame;
  return std::exchange(lane.latest, sighting) == sighting && !prompted &&
         packet.opcode != Opcode::kCnp && packet.stamp.time - last.time < kCopyWindow &&
         !(is_datagram(packet) && packet.psn == roce::Psn(0) && packet.ip_id == 0);
}

Novelty RoceTracker::follow(RoceLane& lane, const RocePacket& packet) {
  if (lane.lane.service.empty()) lane.lane.service = service_name(packet);
  if (packet.opcode == Opcode::kCnp) {
    ledger_.note(Topic::kCnp, &lane.lane, packet.stamp, "QP {:#x} is asked to slow down",
                 packet.destination_qp);
    return Novelty::kNew;
  }
  if (packet.info().is_response()) return follow_response(lane, packet);
  if (is_datagram(packet)) {
    // A QP numbers its datagrams across all destinations, so a gap in one lane means nothing.
    if (packet.size() > kMostMtu && !packet.snapped) {
      ledger_.note(Topic::kLength, &lane.lane, packet.stamp,
                   "a datagram has {} bytes, but the path MTU is at most 4096", packet.size());
    }
    ++lane.lane.operations[size_t(Work::kSend)];
    lane.lane.carry(packet.size(), packet.stamp.time);
    return Novelty::kNew;
  }
  if (lane.peer == nullptr) directory_.offer(lane, packet);
  return lane.exchange.on_request(packet);
}

Novelty RoceTracker::follow_response(RoceLane& lane, const RocePacket& packet) {
  if (lane.peer == nullptr) {
    directory_.seek_requester(lane, packet);
    if (lane.peer == nullptr) {
      follow_orphan(lane, packet);
      return Novelty::kNew;
    }
    if (const auto early = std::move(lane.early_ack)) lane.peer->exchange.on_response(*early);
  }
  return lane.peer->exchange.on_response(packet);
}

// A response whose request is not in the capture.
void RoceTracker::follow_orphan(RoceLane& lane, const RocePacket& packet) {
  const Syndrome::Kind kind = packet.syndrome.kind();
  if (packet.opcode != Opcode::kAck) return lane.lane.carry(packet.size(), packet.stamp.time);
  if (kind == Syndrome::Kind::kAck) {
    lane.early_ack = std::make_unique<RocePacket>(packet);
    return;
  }
  const Topic topic = kind == Syndrome::Kind::kRnrNak ? Topic::kRnrNak
                      : packet.syndrome.value() == 0  ? Topic::kSequenceNak
                                                      : Topic::kErrorNak;
  const std::string text = fmt::format("{} for PSN {}, whose request is not in the capture",
                                       packet.label(), packet.psn.value());
  ledger_.note(topic, &lane.lane, packet.stamp, "{}", text);
  if (topic == Topic::kErrorNak) lane.lane.fail(packet.stamp.frame, text);
}

void RoceTracker::record(const Cargo& cargo, const RocePacket& packet, RoceLane* roce_lane,
                         std::string_view label, Row row) {
  Lane* const lane = roce_lane != nullptr ? &roce_lane->lane : nullptr;
  if (roce_lane != nullptr) {
    ledger_.see(*lane, packet.stamp);
    if (packet.icrc == Icrc::kRight && !std::exchange(roce_lane->vouched, true)) {
      vouched_.insert(cargo.flow.source);
    }
  }
  if (packet.icrc == Icrc::kWrong) {
    ledger_.note(Topic::kIcrc, lane, packet.stamp,
                 "the ICRC of this {} from {} is wrong, so its receiver drops it", label,
                 cargo.flow.source.to_string());
  } else if (packet.defect) {
    ledger_.note(packet.defect->rule, lane, packet.stamp, "{}", packet.defect->message);
  }
  if (cargo.flow.ecn() == net::Ecn::kCongested) {
    ledger_.count(Topic::kEcnMark, lane, packet.stamp);
    row.flags |= Row::kCongested;
  }
  if (!ledger_.selects(lane)) return;
  ++ledger_.roce_packets;
  if (!packet.defect && packet.icrc == Icrc::kUnchecked) ++ledger_.unchecked.icrcs;
  if (packet.foreign) {
    ++ledger_.unchecked.opcodes;
  } else if (!packet.defect && packet.known != RocePacket::Known::kAll) {
    ++ledger_.unchecked.frames;
  }
  if (ledger_.traces(lane)) ledger_.add_row(lane, packet.stamp, label, row);
}

void RoceTracker::finish() {
  handshakes_.finish();
  for (RoceLane& lane : directory_.lanes()) {
    lane.exchange.finish();
    if (!lane.exchange.pairing_is_sure()) lane.lane.pairing = Pairing::kGuess;
  }
}

}  // namespace softrnic::check
