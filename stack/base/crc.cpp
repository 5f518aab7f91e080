#include "stack/base/crc.hpp"

#include <array>
#include <bit>

#include "stack/base/copy.hpp"

#if defined(__x86_64__)
#include <cpuid.h>

#include "stack/base/crc_folding.hpp"
#elif defined(__aarch64__)
#include <arm_acle.h>
#include <sys/auxv.h>
#endif

namespace softrnic {
namespace {

constexpr size_t kWord = sizeof(uint64_t);

/// What each value of a word's nth byte adds to the register.
template <typename Field>
constexpr auto kByteTables = [] {
  std::array<std::array<uint32_t, 256>, kWord> tables{};
  for (uint32_t value = 0; value < 256; ++value) {
    uint32_t state = value;
    for (size_t n = kWord; n-- != 0;) tables[n][value] = state = Field::times_x_to_the(state, 8);
  }
  return tables;
}();

template <typename Field>
[[gnu::noinline]] uint32_t by_tables(uint32_t state, Bytes bytes) {
  const auto& tables = kByteTables<Field>;
  for (; bytes.size() >= kWord; bytes = bytes.subspan(kWord)) {
    const uint64_t word = boost::endian::load_little_u64(bytes.data()) ^ state;
    state = 0;
    for (size_t n = 0; n < kWord; ++n) state ^= tables[n][uint8_t(word >> 8 * n)];
  }
  if (bytes.size() >= kWord / 2) {
    const uint32_t half = boost::endian::load_little_u32(bytes.data()) ^ state;
    state = 0;
    for (size_t n = 0; n < kWord / 2; ++n) state ^= tables[kWord / 2 + n][uint8_t(half >> 8 * n)];
    bytes = bytes.subspan(kWord / 2);
  }
  for (const uint8_t byte : bytes) state = state >> 8 ^ tables.back()[uint8_t(state ^ byte)];
  return state;
}

// x^300 + x^155 + x^117 + x^89 + 1 is a multiple of CRC-32's generator. So a bit counts for as much
// as the four that lie 145, 183, 211 and 300 places behind it, and shifts alone can push a message
// into its last five words. That spares eight table look-ups for each word.
[[gnu::noinline]] uint32_t by_shifts(uint32_t state, Bytes bytes) {
  using boost::endian::load_little_u64;
  constexpr auto power = [](size_t n) { return Crc32Field::times_x_to_the(Crc32Field::kOne, n); };
  static_assert((power(300) ^ power(155) ^ power(117) ^ power(89) ^ power(0)) == 0);
  uint64_t a = state, b = 0, c = 0, d = 0, e = 0;
  std::array<uint8_t, 5 * kWord> last;
  const size_t words = (bytes.size() - last.size()) / kWord;
#pragma GCC unroll 8
  for (size_t index = 0; index < words; ++index) {
    const uint64_t word = load_little_u64(&bytes[index * kWord]) ^ a;
    a = b;
    b = c ^ word << 17 ^ word << 55;
    c = d ^ word >> 47 ^ word >> 9 ^ word << 19;
    d = e ^ word >> 45 ^ word << 44;
    e = word >> 20;
  }
  Reader in(bytes.subspan(words * kWord));
  Writer out(last);
  for (const uint64_t pushed : {a, b, c, d, e})
    out.u64(in.u64() ^ boost::endian::endian_reverse(pushed));
  return by_tables<Crc32Field>(by_tables<Crc32Field>(0, last), in.rest());
}

template <typename Field>
uint32_t by_arithmetic(uint32_t state, Bytes bytes) {
  constexpr size_t kLeastToShift = 128;
  return std::is_same_v<Field, Crc32Field> && bytes.size() >= kLeastToShift
             ? by_shifts(state, bytes)
             : by_tables<Field>(state, bytes);
}

#if defined(__x86_64__)

[[gnu::target("sse4.2")]] uint32_t castagnoli_by_instructions(uint32_t state, Bytes bytes) {
  uint64_t wide_state = state;
  const size_t words = bytes.size() / kWord;
  for (const uint8_t *next = bytes.data(), *end = next + words * kWord; next != end;
       next += kWord) {
    wide_state = _mm_crc32_u64(wide_state, boost::endian::load_little_u64(next));
  }
  state = uint32_t(wide_state);
  if (bytes.size() % kWord == 0) return state;
  bytes = bytes.subspan(words * kWord);
  if (bytes.size() >= sizeof(uint32_t)) {
    state = _mm_crc32_u32(state, boost::endian::load_little_u32(bytes.data()));
    bytes = bytes.subspan(sizeof(uint32_t));
  }
  for (const uint8_t byte : bytes) state = _mm_crc32_u8(state, byte);
  return state;
}

template <typename Field>
uint32_t advance(uint32_t state, Bytes bytes, CrcMethod method) {
  using Folding = CrcFolding<Field>;
  constexpr bool kHasInstructions = std::is_same_v<Field, Crc32cField>;
  constexpr size_t kLeastToFold = kHasInstructions ? Folding::kWideRound : Folding::kBlock;
  if (method >= CrcMethod::kFold128 && bytes.size() >= kLeastToFold) {
    return Folding::run(Folding::carry_of(state), bytes, method);
  }
  // Between long packets, the tables do not stay in the cache.
  if (!kHasInstructions && method >= CrcMethod::kFold128 && !bytes.empty() &&
      bytes.size() % sizeof state == 0) {
    return Folding::run_words(state, bytes);
  }
  return kHasInstructions && method >= CrcMethod::kInstructions
             ? castagnoli_by_instructions(state, bytes)
             : by_arithmetic<Field>(state, bytes);
}

[[gnu::target("xsave")]] bool kernel_saves(unsigned register_states) {
  return (_xgetbv(0) & register_states) == register_states;
}

#elif defined(__aarch64__)

template <typename Field>
[[gnu::target("+crc")]] uint32_t advance(uint32_t state, Bytes bytes, CrcMethod method) {
  constexpr bool kCastagnoli = std::is_same_v<Field, Crc32cField>;
  if (method == CrcMethod::kTables) return by_arithmetic<Field>(state, bytes);
  for (; bytes.size() >= kWord; bytes = bytes.subspan(kWord)) {
    const uint64_t word = boost::endian::load_little_u64(bytes.data());
    state = kCastagnoli ? __crc32cd(state, word) : __crc32d(state, word);
  }
  for (const uint8_t byte : bytes) {
    state = kCastagnoli ? __crc32cb(state, byte) : __crc32b(state, byte);
  }
  return state;
}

#else

template <typename Field>
uint32_t advance(uint32_t state, Bytes bytes, CrcMethod /*method*/) {
  return by_arithmetic<Field>(state, bytes);
}

#endif

template <typename Field>
uint32_t advance_on_copy(uint32_t state, uint8_t* to, Bytes from, CrcMethod method) {
#if defined(__x86_64__)
  using Folding = CrcFolding<Field>;
  if (method >= CrcMethod::kFold256 && from.size() >= Folding::kWideRound)
    return Folding::run_on_copy(Folding::carry_of(state), to, from, method);
#endif
  copy_in_steps(to, from);
  return advance<Field>(state, {to, from.size()}, method);
}

}  // namespace

// `__builtin_cpu_supports` is avoided: its constructor would ask the processor in every process.
[[gnu::noinline]] CrcMethod detect_crc_method() {
#if defined(__x86_64__)
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid(1, &a, &b, &c, &d);
  if ((c & bit_SSE4_2) == 0) return CrcMethod::kTables;
  if ((c & bit_PCLMUL) == 0) return CrcMethod::kInstructions;
  constexpr unsigned kAvxStates = 0x06;
  constexpr unsigned kAvx512States = 0xe6;
  if ((c & bit_OSXSAVE) == 0 || !kernel_saves(kAvxStates) ||
      __get_cpuid_count(7, 0, &a, &b, &c, &d) == 0 || (b & bit_AVX2) == 0 ||
      (c & bit_VPCLMULQDQ) == 0) {
    return CrcMethod::kFold128;
  }
  constexpr unsigned kAvx512 = bit_AVX512F | bit_AVX512VL | bit_AVX512BW;
  const bool wide = (b & kAvx512) == kAvx512 && kernel_saves(kAvx512States);
  return wide ? CrcMethod::kFold512 : CrcMethod::kFold256;
#elif defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0 ? CrcMethod::kInstructions : CrcMethod::kTables;
#else
  return CrcMethod::kTables;
#endif
}

[[gnu::noinline]] static uint32_t crc32_without_folding(const CrcHead& head, Bytes bytes,
                                                        CrcMethod method) {
  std::array<uint8_t, sizeof head> front;
  Reader in(bytes);
  Writer out(front);
  for (const uint64_t word : head.words) out.u64(boost::endian::endian_reverse(word));
  out.u64(in.u64() ^ boost::endian::endian_reverse(head.flips));
  return crc32(in.rest(), crc32(front, ~0U, method), method);
}

[[gnu::noinline]] uint32_t crc32(Bytes bytes, uint32_t crc, CrcMethod method) {
  return ~advance<Crc32Field>(~crc, bytes, method);
}

uint32_t crc32(const CrcHead& head, Bytes bytes, CrcMethod method) {
#if defined(__x86_64__)
  using Folding = CrcFolding<Crc32Field>;
  if (method >= CrcMethod::kFold128 && bytes.size() >= Folding::kBlock) [[likely]]
    return ~Folding::behind(head, bytes, method);
#endif
  return crc32_without_folding(head, bytes, method);
}

uint32_t crc32_flipped(Bytes bytes, uint64_t flips, CrcMethod method) {
#if defined(__x86_64__)
  using Folding = CrcFolding<Crc32Field>;
  if (method >= CrcMethod::kFold128 && bytes.size() >= Folding::kBlock) [[likely]]
    return ~Folding::run(_mm_cvtsi64_si128(int64_t(flips)), bytes, method);
#endif
  return crc32_without_folding({{}, flips}, bytes, method);
}

Four<uint32_t> crc32_flipped_four(const Four<const uint8_t*>& fronts, size_t size,
                                  const Four<uint64_t>& flips, CrcMethod method) {
#if defined(__x86_64__)
  using Folding = CrcFolding<Crc32Field>;
  if (method >= CrcMethod::kFold256 && size >= Folding::kBlock && size < Folding::kRound) {
    if (method == CrcMethod::kFold512)
      return std::bit_cast<Four<uint32_t>>(~Folding::run_four(fronts, size, flips));
    return std::bit_cast<Four<uint32_t>>(
        std::array{~Folding::run_pair(fronts[0], fronts[1], size, flips[0], flips[1]),
                   ~Folding::run_pair(fronts[2], fronts[3], size, flips[2], flips[3])});
  }
#endif
  Four<uint32_t> crcs;
  for (size_t index = 0; index < crcs.size(); ++index)
    crcs[index] = crc32_flipped({fronts[index], size}, flips[index], method);
  return crcs;
}

uint32_t crc32c(Bytes bytes, uint32_t crc, CrcMethod method) {
  return ~advance<Crc32cField>(~crc, bytes, method);
}

uint32_t crc32c_with_sum(Bytes bytes, FrontSum& front, CrcMethod method) {
#if defined(__x86_64__)
  using Folding = CrcFolding<Crc32cField>;
  if (method >= CrcMethod::kFold256 && bytes.size() >= Folding::kWideRound)
    return ~Folding::run_with_sum(Folding::carry_of(~0U), bytes, front, method);
#endif
  front = {};
  return crc32c(bytes, 0, method);
}

[[gnu::noinline]] uint32_t crc32_of_copy(uint8_t* to, Bytes from, uint32_t crc, CrcMethod method) {
  return ~advance_on_copy<Crc32Field>(~crc, to, from, method);
}

[[gnu::noinline]] uint32_t crc32c_of_copy(uint8_t* to, Bytes from, uint32_t crc, CrcMethod method) {
  return ~advance_on_copy<Crc32cField>(~crc, to, from, method);
}

}  // namespace softrnic
