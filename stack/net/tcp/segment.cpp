#include "stack/net/tcp/segment.hpp"

#include "stack/net/checksum.hpp"

namespace softrnic::net::tcp {
namespace {

enum class Option : uint8_t {
  kEnd = 0,
  kPadding = 1,
  kMss = 2,
  kWindowScale = 3,
  kSackPermitted = 4,
  kSack = 5,
  kTimestamps = 8,
};

constexpr size_t kWord = 4;
constexpr size_t kKindAndLength = 2;
constexpr size_t kSackBlockSize = 8;
constexpr size_t kChecksumOffset = 16;
/// Two bytes of padding, and then the kind and length of the timestamps.
constexpr uint32_t kPaddedTimestamps = 0x0101'080a;

/// An option of a known kind with the wrong length is skipped, as an unknown one is.
void read_option(Option kind, Reader value, Header& header) {
  const size_t size = value.remaining();
  if (kind == Option::kTimestamps && size == 8) {
    header.timestamps = Timestamps{value.u32(), value.u32()};
  } else if (kind == Option::kMss && size == 2) {
    header.mss = value.u16();
  } else if (kind == Option::kWindowScale && size == 1) {
    header.window_scale = value.u8();
  } else if (kind == Option::kSackPermitted && size == 0) {
    header.sack_permitted = true;
  } else if (kind == Option::kSack && size % kSackBlockSize == 0) {
    header.sack.clear();
    while (value.remaining() > 0) {
      header.sack.push_back({Sequence(value.u32()), Sequence(value.u32())});
    }
  }
}

std::optional<Drop> parse_options(Reader in, Header& header) {
  while (in.remaining() > 0) {
    const auto kind = Option(in.u8());
    if (kind == Option::kEnd) break;
    if (kind == Option::kPadding) continue;
    const size_t length = in.remaining() > 0 ? in.u8() : 0;
    if (length < kKindAndLength || length - kKindAndLength > in.remaining()) {
      return Drop::kBadTcpHeader;
    }
    read_option(kind, Reader(in.take(length - kKindAndLength)), header);
  }
  return std::nullopt;
}

/// Pads in front, so that the option ends on a word boundary.
void begin_option(Writer& out, Option kind, size_t value_size) {
  const size_t length = kKindAndLength + value_size;
  for (size_t padded = length; padded % kWord != 0; ++padded) out.u8(uint8_t(Option::kPadding));
  out.u8(uint8_t(kind));
  out.u8(uint8_t(length));
}

void write_options(Writer out, const Header& header) {
  if (header.mss) {
    begin_option(out, Option::kMss, 2);
    out.u16(*header.mss);
  }
  if (header.sack_permitted) begin_option(out, Option::kSackPermitted, 0);
  if (header.timestamps) {
    out.u32(kPaddedTimestamps);
    out.u32(header.timestamps->value);
    out.u32(header.timestamps->echo);
  }
  if (header.window_scale) {
    begin_option(out, Option::kWindowScale, 1);
    out.u8(*header.window_scale);
  }
  if (!header.sack.empty()) begin_option(out, Option::kSack, header.sack.size() * kSackBlockSize);
  for (const Range& block : header.sack) {
    out.u32(block.begin.value());
    out.u32(block.end.value());
  }
}

// Whole words are stored, so that the checksum can load them back without a stall.
void write_up_to_checksum(Writer& out, const auto& header) {
  out.u64(uint64_t{header.source_port} << 48 | uint64_t{header.destination_port} << 32 |
          header.sequence.value());
  out.u64(uint64_t{header.acknowledgment.value()} << 32 | header.size() / kWord << 28 |
          uint64_t{header.flags} << 16 | header.window);
}

void write_header(Writer out, const Header& header) {
  write_up_to_checksum(out, header);
  out.u32(0);
  write_options(out, header);
}

void write_header(Writer out, const PlainHeader& header) {
  write_up_to_checksum(out, header);
  out.u64(kPaddedTimestamps);
  out.u64(uint64_t{header.timestamps.value} << 32 | header.timestamps.echo);
}

void write_unsummed(Writer& out, const auto& header, Bytes payload) {
  write_header(Writer(out.take(header.size())), header);
  out.bytes(payload);
}

void write_summed(Writer& out, const Flow& flow, const auto& header, Bytes payload) {
  const MutableBytes head = out.take(header.size());
  write_header(Writer(head), header);
  uint8_t* const copy = out.take(payload.size()).data();
  Writer(head.subspan(kChecksumOffset))
      .u16(transport_checksum(flow, Protocol::kTcp, head, payload, copy));
}

}  // namespace

size_t Header::size() const {
  return kMinHeaderSize + (mss ? kWord : 0) + (sack_permitted ? kWord : 0) +
         (timestamps ? kTimestampsSize : 0) + (window_scale ? kWord : 0) +
         (sack.empty() ? 0 : kWord + sack.size() * kSackBlockSize);
}

std::optional<PlainHeader> parse_plain_header(Bytes bytes) {
  if (bytes.size() < PlainHeader::size()) return std::nullopt;
  Reader in(bytes);
  PlainHeader header{in.u16(), in.u16(), Sequence(in.u32()), Sequence(in.u32())};
  const uint16_t size_and_flags = in.u16();
  header.flags = uint8_t(size_and_flags);
  header.window = in.u16();
  in.u32();
  if ((size_and_flags & ~kPsh) != (PlainHeader::size() / kWord << 12 | kAck) ||
      in.u32() != kPaddedTimestamps) {
    return std::nullopt;
  }
  header.timestamps = {in.u32(), in.u32()};
  return header;
}

std::optional<Drop> parse_segment(Bytes bytes, Segment& segment) {
  if (bytes.size() < kMinHeaderSize) return Drop::kTruncated;
  Header& header = segment.header;
  Reader in(bytes);
  header.source_port = in.u16();
  header.destination_port = in.u16();
  header.sequence = Sequence(in.u32());
  header.acknowledgment = Sequence(in.u32());
  const size_t header_size = (in.u8() >> 4) * kWord;
  header.flags = in.u8();
  header.window = in.u16();
  in.u32();  // The checksum and the urgent pointer. Urgent data stays in line (RFC 6093).
  if (header_size < kMinHeaderSize) return Drop::kBadTcpHeader;
  if (header_size > bytes.size()) return Drop::kTruncated;
  segment.payload = bytes.subspan(header_size);
  return parse_options(Reader(in.take(header_size - kMinHeaderSize)), header);
}

bool checksum_is_right(const Flow& flow, Bytes bytes) {
  return transport_checksum(flow, Protocol::kTcp, bytes) == 0;
}

void write_unsummed_segment(Writer& out, const Header& header, Bytes payload) {
  write_unsummed(out, header, payload);
}

void write_unsummed_segment(Writer& out, const PlainHeader& header, Bytes payload) {
  write_unsummed(out, header, payload);
}

[[gnu::noinline]] void write_segment(Writer& out, const Flow& flow, const Header& header,
                                     Bytes payload) {
  write_summed(out, flow, header, payload);
}

void write_segment(Writer& out, const Flow& flow, const PlainHeader& header, Bytes payload) {
  write_summed(out, flow, header, payload);
}

}  // namespace softrnic::net::tcp
