// A CRC by x86's carry-less multiplication.
//
// Sixteen bytes are a polynomial. Multiplied by the right power of x, it can be added to bytes
// further on without changing the CRC, so the whole message folds into its last sixteen bytes.
#pragma once

#include <immintrin.h>

#include <array>
#include <cstring>

#include "stack/base/crc.hpp"
#include "stack/base/vector_sum.hpp"

#define SOFTRNIC_FOLD_128 gnu::target("pclmul,sse4.2")
#define SOFTRNIC_FOLD_256 gnu::target("pclmul,sse4.2,avx2,vpclmulqdq")
#define SOFTRNIC_FOLD_512 gnu::target("pclmul,sse4.2,avx512f,avx512vl,avx512bw,vpclmulqdq")

namespace softrnic {

// NOLINTBEGIN(portability-simd-intrinsics): other processors have methods of their own.
template <typename Field>
class CrcFolding {
 public:
  static constexpr size_t kBlock = 16;
  static constexpr size_t kRound = 128;
  static constexpr size_t kWideRound = 256;

  /// A carry stands for all that has come before, and is added to the next block.
  static __m128i carry_of(uint32_t state) { return _mm_cvtsi32_si128(int(state)); }

  /// Each of these needs at least `kBlock` bytes.
  [[SOFTRNIC_FOLD_128, gnu::flatten]] static uint32_t behind(const CrcHead& head, Bytes bytes,
                                                             CrcMethod method) {
    const auto& [words, flips] = head;
    return run(fold<32>(pair(words[0], words[1])) ^ fold<16>(pair(words[2], words[3])) ^
                   _mm_cvtsi64_si128(int64_t(flips)),
               bytes, method);
  }
  [[SOFTRNIC_FOLD_128]] static uint32_t run(__m128i carry, Bytes bytes, CrcMethod method) {
    const uint8_t* const next = bytes.data();
    const uint8_t* const end = next + bytes.size();
    if (bytes.size() < kRound) return finish(load(next) ^ carry, next + kBlock, end);
    if (method == CrcMethod::kFold128) return by_128(carry, next, end);
    return method == CrcMethod::kFold512 && bytes.size() >= kWideRound ? by_512(carry, next, end)
                                                                       : by_256(carry, next, end);
  }
  /// Takes one to three 32-bit words, such as a header that has just been stored as those.
  [[SOFTRNIC_FOLD_128]] static uint32_t run_words(uint32_t state, Bytes bytes) {
    __m128i block{};
    for (size_t at = 0; at != bytes.size(); at += sizeof state, state = 0) {
      const uint32_t word = boost::endian::load_little_u32(&bytes[at]) ^ state;
      block = _mm_alignr_epi8(carry_of(word), block, sizeof word);
    }
    return finish(block, nullptr, nullptr);
  }
  /// Needs `kWideRound` bytes. The multiplier works while the copy waits for its cache lines.
  static uint32_t run_on_copy(__m128i carry, uint8_t* to, Bytes from, CrcMethod method) {
    return method == CrcMethod::kFold512 ? copy_by_512(carry, to, from)
                                         : copy_by_256(carry, to, from);
  }
  /// Needs `kWideRound` bytes too, and sums those of the whole rounds.
  static uint32_t run_with_sum(__m128i carry, Bytes bytes, FrontSum& front, CrcMethod method) {
    return method == CrcMethod::kFold512 ? sum_by_512(carry, bytes, front)
                                         : sum_by_256(carry, bytes, front);
  }
  /// Takes the steps of `finish` for two messages at once, each in one half of the registers. The
  /// first one's result is the lower half of the word.
  [[SOFTRNIC_FOLD_256, gnu::flatten]] static uint64_t run_pair(const uint8_t* first,
                                                               const uint8_t* second, size_t size,
                                                               uint64_t first_carry,
                                                               uint64_t second_carry) {
    __m256i sum = load_each(first, second) ^
                  _mm256_set_epi64x(0, int64_t(second_carry), 0, int64_t(first_carry));
    size_t at = kBlock;
    for (; size - at >= kBlock; at += kBlock)
      sum = fold<kBlock>(sum) ^ load_each(first + at, second + at);
    if (const size_t odd = size - at; odd != 0) {
      const __m256i down = twice(load(&kShifts[kBlock + odd]));
      sum = fold<kBlock>(_mm256_shuffle_epi8(sum, twice(load(&kShifts[odd])))) ^
            _mm256_blendv_epi8(_mm256_shuffle_epi8(sum, down),
                               load_each(first + size - kBlock, second + size - kBlock), down);
    }
    const __m256i factors = _mm256_set_epi64x(kFactor<64>, kFactor<96>, kFactor<64>, kFactor<96>);
    sum = _mm256_clmulepi64_epi128(sum, factors, 0x00) ^
          _mm256_slli_si256(_mm256_srli_si256(sum, 8), 4);
    sum ^= _mm256_clmulepi64_epi128(sum, factors, 0x10);
    const __m256i barrett =
        _mm256_set_epi64x(kWholeGenerator, kReciprocal, kWholeGenerator, kReciprocal);
    const __m256i quotient = _mm256_clmulepi64_epi128(sum, barrett, 0x01) &
                             _mm256_set_epi64x(0, UINT32_MAX, 0, UINT32_MAX);
    sum = _mm256_clmulepi64_epi128(quotient, barrett, 0x10) ^ _mm256_srli_si256(sum, 8);
    return uint32_t(_mm256_extract_epi32(sum, 1)) | uint64_t{uint32_t(_mm256_extract_epi32(sum, 5))}
                                                        << 32;
  }
  /// The same for four messages.
  [[SOFTRNIC_FOLD_512, gnu::flatten]] static __m128i run_four(const Four<const uint8_t*>& fronts,
                                                              size_t size,
                                                              const Four<uint64_t>& carries) {
    __m512i sum =
        load_each(fronts, 0) ^ _mm512_set_epi64(0, int64_t(carries[3]), 0, int64_t(carries[2]), 0,
                                                int64_t(carries[1]), 0, int64_t(carries[0]));
    size_t at = kBlock;
    for (; size - at >= kBlock; at += kBlock) sum = fold_into<kBlock>(sum, load_each(fronts, at));
    if (const size_t odd = size - at; odd != 0) {
      const __m512i down = four_times(load(&kShifts[kBlock + odd]));
      sum = fold_into<kBlock>(
          _mm512_shuffle_epi8(sum, four_times(load(&kShifts[odd]))),
          _mm512_mask_blend_epi8(_mm512_movepi8_mask(down), _mm512_shuffle_epi8(sum, down),
                                 load_each(fronts, size - kBlock)));
    }
    const __m512i factors = four_times(_mm_set_epi64x(kFactor<64>, kFactor<96>));
    sum = _mm512_clmulepi64_epi128(sum, factors, 0x00) ^
          _mm512_bslli_epi128(_mm512_bsrli_epi128(sum, 8), 4);
    sum ^= _mm512_clmulepi64_epi128(sum, factors, 0x10);
    const __m512i barrett = four_times(_mm_set_epi64x(kWholeGenerator, kReciprocal));
    const __m512i quotient =
        _mm512_clmulepi64_epi128(sum, barrett, 0x01) & four_times(_mm_cvtsi32_si128(-1));
    sum = _mm512_clmulepi64_epi128(quotient, barrett, 0x10) ^ _mm512_bsrli_epi128(sum, 8);
    constexpr __mmask16 kSecondWords = 0x2222;
    return block<0>(_mm512_maskz_compress_epi32(kSecondWords, sum));
  }

