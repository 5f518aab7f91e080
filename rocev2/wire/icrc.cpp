#include "rocev2/wire/icrc.hpp"

#include "stack/net/frame.hpp"

namespace softrnic::roce {
namespace {

constexpr size_t kCongestionOffset = 4;
constexpr size_t kIpIdOffset = 4;

// The ICRC begins with eight bytes of ones, in place of InfiniBand's local route header. In the
// headers behind them, ones replace each field that a router may change.

/// `size` is that of the whole packet.
auto ipv4_words(const net::Flow& flow, size_t size, uint16_t ip_id, uint16_t ip_flags) {
  const auto big = [](auto field) -> uint64_t { return boost::endian::endian_reverse(field); };
  const auto address = [](const net::IpAddress& of) -> uint64_t {
    return boost::endian::load_little_u32(&of.gid()[12]);
  };
  const auto udp_length = uint16_t(net::kUdpHeaderSize + size);
  const auto ip_length = uint16_t(net::kIpv4HeaderSize + udp_length);
  return std::array<uint64_t, 4>{// Version and header length; DSCP and ECN masked.
                                 0xff45'ffff'ffff | big(ip_length) << 48,
                                 // UDP; time to live and checksum masked.
                                 0xffff'11ff'0000'0000 | big(uint32_t{ip_id} << 16 | ip_flags),
                                 address(flow.source) | address(flow.destination) << 32,
                                 // UDP's checksum masked.
                                 0xffff'0000'0000'0000 | big(udp_length) << 32 |
                                     big(uint32_t{flow.source_port} << 16 | flow.destination_port)};
}

uint32_t register_behind_ipv4(const net::Flow& flow) {
  auto words = ipv4_words(flow, 0, 0, net::kDontFragment);
  for (uint64_t& word : words) boost::endian::native_to_little_inplace(word);
  return ~crc32(bytes_of(words), ~0U);
}

[[gnu::noinline]] uint32_t register_behind_ipv6(const net::Flow& flow, size_t size) {
  std::array<uint8_t, 8 + net::kIpv6HeaderSize + net::kUdpHeaderSize> front;
  const auto udp_length = uint16_t(net::kUdpHeaderSize + size);
  Writer out(front);
  out.u64(UINT64_MAX);
  out.u32(0x6fff'ffff);  // Version; traffic class and flow label masked.
  out.u16(udp_length);
  out.u16(0x11ff);  // UDP; hop limit masked.
  out.bytes(flow.source.gid());
  out.bytes(flow.destination.gid());
  out.u16(flow.source_port);
  out.u16(flow.destination_port);
  out.u16(udp_length);
  out.u16(0xffff);  // Checksum masked.
  return ~crc32(front);
}

Bytes without_icrc(Bytes packet) { return packet.first(packet.size() - kIcrcSize); }

void store_icrc(MutableBytes packet, uint32_t icrc) {
  boost::endian::store_little_u32(packet.last(kIcrcSize).data(), icrc);
}

/// Returns the flips that turn the BTH's congestion byte into ones.
uint64_t mask_congestion(uint8_t byte) { return uint64_t{uint8_t(~byte)} << 8 * kCongestionOffset; }
uint64_t mask_congestion(Bytes packet) { return mask_congestion(packet[kCongestionOffset]); }

uint32_t compute(Bytes packet, const net::Flow& flow, uint16_t ip_id, uint16_t ip_flags) {
  if (!flow.source.is_v4()) {
    return crc32_flipped(without_icrc(packet),
                         mask_congestion(packet) | register_behind_ipv6(flow, packet.size()));
  }
  return crc32(CrcHead{ipv4_words(flow, packet.size(), ip_id, ip_flags), mask_congestion(packet)},
               without_icrc(packet));
}

// A CRC is linear: changing four bytes changes it by those bytes times x^(8 * the bytes from there
// to the end).

constexpr auto multiply = Crc32Field::multiply;

constexpr std::array<uint32_t, 257> powers_of(uint32_t base) {
  std::array<uint32_t, 257> powers{Crc32Field::kOne};
  for (size_t n = 1; n < powers.size(); ++n) powers[n] = multiply(powers[n - 1], base);
  return powers;
}

constexpr uint32_t kInverseOfX = Crc32Field::kGenerator << 1 | 1;
constexpr auto kBackBytes = powers_of(powers_of(kInverseOfX)[8]);
constexpr auto kBackBlocks = powers_of(kBackBytes[256]);

constexpr size_t kFromIdToBth = net::kIpv4HeaderSize - kIpIdOffset + net::kUdpHeaderSize;

/// What each value of a byte adds to the register, `kDistance` bytes further on.
template <size_t kDistance>
constexpr auto kByteTerms = [] {
  std::array<uint32_t, 256> terms{};
  const uint32_t power = Crc32Field::times_x_to_the(Crc32Field::kOne, 8 * kDistance);
  for (uint32_t value = 0; value < terms.size(); ++value) terms[value] = multiply(value, power);
  return terms;
}();

/// The same for a 16-bit field.
template <size_t kDistance>
constexpr uint32_t field_term(size_t value) {
  return kByteTerms<kDistance>[value >> 8] ^ kByteTerms<kDistance - 1>[value & 0xff];
}

/// What each size of a packet, in words, adds through the lengths in its IP and UDP headers.
template <size_t kFromIpLengthToBth, size_t kEmptyIpLength>
constexpr auto kSizeTerms = [] {
  constexpr size_t kFromUdpLengthToBth = 4;
  std::array<uint32_t, IcrcPrefix::kSizeLimit / 4> terms{};
  for (size_t size = 0; size < IcrcPrefix::kSizeLimit; size += 4) {
    terms[size / 4] =
        field_term<kFromIpLengthToBth>((kEmptyIpLength + size) ^ kEmptyIpLength) ^
        field_term<kFromUdpLengthToBth>((net::kUdpHeaderSize + size) ^ net::kUdpHeaderSize);
  }
  return terms;
}();
constexpr size_t kIpv4Headers = net::kIpv4HeaderSize + net::kUdpHeaderSize;
constexpr size_t kIpv6Headers = net::kIpv6HeaderSize + net::kUdpHeaderSize;
constexpr const auto& kIpv4SizeTerms = kSizeTerms<kIpv4Headers - 2, kIpv4Headers>;
constexpr const auto& kIpv6SizeTerms = kSizeTerms<kIpv6Headers - 4, net::kUdpHeaderSize>;

/// Returns the CRC register as it was `size` zero bytes ago.
uint32_t rewind(uint32_t crc, size_t size) {
  return multiply(multiply(crc, kBackBytes[size % 256]), kBackBlocks[size / 256]);
}

}  // namespace

void seal(MutableBytes packet, const net::Flow& flow, uint16_t ip_id) {
  store_icrc(packet, compute(packet, flow, ip_id, net::kDontFragment));
}

uint32_t icrc_error(const net::Datagram& datagram) {
  return boost::endian::load_little_u32(datagram.payload.last(kIcrcSize).data()) ^
         compute(datagram.payload, datagram.flow, datagram.ip_id, datagram.ip_flags);
}

IcrcPrefix::IcrcPrefix() : size_terms_(kIpv6SizeTerms.data()) {}

[[gnu::noinline]] IcrcPrefix::IcrcPrefix(const net::Flow& flow)
    : size_terms_((flow.source.is_v4() ? kIpv4SizeTerms : kIpv6SizeTerms).data()),
      register_(flow.source.is_v4() ? register_behind_ipv4(flow) : register_behind_ipv6(flow, 0)),
      is_v4_(flow.source.is_v4()),
      method_(fastest_crc_method()) {}

uint32_t IcrcPrefix::id_term(uint16_t ip_id) const {
  return ip_id != 0 && is_v4_ ? field_term<kFromIdToBth>(ip_id) : 0;
}

uint32_t IcrcPrefix::register_for(size_t size, uint16_t ip_id) const {
  return register_ ^ size_terms_[size / 4] ^ id_term(ip_id);
}

uint32_t IcrcPrefix::compute(Bytes packet, uint16_t ip_id, uint8_t congestion) const {
  return crc32_flipped(without_icrc(packet),
                       mask_congestion(congestion) | register_for(packet.size(), ip_id), method_);
}

void IcrcPrefix::seal(MutableBytes packet, uint16_t ip_id, uint8_t congestion) const {
  store_icrc(packet, compute(packet, ip_id, congestion));
}

[[gnu::flatten, gnu::noinline]] void IcrcPrefix::seal_all(std::span<const net::Room> rooms,
                                                          size_t size) const {
  const uint64_t flips = mask_congestion(0) | register_for(size, 0);
  const CrcMethod method = method_;
  for (; rooms.size() >= 4; rooms = rooms.subspan(4)) {
    const Four<uint8_t*> fronts{rooms[0].payload, rooms[1].payload, rooms[2].payload,
                                rooms[3].payload};
    const auto flips_of = [&](size_t index) { return flips ^ id_term(rooms[index].ip_id); };
    const auto icrcs =
        crc32_flipped_four({fronts[0], fronts[1], fronts[2], fronts[3]}, size - kIcrcSize,
                           {flips_of(0), flips_of(1), flips_of(2), flips_of(3)}, method);
#pragma GCC unroll 4
    for (size_t index = 0; index < 4; ++index) store_icrc({fronts[index], size}, icrcs[index]);
  }
  for (const net::Room& room : rooms) seal({room.payload, size}, room.ip_id, 0);
}

RunningCrc IcrcPrefix::begin(Bytes packet, uint16_t ip_id) const {
  // This much in the register at the BTH's front counts as ones in its congestion byte.
  constexpr uint32_t kMask = multiply(0xff, kBackBytes[kCongestionOffset]);
  return {RunningCrc::Kind::kCrc32, packet.data(), ~(register_for(packet.size(), ip_id) ^ kMask)};
}

void IcrcPrefix::seal(MutableBytes packet, const RunningCrc& crc) {
  store_icrc(packet, crc.up_to(packet.last(kIcrcSize).data()));
}

uint32_t IcrcPrefix::error(Bytes packet, uint16_t ip_id) const {
  return boost::endian::load_little_u32(packet.last(kIcrcSize).data()) ^
         compute(packet, ip_id, packet[kCongestionOffset]);
}

size_t IcrcPrefix::count_right(const Four<const uint8_t*>& fronts, size_t size,
                               const Four<uint16_t>& ip_ids) const {
  const uint32_t common = register_for(size, 0);
  const auto flips = [&](size_t index) {
    return mask_congestion({fronts[index], size}) | (common ^ id_term(ip_ids[index]));
  };
  const auto icrcs = crc32_flipped_four(fronts, size - kIcrcSize,
                                        {flips(0), flips(1), flips(2), flips(3)}, method_);
#pragma GCC unroll 4
  for (size_t index = 0; index < 4; ++index) {
    if (boost::endian::load_little_u32(fronts[index] + size - kIcrcSize) != icrcs[index])
      return index;
  }
  return 4;
}

std::optional<HiddenFields> solve_hidden_fields(const net::Datagram& datagram, uint32_t error) {
  if (!datagram.flow.source.is_v4()) return std::nullopt;
  const size_t from_id_to_icrc = kFromIdToBth + datagram.payload.size() - kIcrcSize;
  const uint32_t change = boost::endian::endian_reverse(rewind(error, from_id_to_icrc));
  if ((uint16_t(change) & ~net::kDontFragment) != 0) return std::nullopt;
  return HiddenFields{uint16_t(datagram.ip_id ^ change >> 16),
                      uint16_t(datagram.ip_flags ^ change)};
}

bool verify_v1_icrc(Bytes grh, Bytes packet) {
  std::array<uint8_t, 8 + net::kIpv6HeaderSize + kBthSize> front;
  Reader route(grh);
  Writer out(front);
  out.u64(UINT64_MAX);
  out.u32(route.u32() | 0x0fff'ffff);  // Traffic class and flow label masked.
  out.u32(route.u32() | 0xff);         // Hop limit masked.
  out.bytes(route.rest());
  const MutableBytes bth = out.rest();
  Reader in(packet.first(packet.size() - kIcrcSize));
  out.bytes(in.take(kBthSize));
  bth[kCongestionOffset] = 0xff;
  return crc32(in.rest(), crc32(front)) ==
         boost::endian::load_little_u32(packet.last(kIcrcSize).data());
}

}  // namespace softrnic::roce
