// DDP segments and the RDMAP headers in them (RFC 5041, 5040 and 7306), as values and on the wire.
#pragma once

#include <optional>
#include <string_view>

#include "ddp/cause.hpp"
#include "stack/base/bytes.hpp"

namespace softrnic::ddp {

inline constexpr size_t kTaggedHeaderSize = 14;
inline constexpr size_t kUntaggedHeaderSize = 18;
inline constexpr size_t kImmediateDataSize = 8;

enum class Opcode : uint8_t {
  kWrite,
  kReadRequest,
  kReadResponse,
  kSend,
  kSendInvalidate,
  kSendSolicited,
  kSendSolicitedInvalidate,
  kTerminate,
  kImmediate,
  kImmediateSolicited,
  kAtomicRequest,
  kAtomicResponse,
};

/// Each untagged queue numbers its messages from 1.
enum Queue : uint8_t { kSendQueue, kRequestQueue, kTerminateQueue, kAtomicQueue, kQueueCount };

struct OpcodeInfo {
  std::string_view name;
  /// A tagged message has no queue.
  std::optional<Queue> queue;
  bool solicited = false;
  bool invalidates = false;
};

/// The table is indexed by opcode. The rest of the four bits' values have no meaning.
inline constexpr auto kOpcodes = std::to_array<OpcodeInfo>({
    {"Write", std::nullopt},
    {"Read Request", kRequestQueue},
    {"Read Response", std::nullopt},
    {"Send", kSendQueue},
    {"Send with Invalidate", kSendQueue, false, true},
    {"Send with SE", kSendQueue, true},
    {"Send with SE and Invalidate", kSendQueue, true, true},
    {"Terminate", kTerminateQueue},
    {"Immediate Data", kSendQueue},
    {"Immediate Data with SE", kSendQueue, true},
    {"Atomic Request", kRequestQueue},
    {"Atomic Response", kAtomicQueue},
});

constexpr Opcode send_opcode(bool solicited, bool invalidates) {
  return Opcode(uint8_t(Opcode::kSend) + (solicited ? 2 : 0) + (invalidates ? 1 : 0));
}

struct Header {
  Opcode opcode{};
  bool last = true;
  /// The STag names a tagged segment's buffer, or the key that a Send invalidates.
  uint32_t stag = 0;
  /// This is the tagged offset (TO), or an untagged segment's message offset (MO).
  uint64_t offset = 0;
  uint32_t msn = 0;

  const OpcodeInfo& info() const { return kOpcodes[size_t(opcode)]; }
  bool tagged() const { return !info().queue; }
  size_t size() const { return tagged() ? kTaggedHeaderSize : kUntaggedHeaderSize; }
  bool operator==(const Header&) const = default;
};

struct Segment : Header {
  Bytes payload;
};

/// Returns why the ULPDU is no segment, or nothing. It checks the versions, and that the opcode
/// suits the buffer model and the queue.
std::optional<Cause> parse_segment(Bytes ulpdu, Segment& segment);
void write_header(Writer& out, const Header& header);
/// The same at the front of an FPDU, behind MPA's length field.
void write_length_and_header(Writer& out, size_t ulpdu_size, const Header& header);

/// Returns the DDP header at the front of a ULPDU, valid or not, or no bytes if it is cut short.
Bytes raw_header(Bytes ulpdu);

// The payload of these messages is one RDMAP header. Each `read` needs kSize bytes.

struct ReadRequest {
  static constexpr size_t kSize = 28;
  static ReadRequest read(Reader in);
  void write(Writer& out) const;

  uint32_t sink_stag = 0;
  uint64_t sink_offset = 0;
  uint32_t length = 0;
  uint32_t source_stag = 0;
  uint64_t source_offset = 0;
};

enum class AtomicOperation : uint8_t { kFetchAdd = 0, kCompareSwap = 2 };

struct AtomicRequest {
  static constexpr size_t kSize = 52;
  static AtomicRequest read(Reader in);
  void write(Writer& out) const;

  /// Returns what the target word becomes (RFC 7306 section 5.1).
  uint64_t apply_to(uint64_t original) const;

  AtomicOperation operation{};
  uint32_t id = 0;
  uint32_t stag = 0;
  uint64_t offset = 0;
  uint64_t add_or_swap = 0;
  /// The mask marks the top bit of each field in an addition, and the bits to replace in a swap.
  uint64_t add_or_swap_mask = 0;
  uint64_t compare = 0;
  uint64_t compare_mask = UINT64_MAX;
};

struct AtomicResponse {
  static constexpr size_t kSize = 12;
  static AtomicResponse read(Reader in) { return {in.u32(), in.u64()}; }
  void write(Writer& out) const;

  uint32_t id = 0;
  uint64_t original = 0;
};

/// Returns the payload size that a message must have, if its opcode fixes one.
std::optional<size_t> fixed_size(Opcode opcode);

}  // namespace softrnic::ddp