 private:
  /// Only CRC-32C has an instruction of its own, which takes the front half of a wider stripe.
  static constexpr size_t kWidestStripe = std::is_same_v<Field, Crc32cField> ? 64 : 32;

  /// The wide loops have each stripe of their whole rounds made by one of these, and then read it.
  struct InPlace {
    template <typename Vector, size_t kStripe>
    void make(const uint8_t* /*stripe*/) const {}
  };
  struct Copy {
    /// What is behind the whole rounds is copied at once.
    Copy(uint8_t* target, Bytes source, size_t round)
        : distance(reinterpret_cast<uintptr_t>(source.data()) -
                   reinterpret_cast<uintptr_t>(target)) {
      if (const size_t rest = source.size() % round; rest != 0)
        std::memmove(target + source.size() - rest, source.last(rest).data(), rest);
      // Knowing the two terms, GCC would subtract and add them again for each vector.
      asm("" : "+r"(distance));
    }
    template <typename Vector, size_t kStripe>
    [[gnu::always_inline]] void make(const uint8_t* stripe) const {
      const auto* const from =
          reinterpret_cast<const uint8_t*>(reinterpret_cast<uintptr_t>(stripe) + distance);
      for (size_t at = 0; at < kStripe; at += sizeof(Vector)) {
        Vector part;
        std::memcpy(&part, from + at, sizeof part);
        std::memcpy(const_cast<uint8_t*>(stripe) + at, &part, sizeof part);
      }
    }

