#include "stack/net/frame.hpp"

#include <bit>
#include <numeric>

namespace softrnic::net {
namespace {

constexpr uint8_t kIpv4WithoutOptions = 0x45;
constexpr uint16_t kFragmentBits = 0x3fff;

// In any byte order, a sound header adds up to a multiple of 0xffff (RFC 1071).
bool has_sound_checksum(Bytes header) {
  const auto words = std::bit_cast<std::array<uint32_t, kIpv4HeaderSize / sizeof(uint32_t)>>(
      Reader(header).array<kIpv4HeaderSize>());
  return std::accumulate(words.begin(), words.end(), uint64_t{0}) % 0xffff == 0;
}

std::optional<Drop> parse_ipv4(Bytes packet, Datagram& datagram, Protocol& protocol) {
  if (packet.size() < kIpv4HeaderSize) return Drop::kTruncated;
  Reader in(packet);
  if (in.u8() != kIpv4WithoutOptions) return Drop::kBadIpHeader;
  if (!has_sound_checksum(packet)) return Drop::kBadIpHeader;
  datagram.flow.traffic_class = in.u8();
  const size_t total_length = in.u16();
  datagram.ip_id = in.u16();
  datagram.ip_flags = in.u16();
  datagram.flow.hop_limit = in.u8();
  protocol = Protocol(in.u8());
  in.u16();
  datagram.flow.source = IpAddress(in.take(4));
  datagram.flow.destination = IpAddress(in.take(4));
  if (total_length < kIpv4HeaderSize) return Drop::kBadIpHeader;
  if (total_length > packet.size()) return Drop::kTruncated;
  if ((datagram.ip_flags & kFragmentBits) != 0) return Drop::kFragment;
  datagram.payload = in.take(total_length - kIpv4HeaderSize);
  return std::nullopt;
}

std::optional<Drop> parse_ipv6(Bytes packet, Datagram& datagram, Protocol& protocol) {
  if (packet.size() < kIpv6HeaderSize) return Drop::kTruncated;
  Reader in(packet);
  const uint32_t first_word = in.u32();
  datagram.flow.traffic_class = uint8_t(first_word >> 20);
  datagram.flow.flow_label = first_word & 0xfffff;
  const size_t payload_length = in.u16();
  protocol = Protocol(in.u8());
  datagram.flow.hop_limit = in.u8();
  datagram.flow.source = IpAddress(in.take(16));
  datagram.flow.destination = IpAddress(in.take(16));
  // A mapped address would let an IPv6 packet pass for an IPv4 peer's.
  if (first_word >> 28 != 6 || datagram.flow.source.is_v4() || datagram.flow.destination.is_v4()) {
    return Drop::kBadIpHeader;
  }
  if (payload_length > in.remaining()) return Drop::kTruncated;
  datagram.payload = in.take(payload_length);
  return std::nullopt;
}

}  // namespace

void write_ethernet(Writer& out, const EthernetHeader& header) {
  out.bytes(header.destination);
  out.bytes(header.source);
  out.u16(uint16_t(header.type));
}

void write_ip(Writer& out, const Datagram& datagram, Protocol protocol, size_t payload_size) {
  const Flow& flow = datagram.flow;
  if (!flow.source.is_v4()) {
    out.u32(6U << 28 | uint32_t{flow.traffic_class} << 20 | flow.flow_label);
    out.u16(uint16_t(payload_size));
    out.u8(uint8_t(protocol));
    out.u8(flow.hop_limit);
    out.bytes(flow.source.gid());
    out.bytes(flow.destination.gid());
    return;
  }
  const MutableBytes header = out.rest().first(kIpv4HeaderSize);
  out.u8(kIpv4WithoutOptions);
  out.u8(flow.traffic_class);
  out.u16(uint16_t(kIpv4HeaderSize + payload_size));
  out.u16(datagram.ip_id);
  out.u16(datagram.ip_flags);
  out.u8(flow.hop_limit);
  out.u8(uint8_t(protocol));
  out.u16(0);
  out.bytes(Bytes(flow.source.gid()).last<4>());
  out.bytes(Bytes(flow.destination.gid()).last<4>());
  Writer(header.subspan(kIpv4ChecksumOffset)).u16(internet_checksum(header));
}

void write_udp_frame(Writer& out, const MacAddress& source, const MacAddress& destination,
                     const Datagram& datagram) {
  const size_t udp_length = kUdpHeaderSize + datagram.payload.size();
  write_ethernet(out, {destination, source, ether_type(datagram.flow.source)});
  write_ip(out, datagram, Protocol::kUdp, udp_length);
  out.u16(datagram.flow.source_port);
  out.u16(datagram.flow.destination_port);
  out.u16(uint16_t(udp_length));
  out.u16(0);
}

std::optional<Drop> parse_ethernet(Reader& in, EthernetHeader& header) {
  if (in.remaining() < kEthernetHeaderSize) return Drop::kTruncated;
  header.destination = in.array<6>();
  header.source = in.array<6>();
  header.type = EtherType(in.u16());
  if (header.type == EtherType::kVlan) {
    if (in.remaining() < kVlanTagSize) return Drop::kTruncated;
    header.vlan = in.u16() & 0xfff;
    header.type = EtherType(in.u16());
  }
  return std::nullopt;
}

std::optional<Drop> parse_ip(Bytes packet, EtherType type, Datagram& datagram, Protocol& protocol) {
  if (type == EtherType::kIpv4) return parse_ipv4(packet, datagram, protocol);
  if (type == EtherType::kIpv6) return parse_ipv6(packet, datagram, protocol);
  return Drop::kOtherProtocol;
}

std::optional<Drop> parse_udp(Datagram& datagram) {
  if (datagram.payload.size() < kUdpHeaderSize) return Drop::kTruncated;
  Reader in(datagram.payload);
  datagram.flow.source_port = in.u16();
  datagram.flow.destination_port = in.u16();
  if (in.u16() != datagram.payload.size()) return Drop::kBadLength;
  in.u16();  // The ICRC does the checksum's job, and a veth leaves the checksum unfinished.
  datagram.payload = in.rest();
  return std::nullopt;
}

}  // namespace softrnic::net
