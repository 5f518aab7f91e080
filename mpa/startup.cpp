#include "mpa/startup.hpp"

namespace softrnic::mpa {
namespace {

constexpr uint8_t kMarkersFlag = 0x80;
constexpr uint8_t kCrcFlag = 0x40;
constexpr uint8_t kRejectFlag = 0x20;
constexpr uint8_t kEnhancedFlag = 0x10;

constexpr size_t kEnhancementSize = 4;
constexpr uint32_t kPeerToPeerBit = 0x8000'0000;
constexpr auto kRtrBits = std::to_array<std::pair<Rtr, uint32_t>>(
    {{kSendRtr, 0x4000'0000}, {kWriteRtr, 0x8000}, {kReadRtr, 0x4000}});

Bytes key_of(Role sender) {
  const std::string_view key = sender == Role::kInitiator ? kRequestKey : kReplyKey;
  return {reinterpret_cast<const uint8_t*>(key.data()), key.size()};
}

Enhancement decode(uint32_t word) {
  Enhancement enhancement{(word & kPeerToPeerBit) != 0, kNoRtr,
                          uint16_t(word >> 16 & kUnnegotiated), uint16_t(word & kUnnegotiated)};
  for (const auto& [kind, bit] : kRtrBits) {
    if (enhancement.peer_to_peer && (word & bit) != 0) enhancement.rtr |= kind;
  }
  return enhancement;
}

uint32_t encode(const Enhancement& enhancement) {
  uint32_t word = uint32_t{enhancement.ird} << 16 | enhancement.ord;
  if (enhancement.peer_to_peer) word |= kPeerToPeerBit;
  for (const auto& [kind, bit] : kRtrBits) {
    if ((enhancement.rtr & kind) != 0) word |= bit;
  }
  return word;
}

}  // namespace

std::string_view describe(StartupFault fault) {
  switch (fault) {
    case StartupFault::kIncomplete:
      return "the MPA start-up frame is incomplete";
    case StartupFault::kBadKey:
      return "the stream does not begin with an MPA start-up frame";
    case StartupFault::kBadRevision:
      return "the MPA revision is neither 1 nor 2";
    case StartupFault::kBadLength:
      return "the MPA private data has an impossible length";
  }
  return {};
}

std::optional<StartupFault> parse_startup(Reader& in, Role sender, StartupFrame& frame) {
  const Bytes key = key_of(sender);
  const size_t known = std::min(key.size(), in.remaining());
  if (!std::ranges::equal(key.first(known), in.rest().first(known))) return StartupFault::kBadKey;
  if (in.remaining() < kStartupHeaderSize) return StartupFault::kIncomplete;

  Reader fields(in.rest().subspan(key.size()));
  const uint8_t flags = fields.u8();
  const uint8_t revision = fields.u8();
  const size_t length = fields.u16();
  // In revision 1 the bit is reserved, and so ignored.
  const bool enhanced = revision == 2 && (flags & kEnhancedFlag) != 0;
  if (revision != 1 && revision != 2) return StartupFault::kBadRevision;
  if (length > kMaxPrivateData || (enhanced && length < kEnhancementSize)) {
    return StartupFault::kBadLength;
  }
  if (fields.remaining() < length) return StartupFault::kIncomplete;

  frame = {sender, (flags & kMarkersFlag) != 0, (flags & kCrcFlag) != 0,
           sender == Role::kResponder && (flags & kRejectFlag) != 0, revision};
  Reader data(fields.take(length));
  if (enhanced) frame.enhancement = decode(data.u32());
  frame.private_data.assign(data.rest().begin(), data.rest().end());
  in = fields;
  return std::nullopt;
}

std::vector<uint8_t> build_startup(const StartupFrame& frame) {
  const size_t length = (frame.enhancement ? kEnhancementSize : 0) + frame.private_data.size();
  std::vector<uint8_t> bytes(kStartupHeaderSize + length);
  Writer out(bytes);
  out.bytes(key_of(frame.sender));
  out.u8(uint8_t((frame.markers ? kMarkersFlag : 0) | (frame.crc ? kCrcFlag : 0) |
                 (frame.reject ? kRejectFlag : 0) | (frame.enhancement ? kEnhancedFlag : 0)));
  out.u8(frame.revision);
  out.u16(uint16_t(length));
  if (frame.enhancement) out.u32(encode(*frame.enhancement));
  out.bytes(frame.private_data);
  return bytes;
}

}  // namespace softrnic::mpa