    /// The source lies this far behind the target.
    uintptr_t distance;
  };
  /// Leaves the stripes in place, and adds up their 32-bit words.
  template <typename Words>
  struct Summing {
    template <typename Vector, size_t kStripe>
    [[gnu::always_inline]] void make(const uint8_t* stripe) const {
      for (size_t at = 0; at < kStripe; at += sizeof(Words)) sum->add(stripe + at);
    }

    VectorSum<Words>* sum;
  };

  [[SOFTRNIC_FOLD_256, gnu::flatten]] static uint32_t sum_by_256(__m128i carry, Bytes bytes,
                                                                 FrontSum& front) {
    VectorSum<Words256> sum;
    const uint32_t state = by_stripes<kWidestStripe>(
        carry, bytes.data(), bytes.data() + bytes.size(), Summing<Words256>{&sum});
    front = {sum.total(), bytes.size() - bytes.size() % (4 * kWidestStripe)};
    return state;
  }
  [[SOFTRNIC_FOLD_512, gnu::flatten]] static uint32_t sum_by_512(__m128i carry, Bytes bytes,
                                                                 FrontSum& front) {
    VectorSum<Words512> sum;
    const uint32_t state =
        by_512(carry, bytes.data(), bytes.data() + bytes.size(), Summing<Words512>{&sum});
    front = {sum.total(), bytes.size() - bytes.size() % kWideRound};
    return state;
  }

  [[SOFTRNIC_FOLD_256, gnu::flatten]] static uint32_t copy_by_256(__m128i carry, uint8_t* to,
                                                                  Bytes from) {
    return by_stripes<kWidestStripe>(carry, to, to + from.size(),
                                     Copy(to, from, 4 * kWidestStripe));
  }
  [[SOFTRNIC_FOLD_512, gnu::flatten]] static uint32_t copy_by_512(__m128i carry, uint8_t* to,
                                                                  Bytes from) {
    return by_512(carry, to, to + from.size(), Copy(to, from, kWideRound));
  }

  [[SOFTRNIC_FOLD_128, gnu::noinline]] static uint32_t by_128(__m128i carry, const uint8_t* next,
                                                              const uint8_t* end) {
    constexpr size_t kLanes = kRound / kBlock;
    // The lanes do not wait for each other's products.
    __m128i lanes[kLanes]{load(next) ^ carry};
#pragma GCC unroll 8
    for (size_t lane = 1; lane < kLanes; ++lane) lanes[lane] = load(next + lane * kBlock);
    for (next += sizeof lanes; size_t(end - next) >= sizeof lanes; next += sizeof lanes) {
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) {
        lanes[lane] = fold<sizeof lanes>(lanes[lane]) ^ load(next + lane * kBlock);
      }
    }
    return finish(fold<64>(merge(lanes[0], lanes[1], lanes[2], lanes[3])) ^
                      merge(lanes[4], lanes[5], lanes[6], lanes[7]),
                  next, end);
  }

  [[SOFTRNIC_FOLD_256]] static uint32_t by_256(__m128i carry, const uint8_t* next,
                                               const uint8_t* end) {
    return size_t(end - next) >= kWideRound ? by_stripes<kWidestStripe>(carry, next, end)
                                            : by_stripes<32>(carry, next, end);
  }

  template <size_t kStripe, typename Maker = InPlace>
  [[SOFTRNIC_FOLD_256]] static uint32_t by_stripes(__m128i carry, const uint8_t* next,
                                                   const uint8_t* end, Maker maker = {}) {
    constexpr size_t kStep = 4 * kStripe;
    __m256i a = stripe<kStripe>(maker, next, carry);
    __m256i b = stripe<kStripe>(maker, next + kStripe);
    __m256i c = stripe<kStripe>(maker, next + 2 * kStripe);
    __m256i d = stripe<kStripe>(maker, next + 3 * kStripe);
    for (next += kStep; size_t(end - next) >= kStep; next += kStep) {
      a = fold<kStep>(a) ^ stripe<kStripe>(maker, next);
      b = fold<kStep>(b) ^ stripe<kStripe>(maker, next + kStripe);
      c = fold<kStep>(c) ^ stripe<kStripe>(maker, next + 2 * kStripe);
      d = fold<kStep>(d) ^ stripe<kStripe>(maker, next + 3 * kStripe);
    }
    d ^= fold<3 * kStripe>(a) ^ fold<2 * kStripe>(b) ^ fold<kStripe>(c);
    for (; end - next >= 32; next += 32) d = fold<32>(d) ^ load_two(next);
    return finish(fold<16>(_mm256_castsi256_si128(d)) ^ _mm256_extracti128_si256(d, 1), next, end);
  }

