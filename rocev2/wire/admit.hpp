// The checks that every packet passes before it reaches a QP.
#pragma once

#include "rocev2/wire/ip_id_predictor.hpp"
#include "rocev2/wire/packet.hpp"
#include "stack/rdma/port.hpp"

namespace softrnic::roce {

/// Returns why the headers are refused, or nothing. The bytes have at least a BTH and an ICRC, and
/// begin with the opcode.
inline std::optional<Drop> admit_headers(Opcode opcode, Bytes bytes, Packet& packet) {
  // The top bit only tells a full member of the partition from a limited one.
  constexpr uint16_t kPartitionMask = 0x7fff;
  if (const auto drop = parse_packet(opcode, bytes, packet)) return drop;
  if (((packet.pkey ^ rdma::kDefaultPkey) & kPartitionMask) != 0) return Drop::kBadPkey;
  return std::nullopt;
}

/// Returns why the datagram is dropped, or nothing.
inline std::optional<Drop> admit(net::Datagram& datagram, Packet& packet, IpIdPredictor& ip_ids,
                                 Time now) {
  if (datagram.payload.size() < kBthSize + kIcrcSize) return Drop::kTruncated;
  if (!ip_ids.verify(datagram, now)) return Drop::kBadIcrc;
  return admit_headers(Opcode(datagram.payload.front()), datagram.payload, packet);
}

}  // namespace softrnic::roce
