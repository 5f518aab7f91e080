// FPDUs: how ULPDUs are framed in a TCP stream, with padding, markers and CRC (RFC 5044).
#pragma once

#include <optional>
#include <vector>

#include "stack/base/bytes.hpp"
#include "stack/base/running_crc.hpp"

namespace softrnic::mpa {

inline constexpr size_t kLengthSize = 2;
inline constexpr size_t kCrcSize = 4;
inline constexpr size_t kMarkerSize = 4;
inline constexpr size_t kMarkerInterval = 512;

/// Start-up settles the framing of each direction.
struct Framing {
  bool crc = true;
  bool markers = false;
};

/// Returns the longest ULPDU whose FPDU fits a TCP segment wherever its markers fall (section 4.5).
size_t max_ulpdu_size(size_t segment_size, Framing framing);

/// Builds FPDUs in place. The caller reserves `wire_size` bytes, fills `ulpdu_room`, and seals.
class Framer {
 public:
  /// `position` counts the bytes sent since start-up.
  explicit Framer(Framing framing, uint64_t position = 0)
      : framing_(framing), position_(position) {}

  size_t wire_size(size_t ulpdu_size) const;
  static MutableBytes ulpdu_room(MutableBytes wire, size_t ulpdu_size) {
    Writer out(wire);
    out.u16(uint16_t(ulpdu_size));
    return out.take(ulpdu_size);
  }
  /// Whether the CRC may be begun while the room is filled. Markers would move the bytes.
  bool takes_running_crc() const { return framing_.crc && !framing_.markers; }
  static RunningCrc begin_crc(Bytes wire) { return {RunningCrc::Kind::kCrc32c, wire.data()}; }
  void seal(MutableBytes wire, size_t ulpdu_size, const RunningCrc& crc);
  void seal(MutableBytes wire, size_t ulpdu_size) { seal(wire, ulpdu_size, begin_crc(wire)); }

  uint64_t position() const { return position_; }

 private:
  Framing framing_;
  uint64_t position_;
};

enum class FpduFault : uint8_t { kNone, kBadCrc, kBadMarker };

struct Fpdu {
  Bytes ulpdu;
  FpduFault fault = FpduFault::kNone;
  size_t wire_size = 0;
};

/// Finds the FPDUs in a stream that arrives in pieces of any size.
class Deframer {
 public:
  /// `position` counts the bytes since start-up, and is where an FPDU begins.
  explicit Deframer(Framing framing, uint64_t position = 0)
      : framing_(framing), position_(position) {}

  /// Takes bytes until an FPDU is whole, or else all of them. The ULPDU is lent until the next
  /// call, and points into `in`'s bytes unless it came in pieces or has markers.
  std::optional<Fpdu> next(Reader& in);
  /// Whether these bytes, if they came next, would be one FPDU with a CRC and without markers.
  bool is_plain_fpdu(Bytes bytes) const;
  /// Takes such an FPDU, whose CRC is known to be right.
  Fpdu take_checked(Bytes wire) { return unwrap(wire, wire.size(), FpduFault::kNone); }

  /// Returns how many bytes have come of an FPDU that is not whole yet.
  size_t pending() const { return partial_.size(); }
  /// Returns where in the stream the next FPDU to be returned begins.
  uint64_t position() const { return position_; }

 private:
  Bytes take_whole(Reader& in);
  void free_buffers();
  Bytes join_pieces(Reader& in);
  size_t bytes_needed(Bytes front) const;
  Fpdu open(Bytes wire);
  Fpdu unwrap(Bytes plain, size_t wire_size, FpduFault fault);
  bool strip_markers(Bytes wire);

  Framing framing_;
  uint64_t position_;
  std::vector<uint8_t> partial_;
  /// This holds the latest FPDU, if it had to be copied.
  std::vector<uint8_t> whole_;
};

}  // namespace softrnic::mpa
