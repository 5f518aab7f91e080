#include "stack/net/checksum.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "stack/base/crc.hpp"
#include "stack/base/vector_sum.hpp"

namespace softrnic::net {
namespace {

/// RFC 1071 section 2: the sum may be taken in any word size and byte order.
class Sum {
 public:
  [[gnu::always_inline]] Sum& operator+=(uint64_t word) {
    const bool carries = __builtin_add_overflow(word_, word, &word_);
    word_ += uint64_t{carries};
    return *this;
  }
  [[gnu::always_inline]] Sum& operator+=(Sum other) { return *this += other.word_; }

  /// A word plus its own rotation has the sum of its halves, and their carry, in its upper half.
  uint16_t folded() const {
    const auto half = uint32_t((word_ + std::rotl(word_, 32)) >> 32);
    return uint16_t((half + std::rotl(half, 16)) >> 16);
  }

 private:
  uint64_t word_ = 0;
};

/// The functions below read their bytes through this, and so may copy them on the way.
template <bool kCopies>
struct Source {
  template <typename Unit>
  [[gnu::always_inline]] void load(size_t at, Unit& unit) const {
    std::memcpy(&unit, from + at, sizeof unit);
    if constexpr (kCopies) std::memcpy(to + at, &unit, sizeof unit);
  }
  template <typename Unit>
  [[gnu::always_inline]] Unit load(size_t at) const {
    Unit unit;
    load(at, unit);
    return unit;
  }
  [[gnu::always_inline]] uint16_t load_odd_byte(size_t size) const {
    return boost::endian::native_to_big(uint16_t(load<uint8_t>(size - 1) << 8));
  }

  const uint8_t* from;
  uint8_t* to = nullptr;
};

template <bool kCopies>
[[gnu::always_inline]] inline Sum sum_in_words(Source<kCopies> bytes, size_t size) {
  Sum sum;
  for (size_t at = 0; at != size / 8 * 8; at += 8) sum += bytes.template load<uint64_t>(at);
  if (size % 8 == 0) return sum;
  if ((size & 4) != 0) sum += bytes.template load<uint32_t>(size / 8 * 8);
  if ((size & 2) != 0) sum += bytes.template load<uint16_t>(size / 4 * 4);
  if ((size & 1) != 0) sum += bytes.load_odd_byte(size);
  return sum;
}

/// The bytes from `kOnes - n` on make a mask for the first n of a vector.
constexpr size_t kOnes = sizeof(Words512);
constexpr auto kMasks = [] {
  std::array<uint8_t, 2 * kOnes> masks{};
  std::fill_n(masks.begin(), kOnes, 0xff);
  return masks;
}();

/// An access that straddles two cache lines costs twice as much. So only the first and the last
/// vector are unaligned, and are masked where they overlap the others.
template <typename Vector, bool kCopies>
[[gnu::always_inline]] inline Sum sum_in_vectors(Source<kCopies> bytes, size_t size) {
  const size_t end = size / 2 * 2;
  size_t at =
      -reinterpret_cast<uintptr_t>(kCopies ? bytes.to : bytes.from) % sizeof(Vector) / 2 * 2;
  VectorSum<Vector> vectors;
  Vector words;
  Vector mask;
  bytes.load(0, words);
  std::memcpy(&mask, &kMasks[kOnes - at], sizeof mask);
  vectors.add(words & mask);
#pragma GCC unroll 4
  for (size_t left = (end - at) / sizeof(Vector); left != 0; --left, at += sizeof(Vector)) {
    bytes.load(at, words);
    vectors.add(words);
  }
  bytes.load(end - sizeof(Vector), words);
  std::memcpy(&mask, &kMasks[kOnes - (sizeof(Vector) - (end - at))], sizeof mask);
  vectors.add(words & ~mask);
  Sum sum;
  sum += vectors.total();
  if (end != size) sum += bytes.load_odd_byte(size);
  return sum;
}

#ifdef __x86_64__
template <bool kCopies>
[[gnu::target("avx2"), gnu::noinline]] Sum sum_with_avx2(Source<kCopies> source, size_t size) {
  return sum_in_vectors<Words256>(source, size);
}
template <bool kCopies>
[[gnu::target("avx512f"), gnu::noinline]] Sum sum_with_avx512(Source<kCopies> source, size_t size) {
  return sum_in_vectors<Words512>(source, size);
}
#endif

template <bool kCopies>
[[gnu::noinline]] Sum sum_of_many(Source<kCopies> source, size_t size) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return sum_with_avx512(source, size);
  if (__builtin_cpu_supports("avx2")) return sum_with_avx2(source, size);
#endif
  return sum_in_vectors<Words128>(source, size);
}

template <bool kCopies = false>
[[gnu::always_inline]] inline Sum sum_of(Bytes bytes, uint8_t* copy = nullptr) {
  constexpr size_t kWorthACall = 128;
  Source<kCopies> source{bytes.data(), copy};
  return bytes.size() >= kWorthACall ? sum_of_many(source, bytes.size())
                                     : sum_in_words(source, bytes.size());
}

/// Adds the pseudo-header to the `sum` of a message of that size.
uint16_t checksum_of(const Flow& flow, Protocol protocol, size_t size, Sum sum) {
  // The prefix of a mapped IPv4 address adds 0xffff, which is zero in ones' complement.
  sum += sum_of(flow.source.gid());
  sum += sum_of(flow.destination.gid());
  sum += boost::endian::native_to_big(uint32_t(size) + uint32_t(protocol));
  return boost::endian::big_to_native(uint16_t(~sum.folded()));
}

}  // namespace

uint16_t transport_checksum(const Flow& flow, Protocol protocol, Bytes head, Bytes rest,
                            uint8_t* copy_of_rest) {
  Sum sum = sum_of(head);
  sum += copy_of_rest != nullptr ? sum_of<true>(rest, copy_of_rest) : sum_of(rest);
  return checksum_of(flow, protocol, head.size() + rest.size(), sum);
}

ChecksumAndCrc transport_checksum_and_crc32c(const Flow& flow, Protocol protocol, Bytes head,
                                             Bytes rest) {
  FrontSum front;
  const uint32_t crc = crc32c_with_sum(rest, front);
  Sum sum = sum_of(head);
  sum += front.sum;
  sum += sum_of(rest.subspan(front.size));
  return {checksum_of(flow, protocol, head.size() + rest.size(), sum), crc};
}

}  // namespace softrnic::net
