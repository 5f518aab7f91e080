#include "rocev2/wire/packet.hpp"

namespace softrnic::roce {
namespace {

constexpr uint8_t kSolicitedBit = 0x80;
constexpr uint8_t kMigratedBit = 0x40;
constexpr unsigned kPadShift = 4;
constexpr uint8_t kVersionBits = 0x0f;

void read_sequence(Reader& in, Headers& headers) {
  const uint32_t word = in.u32();
  headers.ack_request = (word & kAckRequestBit) != 0;
  headers.psn = Psn(word);
}

void read_extended_headers(Reader& in, const OpcodeInfo& info, Headers& headers) {
  if (info.has(kXrcEth)) headers.srq = in.u32() & 0xffffff;
  if (info.has(kFeth)) headers.immediate = in.u32();
  if (info.has(kDeth)) {
    headers.qkey = in.u32();
    headers.source_qp = in.u32() & 0xffffff;
  }
  if (info.has(kReth)) headers.remote = {in.u64(), in.u32(), in.u32()};
  if (info.has(kAtomicEth)) {
    headers.remote = {in.u64(), in.u32(), 0};
    headers.swap_or_add = in.u64();
    headers.compare = in.u64();
  }
  if (info.has(kAeth)) {
    const uint32_t word = in.u32();
    headers.syndrome = Syndrome(uint8_t(word >> 24));
    headers.msn = word & 0xffffff;
  }
  if (info.has(kAtomicAckEth)) headers.original = in.u64();
  if (info.has(kImmediate) || info.has(kIeth)) headers.immediate = in.u32();
}

void write_extended_headers(Writer& out, const OpcodeInfo& info, const Headers& headers) {
  if (info.has(kXrcEth)) out.u32(headers.srq);
  if (info.has(kFeth)) out.u32(headers.immediate);
  if (info.has(kDeth)) {
    out.u32(headers.qkey);
    out.u32(headers.source_qp);
  }
  if (info.has(kReth) || info.has(kAtomicEth)) {
    out.u64(headers.remote.address);
    out.u32(headers.remote.rkey);
  }
  if (info.has(kReth)) out.u32(headers.remote.length);
  if (info.has(kAtomicEth)) {
    out.u64(headers.swap_or_add);
    out.u64(headers.compare);
  }
  if (info.has(kAeth)) out.u32(uint32_t{headers.syndrome.byte()} << 24 | (headers.msn & 0xffffff));
  if (info.has(kAtomicAckEth)) out.u64(headers.original);
  if (info.has(kImmediate) || info.has(kIeth)) out.u32(headers.immediate);
}

}  // namespace

std::optional<Drop> parse_packet(Bytes bytes, Packet& packet) {
  if (bytes.size() < kBthSize + kIcrcSize) return Drop::kTruncated;
  return parse_packet(Opcode(bytes.front()), bytes, packet);
}

std::optional<Drop> parse_packet(Opcode opcode, Bytes bytes, Packet& packet) {
  Reader in(bytes.first(bytes.size() - kIcrcSize).subspan(sizeof opcode));
  packet.opcode = opcode;
  const uint8_t flags = in.u8();
  packet.solicited = (flags & kSolicitedBit) != 0;
  packet.migrated = (flags & kMigratedBit) != 0;
  packet.pkey = in.u16();
  const uint32_t destination = in.u32();
  packet.congestion = uint8_t(destination >> 24);
  packet.destination_qp = destination & 0xffffff;
  read_sequence(in, packet);

  const OpcodeInfo& info = packet.info();
  if ((flags & kVersionBits) != 0) return Drop::kBadVersion;
  if (info.operation == Operation::kUnknown) return Drop::kBadOpcode;
  if (in.remaining() < info.header_size - kBthSize) return Drop::kTruncated;
  if (info.header_size != kBthSize) read_extended_headers(in, info, packet);

  const size_t pad = flags >> kPadShift & 3;
  const size_t rest = in.remaining();
  if (rest % 4 != 0 || rest < pad || (rest != 0 && !info.has(kPayload))) return Drop::kBadLength;
  packet.payload = in.take(rest - pad);
  return std::nullopt;
}

void parse_follower(Bytes bytes, Packet& packet) {
  Reader in(bytes.subspan(kBthSize - sizeof(uint32_t)));
  read_sequence(in, packet);
  read_extended_headers(in, packet.info(), packet);
  packet.payload = in.take(packet.payload.size());
}

MutableBytes write_packet(MutableBytes bytes, const Headers& headers, size_t payload_size) {
  const size_t pad = -payload_size % 4;
  Writer out(bytes);
  const auto flags = uint32_t((headers.solicited ? kSolicitedBit : 0U) |
                              (headers.migrated ? kMigratedBit : 0U) | pad << kPadShift);
  out.u32(uint32_t(headers.opcode) << 24 | flags << 16 | headers.pkey);
  out.u32(uint32_t{headers.congestion} << 24 | (headers.destination_qp & 0xffffff));
  out.u32((headers.ack_request ? kAckRequestBit : 0) | headers.psn.value());
  const OpcodeInfo& info = headers.info();
  if (info.header_size != kBthSize) write_extended_headers(out, info, headers);
  const MutableBytes payload = out.take(payload_size);
  if (pad != 0) out.zeros(pad);
  return payload;
}

}  // namespace softrnic::roce