  /// Returns what stands for the stripe in its last two blocks. Any bytes before those go through
  /// CRC-32C's own instruction, which runs beside the multiplier. They take only a 32-bit carry.
  template <size_t kStripe>
  [[SOFTRNIC_FOLD_256]] static __m256i stripe(auto maker, const uint8_t* from,
                                              __m128i carry = __m128i{}) {
    maker.template make<__m256i, kStripe>(from);
    constexpr size_t kFront = kStripe - 2 * kBlock;
    if constexpr (kFront != 0) {
      uint64_t state = uint32_t(_mm_cvtsi128_si32(carry));
      for (size_t at = 0; at < kFront; at += sizeof state)
        state = _mm_crc32_u64(state, boost::endian::load_little_u64(from + at));
      carry = carry_of(uint32_t(state));
    }
    return load_two(from + kFront) ^ _mm256_zextsi128_si256(carry);
  }

  template <typename Maker = InPlace>
  [[SOFTRNIC_FOLD_512]] static uint32_t by_512(__m128i carry, const uint8_t* next,
                                               const uint8_t* end, Maker maker = {}) {
    __m512i a = load_four(maker, next) ^ _mm512_zextsi128_si512(carry);
    __m512i b = load_four(maker, next + 64);
    __m512i c = load_four(maker, next + 128);
    __m512i d = load_four(maker, next + 192);
    for (next += kWideRound; size_t(end - next) >= kWideRound; next += kWideRound) {
      a = fold_into<kWideRound>(a, load_four(maker, next));
      b = fold_into<kWideRound>(b, load_four(maker, next + 64));
      c = fold_into<kWideRound>(c, load_four(maker, next + 128));
      d = fold_into<kWideRound>(d, load_four(maker, next + 192));
    }
    d = fold_into<192>(a, fold_into<128>(b, fold_into<64>(c, d)));
    for (; end - next >= 64; next += 64) d = fold_into<64>(d, _mm512_loadu_si512(next));
    return finish(merge(block<0>(d), block<1>(d), block<2>(d), block<3>(d)), next, end);
  }

  /// What multiplies half a block by x^kExponent. The product of two reflected numbers lies one
  /// bit too low, which supplies the last x.
  template <size_t kExponent>
  static constexpr auto kFactor =
      int64_t(uint64_t{Field::times_x_to_the(Field::kOne, kExponent - 1)} << 32);

  static constexpr uint64_t kWholeGenerator = uint64_t{Field::kGenerator} << 1 | 1;
  /// This number's carry-less product with the generator has 1 as its lower 32 bits.
  static constexpr uint64_t kReciprocal = [] {
    uint64_t reciprocal = 0;
    uint64_t rest = 1;
    for (unsigned bit = 0; bit < 32; ++bit) {
      if ((rest >> bit & 1) == 0) continue;
      reciprocal |= uint64_t{1} << bit;
      rest ^= kWholeGenerator << bit;
    }
    return reciprocal;
  }();

  /// Any sixteen of these in a row make `pshufb` shift a block, with zeros moving in.
  static constexpr auto kShifts = [] {
    std::array<uint8_t, 3 * kBlock> shifts{};
    for (size_t n = 0; n < shifts.size(); ++n) shifts[n] = n / kBlock == 1 ? n % kBlock : 0x80;
    return shifts;
  }();

  /// A load of both halves would have to wait for their stores.
  [[SOFTRNIC_FOLD_128]] static __m128i pair(uint64_t low, uint64_t high) {
    return _mm_insert_epi64(_mm_cvtsi64_si128(int64_t(low)), int64_t(high), 1);
  }

  static __m128i load(const uint8_t* from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  }

