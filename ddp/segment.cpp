#include "ddp/segment.hpp"

namespace softrnic::ddp {
namespace {

constexpr uint8_t kTaggedBit = 0x80;
constexpr uint8_t kLastBit = 0x40;
constexpr uint8_t kDdpVersionBits = 0x03;
constexpr unsigned kRdmapVersionShift = 6;
constexpr uint8_t kOpcodeBits = 0x0f;
constexpr uint8_t kVersion = 1;

/// Returns DDP's control byte and RDMAP's.
uint16_t control_of(const Header& header) {
  const unsigned ddp = (header.tagged() ? kTaggedBit : 0) | (header.last ? kLastBit : 0) | kVersion;
  return uint16_t(ddp << 8 | kVersion << kRdmapVersionShift | uint8_t(header.opcode));
}

void write_position(Writer& out, const Header& header) {
  const std::optional<Queue> queue = header.info().queue;
  if (!queue) return out.u64(header.offset);
  out.u64(uint64_t{*queue} << 32 | header.msn);
  out.u32(uint32_t(header.offset));
}

}  // namespace

Bytes raw_header(Bytes ulpdu) {
  const bool tagged = !ulpdu.empty() && (ulpdu[0] & kTaggedBit) != 0;
  const size_t size = tagged ? kTaggedHeaderSize : kUntaggedHeaderSize;
  return ulpdu.size() >= size ? ulpdu.first(size) : Bytes();
}

std::optional<Cause> parse_segment(Bytes ulpdu, Segment& segment) {
  if (raw_header(ulpdu).empty()) return Cause::kStreamFailure;
  Reader in(ulpdu);
  const uint8_t ddp_control = in.u8();
  const uint8_t rdmap_control = in.u8();
  const bool tagged = (ddp_control & kTaggedBit) != 0;
  segment.last = (ddp_control & kLastBit) != 0;
  segment.stag = in.u32();
  const uint32_t queue = tagged ? 0 : in.u32();
  segment.msn = tagged ? 0 : in.u32();
  segment.offset = tagged ? in.u64() : in.u32();
  segment.payload = in.rest();

  if ((ddp_control & kDdpVersionBits) != kVersion) {
    return tagged ? Cause::kTaggedVersion : Cause::kUntaggedVersion;
  }
  if (queue >= kQueueCount) return Cause::kInvalidQueue;
  if (rdmap_control >> kRdmapVersionShift != kVersion) return Cause::kRdmapVersion;
  if ((rdmap_control & kOpcodeBits) >= kOpcodes.size()) return Cause::kUnexpectedOpcode;
  segment.opcode = Opcode(rdmap_control & kOpcodeBits);
  if (segment.tagged() != tagged || segment.info().queue.value_or(kSendQueue) != queue) {
    return Cause::kUnexpectedOpcode;
  }
  return std::nullopt;
}

void write_header(Writer& out, const Header& header) {
  out.u16(control_of(header));
  out.u32(header.stag);
  write_position(out, header);
}

// The CRC loads whole words, and would wait for one that was stored in parts.
void write_length_and_header(Writer& out, size_t ulpdu_size, const Header& header) {
  out.u64(uint64_t{ulpdu_size} << 48 | uint64_t{control_of(header)} << 32 | header.stag);
  write_position(out, header);
}

std::optional<size_t> fixed_size(Opcode opcode) {
  switch (opcode) {
    case Opcode::kReadRequest:
      return ReadRequest::kSize;
    case Opcode::kAtomicRequest:
      return AtomicRequest::kSize;
    case Opcode::kAtomicResponse:
      return AtomicResponse::kSize;
    case Opcode::kImmediate:
    case Opcode::kImmediateSolicited:
      return kImmediateDataSize;
    default:
      return std::nullopt;
  }
}

ReadRequest ReadRequest::read(Reader in) {
  return {in.u32(), in.u64(), in.u32(), in.u32(), in.u64()};
}

void ReadRequest::write(Writer& out) const {
  out.u32(sink_stag);
  out.u64(sink_offset);
  out.u32(length);
  out.u32(source_stag);
  out.u64(source_offset);
}

AtomicRequest AtomicRequest::read(Reader in) {
  return {AtomicOperation(in.u32() & 0xf),
          in.u32(),
          in.u32(),
          in.u64(),
          in.u64(),
          in.u64(),
          in.u64(),
          in.u64()};
}

void AtomicRequest::write(Writer& out) const {
  out.u32(uint32_t(operation));
  out.u32(id);
  out.u32(stag);
  for (const uint64_t field : {offset, add_or_swap, add_or_swap_mask, compare, compare_mask}) {
    out.u64(field);
  }
}

uint64_t AtomicRequest::apply_to(uint64_t original) const {
  const uint64_t mask = add_or_swap_mask;
  if (operation == AtomicOperation::kFetchAdd) {
    // With the fields' top bits left out, no carry can cross into the next field.
    return ((original & ~mask) + (add_or_swap & ~mask)) ^ ((original ^ add_or_swap) & mask);
  }
  const bool equal = ((original ^ compare) & compare_mask) == 0;
  return equal ? (original & ~mask) | (add_or_swap & mask) : original;
}

void AtomicResponse::write(Writer& out) const {
  out.u32(id);
  out.u64(original);
}

}  // namespace softrnic::ddp
