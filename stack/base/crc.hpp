// The CRCs of RoCE's ICRC and of MPA, at the speed of memory.
//
// The libraries that are this fast come only as shared objects, and the shim may bring none into a
// program. The tests compare every method with ISA-L.
#pragma once

#include <array>
#include <cstdint>

#include "stack/base/bytes.hpp"

namespace softrnic {

/// Each method needs all the CPU features that the methods before it need.
enum class CrcMethod : uint8_t {
  kTables,
  kInstructions,  ///< Arm's CRC instructions, or SSE 4.2's for CRC-32C
  kFold128,       ///< PCLMULQDQ
  kFold256,       ///< VPCLMULQDQ with AVX2
  kFold512,       ///< VPCLMULQDQ with AVX-512
};

CrcMethod detect_crc_method();

inline CrcMethod fastest_crc_method() {
  static const CrcMethod method = detect_crc_method();
  return method;
}

/// Ethernet's CRC-32. `crc` is that of the bytes before these.
uint32_t crc32(Bytes bytes, uint32_t crc = 0, CrcMethod method = fastest_crc_method());
/// What a caller has put together in registers, as little-endian words.
struct CrcHead {
  /// Four bytes of ones come before these. They leave the CRC's register empty.
  std::array<uint64_t, 4> words;
  /// These bits count as flipped in the first eight bytes behind the head.
  uint64_t flips;
};
/// The CRC-32 of `head` and then of `bytes`, of which there are at least eight.
uint32_t crc32(const CrcHead& head, Bytes bytes, CrcMethod method = fastest_crc_method());
/// The same behind a head of zeros. So the low half of `flips` can hold the register of any prefix.
uint32_t crc32_flipped(Bytes bytes, uint64_t flips, CrcMethod method = fastest_crc_method());
template <typename T>
using Four = std::array<T, 4>;
/// The same for four buffers of one size. If they are short, that takes little longer than for one.
Four<uint32_t> crc32_flipped_four(const Four<const uint8_t*>& fronts, size_t size,
                                  const Four<uint64_t>& flips,
                                  CrcMethod method = fastest_crc_method());
/// Castagnoli's CRC-32C, as in RFC 3720.
uint32_t crc32c(Bytes bytes, uint32_t crc = 0, CrcMethod method = fastest_crc_method());
/// That of any bytes that end in their own CRC-32C, least significant byte first.
inline constexpr uint32_t kCrc32cResidue = 0x4867'4bc7;
/// The sum of the 32-bit words in the first `size` bytes of a buffer.
struct FrontSum {
  uint64_t sum = 0;
  size_t size = 0;
};
/// Also adds up as many words as the method can while it waits for its multiplier, if any.
uint32_t crc32c_with_sum(Bytes bytes, FrontSum& front, CrcMethod method = fastest_crc_method());
/// Each copies the bytes, and returns the CRC of the copy, even if the original is changing.
uint32_t crc32_of_copy(uint8_t* to, Bytes from, uint32_t crc,
                       CrcMethod method = fastest_crc_method());
uint32_t crc32c_of_copy(uint8_t* to, Bytes from, uint32_t crc,
                        CrcMethod method = fastest_crc_method());

/// Polynomials modulo a CRC's generator. They are bit-reflected, as in the CRC's register.
template <uint32_t kReflectedGenerator>
struct CrcField {
  static constexpr uint32_t kGenerator = kReflectedGenerator;
  static constexpr uint32_t kOne = 0x8000'0000;

  static constexpr uint32_t times_x(uint32_t a) { return a >> 1 ^ ((a & 1) != 0 ? kGenerator : 0); }

  static constexpr uint32_t times_x_to_the(uint32_t a, size_t exponent) {
    for (; exponent != 0; --exponent) a = times_x(a);
    return a;
  }

  static constexpr uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a != 0; a <<= 1, b = times_x(b)) product ^= (a & kOne) != 0 ? b : 0;
    return product;
  }
};

using Crc32Field = CrcField<0xedb8'8320>;
using Crc32cField = CrcField<0x82f6'3b78>;

}  // namespace softrnic