  [[SOFTRNIC_FOLD_256]] static __m256i load_two(const uint8_t* from) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  }

  [[SOFTRNIC_FOLD_256]] static __m256i load_each(const uint8_t* low, const uint8_t* high) {
    return _mm256_set_m128i(load(high), load(low));
  }

  [[SOFTRNIC_FOLD_256]] static __m256i twice(__m128i block) {
    return _mm256_broadcastsi128_si256(block);
  }

  [[SOFTRNIC_FOLD_512]] static __m512i load_each(const Four<const uint8_t*>& fronts, size_t at) {
    __m512i blocks = _mm512_zextsi128_si512(load(fronts[0] + at));
    blocks = _mm512_mask_broadcast_i32x4(blocks, 0x00f0, load(fronts[1] + at));
    blocks = _mm512_mask_broadcast_i32x4(blocks, 0x0f00, load(fronts[2] + at));
    return _mm512_mask_broadcast_i32x4(blocks, 0xf000, load(fronts[3] + at));
  }

  [[SOFTRNIC_FOLD_512]] static __m512i four_times(__m128i block) {
    return _mm512_maskz_broadcast_i32x4(0xffff, block);
  }

  [[SOFTRNIC_FOLD_512]] static __m512i load_four(auto maker, const uint8_t* from) {
    maker.template make<__m512i, 4 * kBlock>(from);
    return _mm512_loadu_si512(from);
  }

  template <int kIndex>
  [[SOFTRNIC_FOLD_512]] static __m128i block(__m512i blocks) {
    return _mm512_maskz_extracti32x4_epi32(0xf, blocks, kIndex);
  }

  /// What stands for `sum`, `kBytes` further on.
  template <size_t kBytes>
  [[SOFTRNIC_FOLD_128]] static __m128i fold(__m128i sum) {
    const __m128i factors = _mm_set_epi64x(kFactor<8 * kBytes>, kFactor<8 * kBytes + 64>);
    return _mm_clmulepi64_si128(sum, factors, 0x00) ^ _mm_clmulepi64_si128(sum, factors, 0x11);
  }

  template <size_t kBytes>
  [[SOFTRNIC_FOLD_256]] static __m256i fold(__m256i sum) {
    const __m256i factors = _mm256_set_epi64x(kFactor<8 * kBytes>, kFactor<8 * kBytes + 64>,
                                              kFactor<8 * kBytes>, kFactor<8 * kBytes + 64>);
    return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^
           _mm256_clmulepi64_epi128(sum, factors, 0x11);
  }

  template <size_t kBytes>
  [[SOFTRNIC_FOLD_512]] static __m512i fold_into(__m512i sum, __m512i later) {
    constexpr int kXorOfThree = 0x96;
    const __m512i factors = _mm512_set4_epi64(kFactor<8 * kBytes>, kFactor<8 * kBytes + 64>,
                                              kFactor<8 * kBytes>, kFactor<8 * kBytes + 64>);
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, factors, 0x00),
                                     _mm512_clmulepi64_epi128(sum, factors, 0x11), later,
                                     kXorOfThree);
  }

  [[SOFTRNIC_FOLD_128]] static __m128i merge(__m128i a, __m128i b, __m128i c, __m128i d) {
    return fold<48>(a) ^ fold<32>(b) ^ fold<16>(c) ^ d;
  }

  /// `sum` stands for all that lies before `next`.
  [[SOFTRNIC_FOLD_128, gnu::always_inline]] static uint32_t finish(__m128i sum, const uint8_t* next,
                                                                   const uint8_t* end) {
    for (; size_t(end - next) >= kBlock; next += kBlock) sum = fold<kBlock>(sum) ^ load(next);
    if (const auto odd = size_t(end - next); odd != 0) {
      const __m128i down = load(&kShifts[kBlock + odd]);
      sum = fold<kBlock>(_mm_shuffle_epi8(sum, load(&kShifts[odd]))) ^
            _mm_blendv_epi8(_mm_shuffle_epi8(sum, down), load(end - kBlock), down);
    }
    // The CRC is sum * x^32, reduced to 96 bits, to 64, and by Barrett's method to 32.
    const __m128i factors = _mm_set_epi64x(kFactor<64>, kFactor<96>);
    sum = _mm_clmulepi64_si128(sum, factors, 0x00) ^ _mm_slli_si128(_mm_srli_si128(sum, 8), 4);
    sum ^= _mm_clmulepi64_si128(sum, factors, 0x10);
    const __m128i barrett = _mm_set_epi64x(kWholeGenerator, kReciprocal);
    const __m128i quotient = _mm_clmulepi64_si128(sum, barrett, 0x01) & _mm_cvtsi32_si128(-1);
    return uint32_t(_mm_extract_epi32(_mm_clmulepi64_si128(quotient, barrett, 0x10), 1) ^
                    _mm_extract_epi32(sum, 3));
  }
};
// NOLINTEND(portability-simd-intrinsics)

}  // namespace softrnic
