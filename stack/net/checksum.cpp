#include "stack/net/checksum.hpp"

#include <bit>
#include <cstring>

namespace softrnic::net {
namespace {

// RFC 1071 section 2: the sum may be taken in any word size and byte order, with the carries left
// for last.
using Sum = __uint128_t;

/// The functions below work through their bytes from the front, and may copy them on the way.
template <bool kCopies>
struct Cursor {
  template <typename Unit>
  [[gnu::always_inline]] void take(Unit& unit) {
    std::memcpy(&unit, from, sizeof unit);
    from += sizeof unit;
    if constexpr (kCopies) {
      std::memcpy(to, &unit, sizeof unit);
      to += sizeof unit;
    }
  }
  template <typename Unit>
  [[gnu::always_inline]] Unit take() {
    Unit unit;
    take(unit);
    return unit;
  }

  const uint8_t* from;
  uint8_t* to = nullptr;
};

template <bool kCopies>
[[gnu::always_inline]] inline Sum sum_in_words(Cursor<kCopies>& next, size_t size) {
  Sum sum = 0;
  for (size_t words = size / 8; words != 0; --words) sum += next.template take<uint64_t>();
  if (size % 8 == 0) return sum;
  if ((size & 4) != 0) sum += next.template take<uint32_t>();
  if ((size & 2) != 0) sum += next.template take<uint16_t>();
  if ((size & 1) != 0)
    sum += boost::endian::native_to_big(uint16_t(next.template take<uint8_t>() << 8));
  return sum;
}

/// A vector has no carries. So its words' upper halves are summed too, which shows what was lost.
template <typename Vector, bool kCopies>
[[gnu::always_inline]] inline Sum sum_in_vectors(Cursor<kCopies> next, size_t size) {
  // An access that straddles two cache lines costs twice as much.
  const size_t front =
      -reinterpret_cast<uintptr_t>(kCopies ? next.to : next.from) % sizeof(Vector) / 2 * 2;
  Sum sum = sum_in_words(next, front);
  Vector wrapped{};
  Vector high{};
#pragma GCC unroll 4
  for (size_t vectors = (size - front) / sizeof(Vector); vectors != 0; --vectors) {
    Vector words;
    next.take(words);
    wrapped += words;
    high += words >> 32;
  }
  const Vector lanes = wrapped - (high << 32) + high;
  uint64_t total = 0;
  for (size_t lane = 0; lane < sizeof(Vector) / sizeof total; ++lane) total += lanes[lane];
  return sum + total + sum_in_words(next, (size - front) % sizeof(Vector));
}

using Vector128 = uint64_t __attribute__((vector_size(16)));

#ifdef __x86_64__
using Vector256 = uint64_t __attribute__((vector_size(32)));
using Vector512 = uint64_t __attribute__((vector_size(64)));

template <bool kCopies>
[[gnu::target("avx2"), gnu::noinline]] Sum sum_with_avx2(Cursor<kCopies> next, size_t size) {
  return sum_in_vectors<Vector256>(next, size);
}
template <bool kCopies>
[[gnu::target("avx512f"), gnu::noinline]] Sum sum_with_avx512(Cursor<kCopies> next, size_t size) {
  return sum_in_vectors<Vector512>(next, size);
}
#endif

template <bool kCopies>
[[gnu::noinline]] Sum sum_of_many(Cursor<kCopies> next, size_t size) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return sum_with_avx512(next, size);
  if (__builtin_cpu_supports("avx2")) return sum_with_avx2(next, size);
#endif
  return sum_in_vectors<Vector128>(next, size);
}

template <bool kCopies = false>
[[gnu::always_inline]] inline Sum sum_of(Bytes bytes, uint8_t* copy = nullptr) {
  constexpr size_t kWorthACall = 128;
  Cursor<kCopies> next{bytes.data(), copy};
  return bytes.size() >= kWorthACall ? sum_of_many(next, bytes.size())
                                     : sum_in_words(next, bytes.size());
}

/// A word plus its own rotation has the sum of its halves, and their carry, in its upper half.
uint16_t fold(Sum sum) {
  uint64_t word = 0;
  const bool carries = __builtin_add_overflow(uint64_t(sum), uint64_t(sum >> 64), &word);
  word += uint64_t{carries};
  const auto half = uint32_t((word + std::rotl(word, 32)) >> 32);
  return uint16_t((half + std::rotl(half, 16)) >> 16);
}

}  // namespace

uint16_t transport_checksum(const Flow& flow, Protocol protocol, Bytes head, Bytes rest,
                            uint8_t* copy_of_rest) {
  Sum sum =
      sum_of(head) + (copy_of_rest != nullptr ? sum_of<true>(rest, copy_of_rest) : sum_of(rest));
  // The prefix of a mapped IPv4 address adds 0xffff, which is zero in ones' complement.
  sum += sum_of(flow.source.gid()) + sum_of(flow.destination.gid());
  sum += boost::endian::native_to_big(uint32_t(head.size() + rest.size()) + uint32_t(protocol));
  return boost::endian::big_to_native(uint16_t(~fold(sum)));
}

}  // namespace softrnic::net
