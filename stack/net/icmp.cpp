#include "stack/net/icmp.hpp"

#include <cerrno>

#include "stack/net/checksum.hpp"

namespace softrnic::net {
namespace {

constexpr size_t kHeaderSize = 8;
constexpr size_t kChecksumOffset = 2;
/// RFC 792: an error quotes at least this much of the transport header.
constexpr size_t kQuotedSize = 8;

namespace v4 {
enum Type : uint8_t { kEchoReply = 0, kUnreachable = 3, kEcho = 8, kTimeExceeded = 11 };
enum Code : uint8_t { kNetwork = 0, kHost = 1, kProtocol = 2, kPort = 3, kFragmentationNeeded = 4 };
constexpr uint8_t kParameterProblem = 12;
constexpr size_t kProtocolOffset = 9;
constexpr size_t kSourceOffset = 12;
}  // namespace v4

namespace v6 {
enum Type : uint8_t { kUnreachable = 1, kTooBig, kTimeExceeded, kParameterProblem };
enum Code : uint8_t { kNoRoute = 0, kUnknownNextHeader = 1, kAddress = 3, kPort = 4 };
constexpr uint8_t kEcho = 128;
constexpr uint8_t kEchoReply = 129;
constexpr size_t kProtocolOffset = 6;
constexpr size_t kSourceOffset = 8;
}  // namespace v6

uint16_t checksum(const Flow& flow, Bytes message) {
  return flow.source.is_v4() ? internet_checksum(message)
                             : transport_checksum(flow, Protocol::kIcmpv6, message);
}

int errno_of_v4(const IcmpMessage& message) {
  if (message.type == v4::kTimeExceeded) return EHOSTUNREACH;
  if (message.type == v4::kParameterProblem) return EPROTO;
  if (message.type != v4::kUnreachable) return 0;
  if (message.code == v4::kFragmentationNeeded) return EMSGSIZE;
  if (message.code == v4::kPort || message.code == v4::kProtocol) return ECONNREFUSED;
  return message.code == v4::kNetwork ? ENETUNREACH : EHOSTUNREACH;
}

int errno_of_v6(const IcmpMessage& message) {
  if (message.type == v6::kTimeExceeded) return EHOSTUNREACH;
  if (message.type == v6::kParameterProblem) return EPROTO;
  if (message.type == v6::kTooBig) return EMSGSIZE;
  if (message.type != v6::kUnreachable) return 0;
  if (message.code == v6::kPort) return ECONNREFUSED;
  return message.code == v6::kNoRoute ? ENETUNREACH : EHOSTUNREACH;
}

Bytes quote(const Flow& flow, Bytes packet) {
  const size_t room = least_mtu(flow.source) - ip_header_size(flow.source) - kHeaderSize;
  return packet.first(std::min(packet.size(), room));
}

}  // namespace

// The packet is ours, so it has neither options nor extension headers.
bool parse_quoted_packet(Bytes packet, DeliveryError& error) {
  const bool is_v4 = !packet.empty() && packet[0] >> 4 == 4;
  if (packet.size() < (is_v4 ? kIpv4HeaderSize : kIpv6HeaderSize) + kQuotedSize) return false;
  error.protocol = Protocol(packet[is_v4 ? v4::kProtocolOffset : v6::kProtocolOffset]);
  Reader in(packet.subspan(is_v4 ? v4::kSourceOffset : v6::kSourceOffset));
  error.flow.source = IpAddress(in.take(is_v4 ? 4 : 16));
  error.flow.destination = IpAddress(in.take(is_v4 ? 4 : 16));
  error.flow.source_port = in.u16();
  error.flow.destination_port = in.u16();
  error.sequence = in.u32();
  return true;
}

size_t IcmpMessage::size() const { return kHeaderSize + body.size(); }

std::optional<Drop> parse_icmp(const Datagram& datagram, IcmpMessage& message) {
  if (datagram.payload.size() < kHeaderSize) return Drop::kTruncated;
  if (checksum(datagram.flow, datagram.payload) != 0) return Drop::kBadChecksum;
  Reader in(datagram.payload);
  message.type = in.u8();
  message.code = in.u8();
  in.u16();
  message.parameter = in.u32();
  message.body = in.rest();
  return std::nullopt;
}

void write_icmp(Writer& out, const Flow& flow, const IcmpMessage& message) {
  const MutableBytes whole = out.rest().first(message.size());
  out.u8(message.type);
  out.u8(message.code);
  out.u16(0);
  out.u32(message.parameter);
  out.bytes(message.body);
  Writer(whole.subspan(kChecksumOffset)).u16(checksum(flow, whole));
}

std::optional<IcmpMessage> echo_reply(const Flow& flow, const IcmpMessage& message) {
  const bool is_v4 = flow.source.is_v4();
  if (message.type != (is_v4 ? uint8_t{v4::kEcho} : v6::kEcho)) return std::nullopt;
  return IcmpMessage{is_v4 ? uint8_t{v4::kEchoReply} : v6::kEchoReply, 0, message.parameter,
                     message.body};
}

std::optional<DeliveryError> delivery_error(const Flow& flow, const IcmpMessage& message) {
  const bool is_v4 = flow.source.is_v4();
  DeliveryError error{is_v4 ? errno_of_v4(message) : errno_of_v6(message),
                      is_v4 ? message.parameter & 0xffff : message.parameter};
  if (error.code == 0 || !parse_quoted_packet(message.body, error)) return std::nullopt;
  return error;
}

IcmpMessage port_unreachable(const Flow& flow, Bytes packet) {
  if (flow.source.is_v4()) return {v4::kUnreachable, v4::kPort, 0, quote(flow, packet)};
  return {v6::kUnreachable, v6::kPort, 0, quote(flow, packet)};
}

IcmpMessage protocol_unreachable(const Flow& flow, Bytes packet) {
  if (flow.source.is_v4()) return {v4::kUnreachable, v4::kProtocol, 0, quote(flow, packet)};
  return {v6::kParameterProblem, v6::kUnknownNextHeader, v6::kProtocolOffset, quote(flow, packet)};
}

IcmpMessage error_message(const DeliveryError& error, std::array<uint8_t, 48>& room) {
  Writer out(room);
  write_ip(out, {.flow = error.flow}, error.protocol, kQuotedSize);
  out.u16(error.flow.source_port);
  out.u16(error.flow.destination_port);
  out.u32(error.sequence);
  const Bytes body = Bytes(room).first(room.size() - out.rest().size());
  const auto either = [&](uint8_t type4, uint8_t code4, uint8_t type6, uint8_t code6) {
    return error.flow.source.is_v4() ? IcmpMessage{type4, code4, error.mtu, body}
                                     : IcmpMessage{type6, code6, error.mtu, body};
  };
  switch (error.code) {
    case EMSGSIZE:
      return either(v4::kUnreachable, v4::kFragmentationNeeded, v6::kTooBig, 0);
    case ECONNREFUSED:
      return either(v4::kUnreachable, v4::kPort, v6::kUnreachable, v6::kPort);
    case ENETUNREACH:
      return either(v4::kUnreachable, v4::kNetwork, v6::kUnreachable, v6::kNoRoute);
    case EPROTO:
      return either(v4::kParameterProblem, 0, v6::kParameterProblem, 0);
    default:
      return either(v4::kUnreachable, v4::kHost, v6::kUnreachable, v6::kAddress);
  }
}

}  // namespace softrnic::net
