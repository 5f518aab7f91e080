#include "stack/net/checksum.hpp"

#include <cstring>

namespace softrnic::net {
namespace {

// RFC 1071 section 2: the sum may be taken in any word size and byte order, with the carries left
// for last. In this form the compiler vectorises it.
template <bool kCopies = false>
[[gnu::always_inline]] inline uint64_t sum_in_host_order(Bytes bytes,
                                                         uint8_t* __restrict copy = nullptr) {
  uint64_t wrapped = 0;
  uint64_t high = 0;
  const size_t words = bytes.size() / sizeof(uint64_t);
  for (size_t index = 0; index < words; ++index) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + index * sizeof word, sizeof word);
    if constexpr (kCopies) std::memcpy(copy + index * sizeof word, &word, sizeof word);
    wrapped += word;
    high += word >> 32;
  }
  uint64_t low = wrapped - (high << 32);
  Bytes rest = bytes.subspan(words * sizeof(uint64_t));
  if constexpr (kCopies) std::ranges::copy(rest, copy + words * sizeof(uint64_t));
  for (; rest.size() >= sizeof(uint16_t); rest = rest.subspan(sizeof(uint16_t))) {
    uint16_t half = 0;
    std::memcpy(&half, rest.data(), sizeof half);
    low += half;
  }
  if (!rest.empty()) low += boost::endian::native_to_big(uint16_t(rest[0] << 8));
  return low + high;
}

#ifdef __x86_64__
/// A store that straddles two cache lines costs twice as much, so the copy is aligned first.
template <bool kCopies>
[[gnu::always_inline]] inline uint64_t sum_in_vectors(Bytes bytes, uint8_t* copy) {
  if (!kCopies) return sum_in_host_order(bytes);
  const size_t front = -reinterpret_cast<uintptr_t>(copy) % 64 / 2 * 2;
  return sum_in_host_order<kCopies>(bytes.first(front), copy) +
         sum_in_host_order<kCopies>(bytes.subspan(front), copy + front);
}

template <bool kCopies>
[[gnu::target("avx2"), gnu::noinline]] uint64_t sum_with_avx2(Bytes bytes, uint8_t* copy) {
  return sum_in_vectors<kCopies>(bytes, copy);
}
template <bool kCopies>
[[gnu::target("avx512f"), gnu::noinline]] uint64_t sum_with_avx512(Bytes bytes, uint8_t* copy) {
  return sum_in_vectors<kCopies>(bytes, copy);
}
#endif

template <bool kCopies = false>
[[gnu::always_inline]] inline uint64_t sum_of_any_length(Bytes bytes, uint8_t* copy = nullptr) {
#ifdef __x86_64__
  constexpr size_t kWorthACall = 128;
  if (bytes.size() >= kWorthACall) {
    if (__builtin_cpu_supports("avx512f")) return sum_with_avx512<kCopies>(bytes, copy);
    if (__builtin_cpu_supports("avx2")) return sum_with_avx2<kCopies>(bytes, copy);
  }
#endif
  return bytes.empty() ? 0 : sum_in_host_order<kCopies>(bytes, copy);
}

}  // namespace

uint16_t transport_checksum(const Flow& flow, Protocol protocol, Bytes head, Bytes rest,
                            uint8_t* copy_of_rest) {
  uint64_t sum = sum_of_any_length(head) + (copy_of_rest != nullptr
                                                ? sum_of_any_length<true>(rest, copy_of_rest)
                                                : sum_of_any_length(rest));
  // The prefix of a mapped IPv4 address adds 0xffff, which is zero in ones' complement.
  sum += sum_in_host_order(flow.source.gid()) + sum_in_host_order(flow.destination.gid());
  sum += boost::endian::native_to_big(uint32_t(head.size() + rest.size()) + uint32_t(protocol));
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return boost::endian::big_to_native(uint16_t(~sum));
}

}  // namespace softrnic::net
