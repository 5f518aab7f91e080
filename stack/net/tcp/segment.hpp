// The TCP header (RFC 9293 3.1) and its options.
#pragma once

#include <boost/container/static_vector.hpp>
#include <optional>

#include "stack/base/counters.hpp"
#include "stack/net/datagram.hpp"

namespace softrnic::net::tcp {

/// A 32-bit sequence number. Order holds only between numbers within half the space of each other.
class Sequence {
 public:
  constexpr Sequence() = default;
  constexpr explicit Sequence(uint32_t value) : value_(value) {}

  constexpr uint32_t value() const { return value_; }
  constexpr Sequence operator+(size_t bytes) const { return Sequence(value_ + uint32_t(bytes)); }
  constexpr Sequence operator-(size_t bytes) const { return Sequence(value_ - uint32_t(bytes)); }
  constexpr Sequence& operator+=(size_t bytes) { return *this = *this + bytes; }
  /// Negative when this number is the older one.
  constexpr int32_t operator-(Sequence other) const { return int32_t(value_ - other.value_); }

  constexpr bool operator==(const Sequence&) const = default;
  // Through `<=>`, GCC 12 would spend five instructions on each of these.
  constexpr bool operator<(Sequence other) const { return *this - other < 0; }
  constexpr bool operator<=(Sequence other) const { return *this - other <= 0; }
  constexpr bool operator>(Sequence other) const { return *this - other > 0; }
  constexpr bool operator>=(Sequence other) const { return *this - other >= 0; }

 private:
  uint32_t value_ = 0;
};

/// A range runs from `begin` up to, but without, `end`.
struct Range {
  Sequence begin;
  Sequence end;

  uint32_t size() const { return uint32_t(end - begin); }
  bool operator==(const Range&) const = default;
};

/// These are TSval and TSecr (RFC 7323 section 3).
struct Timestamps {
  uint32_t value = 0;
  uint32_t echo = 0;

  bool operator==(const Timestamps&) const = default;
};

inline constexpr uint8_t kFin = 0x01;
inline constexpr uint8_t kSyn = 0x02;
inline constexpr uint8_t kRst = 0x04;
inline constexpr uint8_t kPsh = 0x08;
inline constexpr uint8_t kAck = 0x10;

inline constexpr size_t kMinHeaderSize = 20;
/// The timestamps take this many bytes with their padding.
inline constexpr size_t kTimestampsSize = 12;

struct Header {
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  Sequence sequence;
  Sequence acknowledgment;
  uint8_t flags = 0;
  /// The window is as on the wire, not scaled.
  uint16_t window = 0;

  std::optional<uint16_t> mss;
  std::optional<uint8_t> window_scale;
  bool sack_permitted = false;
  std::optional<Timestamps> timestamps;
  /// Only three SACK blocks fit beside timestamps (RFC 2018 section 3).
  boost::container::static_vector<Range, 4> sack;

  /// Whether any of these flags is set.
  bool has(uint8_t any) const { return (flags & any) != 0; }
  /// Returns the size that `write_segment` gives the header. The options must fit in 40 bytes.
  size_t size() const;

  bool operator==(const Header&) const = default;
};

struct Segment {
  Header header;
  Bytes payload;

  /// Returns SEG.LEN, in which a SYN and a FIN each count as one.
  size_t length() const {
    return payload.size() + size_t{header.has(kSyn)} + size_t{header.has(kFin)};
  }
};

/// Nearly every segment has such a header: no flag but ACK and perhaps PSH, and no option but
/// timestamps, laid out as in RFC 7323 appendix A.
struct PlainHeader {
  static constexpr size_t size() { return kMinHeaderSize + kTimestampsSize; }

  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  Sequence sequence;
  Sequence acknowledgment;
  uint8_t flags = kAck;
  uint16_t window = 0;
  Timestamps timestamps;
};

/// Returns nothing unless the IP payload begins with such a header.
std::optional<PlainHeader> parse_plain_header(Bytes bytes);

/// Fills in a fresh `segment` from an IP payload, of which only the TCP header has to be whole.
/// Returns why it is dropped, or nothing. Unknown options are skipped.
std::optional<Drop> parse_segment(Bytes bytes, Segment& segment);

/// Takes just the addresses from `flow`. `bytes` is the whole IP payload.
bool checksum_is_right(const Flow& flow, Bytes bytes);

/// Writes the header, with the checksum for the addresses in `flow`, and then the payload.
void write_segment(Writer& out, const Flow& flow, const Header& header, Bytes payload = {});
void write_segment(Writer& out, const Flow& flow, const PlainHeader& header, Bytes payload);
/// Writes the segment with a checksum of zero, for the NIC to fill in.
void write_unsummed_segment(Writer& out, const Header& header, Bytes payload);
void write_unsummed_segment(Writer& out, const PlainHeader& header, Bytes payload);

}  // namespace softrnic::net::tcp
