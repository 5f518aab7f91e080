// The checksum of TCP, UDP and ICMPv6, which also covers the addresses of the IP header.
#pragma once

#include "stack/net/frame.hpp"

namespace softrnic::net {

/// Sums the pseudo-header (RFC 9293 3.1, RFC 8200 8.1) and a message in two parts, of which the
/// first has an even length. A message that holds its right checksum gives 0. The second part
/// may be copied in the same pass.
uint16_t transport_checksum(const Flow& flow, Protocol protocol, Bytes head, Bytes rest = {},
                            uint8_t* copy_of_rest = nullptr);

struct ChecksumAndCrc {
  uint16_t checksum;
  uint32_t crc;
};
/// The same, with the CRC-32C of the second part, which is read only once for both.
ChecksumAndCrc transport_checksum_and_crc32c(const Flow& flow, Protocol protocol, Bytes head,
                                             Bytes rest);

/// Whether the IP payload has a UDP header, with a right checksum or none.
inline bool is_valid_udp(const Datagram& datagram) {
  constexpr size_t kChecksumOffset = 6;
  if (datagram.payload.size() < kUdpHeaderSize) return false;
  return datagram.is_verified || Reader(datagram.payload.subspan(kChecksumOffset)).u16() == 0 ||
         transport_checksum(datagram.flow, Protocol::kUdp, datagram.payload) == 0;
}

}  // namespace softrnic::net
