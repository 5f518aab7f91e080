// The transport headers of a RoCE packet, as a plain value and on the wire.
#pragma once

#include <optional>

#include "rocev2/wire/opcode.hpp"
#include "rocev2/wire/psn.hpp"
#include "stack/base/bytes.hpp"
#include "stack/base/counters.hpp"

namespace softrnic::roce {

inline constexpr uint16_t kUdpPort = 4791;
/// Every packet to a multicast group has this destination QP.
inline constexpr uint32_t kMulticastQp = 0xffffff;

/// This bit shares a word with the PSN.
inline constexpr uint32_t kAckRequestBit = 0x8000'0000;

/// A CNP has this bit in `Headers::congestion`, and this many zeros behind its BTH.
inline constexpr uint8_t kBecn = 0x40;
inline constexpr size_t kCnpReservedSize = 16;

enum class NakCode : uint8_t { kSequence, kInvalidRequest, kRemoteAccess, kRemoteOperation };

/// The first byte of an AETH holds a kind, and five bits whose meaning depends on the kind.
class Syndrome {
 public:
  enum class Kind : uint8_t { kAck, kRnrNak, kReserved, kNak };

  constexpr Syndrome() = default;
  constexpr explicit Syndrome(uint8_t byte) : byte_(byte) {}

  /// Credit code 31 tells the requester that we do not count receive credits.
  static constexpr Syndrome ack() { return Syndrome(0x1f); }
  static constexpr Syndrome rnr_nak(uint8_t timer) { return Syndrome(0x20 | timer); }
  static constexpr Syndrome nak(NakCode code) { return Syndrome(0x60 | uint8_t(code)); }

  constexpr uint8_t byte() const { return byte_; }
  constexpr Kind kind() const { return Kind(byte_ >> 5 & 3); }
  constexpr uint8_t value() const { return byte_ & 0x1f; }
  constexpr bool operator==(const Syndrome&) const = default;

 private:
  uint8_t byte_ = 0;
};

/// A RETH names this memory at the responder. An AtomicETH has no length.
struct RemoteRange {
  uint64_t address = 0;
  uint32_t rkey = 0;
  uint32_t length = 0;

  bool operator==(const RemoteRange&) const = default;
};

/// This holds the BTH and every extended header. The opcode says which of them count.
struct Headers {
  Opcode opcode{};
  bool solicited = false;
  /// Hardware sets MigReq when there is no alternate path; rxe leaves it clear.
  bool migrated = true;
  bool ack_request = false;
  /// This byte holds FECN, BECN and six reserved bits, which the ICRC leaves out.
  uint8_t congestion = 0;
  Syndrome syndrome;
  uint16_t pkey = 0xffff;
  uint32_t destination_qp = 0;
  Psn psn;
  uint32_t msn = 0;
  uint32_t qkey = 0;
  uint32_t source_qp = 0;
  /// This holds ImmDt's immediate data, the IETH's key to invalidate, or the FETH.
  uint32_t immediate = 0;
  RemoteRange remote;
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  /// An atomic found this value in the target word.
  uint64_t original = 0;
  /// An XRC request goes to this SRQ.
  uint32_t srq = 0;

  const OpcodeInfo& info() const { return info_of(opcode); }
  bool operator==(const Headers&) const = default;
};

struct Packet : Headers {
  /// The payload excludes the padding.
  Bytes payload;
};

/// Returns the length of the UDP payload, from the BTH to the ICRC.
inline size_t packet_size(Opcode opcode, size_t payload_size) {
  return info_of(opcode).header_size + (payload_size + 3) / 4 * 4 + kIcrcSize;
}

/// Returns why the bytes are no packet, or nothing. It does not look at the ICRC.
std::optional<Drop> parse_packet(Bytes bytes, Packet& packet);
/// The same for bytes that have at least a BTH and an ICRC, and begin with this opcode.
std::optional<Drop> parse_packet(Opcode opcode, Bytes bytes, Packet& packet);
/// Turns a packet into another, which has the same size and the same BTH up to its PSN.
void parse_follower(Bytes bytes, Packet& packet);

/// Writes the headers and the padding into `packet_size` bytes, and returns the payload's place.
MutableBytes write_packet(MutableBytes bytes, const Headers& headers, size_t payload_size);

}  // namespace softrnic::roce
