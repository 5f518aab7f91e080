#include "mpa/fpdu.hpp"

#include <cstring>

#include "stack/base/crc.hpp"

namespace softrnic::mpa {
namespace {

constexpr size_t kLeastUlpduLimit = 128;
constexpr size_t kMostUlpduLimit = 64768;
/// Between FPDUs, a connection keeps at most this much of its buffers. The next connection then
/// gets memory that is in the cache.
constexpr size_t kMostKept = 3 << 10;

/// A layout places one FPDU's markers. A marker between two FPDUs belongs to the second.
struct Layout {
  Layout(Framing framing, uint64_t position, size_t ulpdu_size)
      : plain_size((kLengthSize + ulpdu_size + 3) / 4 * 4 + kCrcSize),
        first_marker(framing.markers ? -position % kMarkerInterval : SIZE_MAX),
        markers(first_marker < plain_size
                    ? (plain_size - first_marker - 1) / (kMarkerInterval - kMarkerSize) + 1
                    : 0) {}

  size_t wire_size() const { return plain_size + markers * kMarkerSize; }
  size_t length_offset() const { return first_marker == 0 ? kMarkerSize : 0; }
  size_t marker_offset(size_t index) const { return first_marker + index * kMarkerInterval; }
  /// A marker's FPDUPTR says how far back the length field is.
  uint16_t pointer(size_t index) const {
    return uint16_t(marker_offset(index) == 0 ? 0 : marker_offset(index) - length_offset());
  }
  /// A run is the FPDU's own bytes between a marker and the next.
  size_t run_after(size_t index) const {
    return std::min(marker_offset(index + 1), wire_size()) - marker_offset(index) - kMarkerSize;
  }

  size_t plain_size;
  size_t first_marker;
  size_t markers;
};

uint32_t crc_of(Bytes wire) { return crc32c(wire.first(wire.size() - kCrcSize)); }

}  // namespace

size_t max_ulpdu_size(size_t segment_size, Framing framing) {
  const size_t markers = framing.markers ? (segment_size - 1) / kMarkerInterval + 1 : 0;
  const size_t overhead = kLengthSize + kCrcSize + markers * kMarkerSize + segment_size % 4;
  return std::clamp(segment_size, kLeastUlpduLimit + overhead, kMostUlpduLimit + overhead) -
         overhead;
}

size_t Framer::wire_size(size_t ulpdu_size) const {
  return Layout(framing_, position_, ulpdu_size).wire_size();
}

void Framer::seal(MutableBytes wire, size_t ulpdu_size, const RunningCrc& crc) {
  const Layout layout(framing_, position_, ulpdu_size);
  Writer plain(wire.first(layout.plain_size));
  plain.take(kLengthSize + ulpdu_size);
  if (plain.rest().size() != kCrcSize) plain.zeros(plain.rest().size() - kCrcSize);
  plain.u32(0);
  // From the back, each run moves up to make room for the markers before it.
  for (size_t index = layout.markers; index-- != 0;) {
    uint8_t* const marker = &wire[layout.marker_offset(index)];
    std::memmove(marker + kMarkerSize, marker - index * kMarkerSize, layout.run_after(index));
    Writer({marker, kMarkerSize}).u32(layout.pointer(index));
  }
  uint8_t* const field = wire.last(kCrcSize).data();
  if (framing_.crc) boost::endian::store_little_u32(field, crc.up_to(field));
  position_ += wire.size();
}

std::optional<Fpdu> Deframer::next(Reader& in) {
  const Bytes wire = take_whole(in);
  if (wire.empty()) return std::nullopt;
  return open(wire);
}

// Returns no bytes unless they complete an FPDU.
Bytes Deframer::take_whole(Reader& in) {
  if (partial_.empty()) {
    if (in.remaining() == 0) {
      if (whole_.capacity() + partial_.capacity() > kMostKept) free_buffers();
      return {};
    }
    if (const size_t size = bytes_needed(in.rest()); size <= in.remaining()) return in.take(size);
  }
  return join_pieces(in);
}

[[gnu::noinline]] void Deframer::free_buffers() {
  partial_ = std::vector<uint8_t>();
  whole_ = std::vector<uint8_t>();
}

[[gnu::noinline]] Bytes Deframer::join_pieces(Reader& in) {
  for (size_t size = 0; (size = bytes_needed(partial_)) != partial_.size();) {
    if (in.remaining() == 0) return {};
    const Bytes piece = in.take(std::min(size - partial_.size(), in.remaining()));
    partial_.reserve(size);
    partial_.insert(partial_.end(), piece.begin(), piece.end());
  }
  whole_.swap(partial_);
  partial_.clear();
  return whole_;
}

// Returns the FPDU's size once its length field is in `front`, and until then the field's end.
size_t Deframer::bytes_needed(Bytes front) const {
  const size_t offset = Layout(framing_, position_, 0).length_offset();
  if (front.size() < offset + kLengthSize) return offset + kLengthSize;
  return Layout(framing_, position_, Reader(front.subspan(offset)).u16()).wire_size();
}

bool Deframer::is_plain_fpdu(Bytes bytes) const {
  return framing_.crc && !framing_.markers && partial_.empty() &&
         bytes_needed(bytes) == bytes.size();
}

Fpdu Deframer::open(Bytes wire) {
  const bool crc_is_right =
      !framing_.crc || boost::endian::load_little_u32(wire.last(kCrcSize).data()) == crc_of(wire);
  Bytes plain = wire;
  FpduFault fault = FpduFault::kNone;
  if (framing_.markers) {
    if (!strip_markers(wire)) fault = FpduFault::kBadMarker;
    plain = whole_;
  }
  return unwrap(plain, wire.size(), crc_is_right ? fault : FpduFault::kBadCrc);
}

// The bytes may lie in memory that the peer shares, so the length is not trusted twice.
Fpdu Deframer::unwrap(Bytes plain, size_t wire_size, FpduFault fault) {
  Reader in(plain);
  const size_t size = in.u16();
  position_ += wire_size;
  return {in.take(std::min(size, in.remaining())), fault, wire_size};
}

// Leaves the plain FPDU in `whole_`, which `wire` may be. Returns whether the markers were right.
[[gnu::noinline]] bool Deframer::strip_markers(Bytes wire) {
  if (wire.data() != whole_.data()) whole_.assign(wire.begin(), wire.end());
  const size_t length_offset = Layout(framing_, position_, 0).length_offset();
  const Layout layout(framing_, position_, Reader(wire.subspan(length_offset)).u16());
  bool right = true;
  for (size_t index = 0; index < layout.markers; ++index) {
    uint8_t* const marker = &whole_[layout.marker_offset(index)];
    // Section 4.2: the first half is reserved, and the low two bits are taken as zero.
    right = right && (Reader({marker, kMarkerSize}).u32() & 0xfffc) == layout.pointer(index);
    std::memmove(marker - index * kMarkerSize, marker + kMarkerSize, layout.run_after(index));
  }
  return right;
}

}  // namespace softrnic::mpa
