// The invariant CRC, which covers all of a packet but the fields that routers change.
#pragma once

#include "rocev2/wire/opcode.hpp"
#include "stack/base/bytes.hpp"
#include "stack/base/running_crc.hpp"
#include "stack/net/datagram.hpp"

namespace softrnic::roce {

/// Fills in the last four bytes of `packet`, which will travel on `flow` under `ip_id`.
void seal(MutableBytes packet, const net::Flow& flow, uint16_t ip_id);

/// How the ICRC differs from the right one. The payload has at least a BTH and an ICRC.
uint32_t icrc_error(const net::Datagram& datagram);
inline bool verify_icrc(const net::Datagram& datagram) { return icrc_error(datagram) == 0; }

/// The CRC's register behind the IP and UDP headers of one flow, whose packets have DF.
class IcrcPrefix {
 public:
  /// This exceeds the largest path MTU with any headers.
  static constexpr size_t kSizeLimit = 4096 + 64;
  static bool suits(size_t packet_size) {
    return packet_size % 4 == 0 && packet_size >= kBthSize + kIcrcSize && packet_size < kSizeLimit;
  }

  /// This is for packets that never reach a wire.
  IcrcPrefix();
  explicit IcrcPrefix(const net::Flow& flow);

  /// Each takes a packet whose size the prefix `suits`. `congestion` is that byte of its BTH.
  void seal(MutableBytes packet, uint16_t ip_id, uint8_t congestion) const;
  uint32_t error(Bytes packet, uint16_t ip_id) const;
  bool verify(Bytes packet, uint16_t ip_id) const { return error(packet, ip_id) == 0; }
  /// Verifies packets of one size. Returns how many come before the first that is wrong.
  size_t count_right(const Four<const uint8_t*>& fronts, size_t size,
                     const Four<uint16_t>& ip_ids) const;

  /// Seals packets that all have this size, and whose congestion bytes are 0.
  void seal_all(std::span<const net::Room> rooms, size_t size) const;
  /// These seal a packet whose ICRC is taken while it is written. Its congestion byte must be 0.
  RunningCrc begin(Bytes packet, uint16_t ip_id) const;
  static void seal(MutableBytes packet, const RunningCrc& crc);

 private:
  uint32_t id_term(uint16_t ip_id) const;
  uint32_t register_for(size_t size, uint16_t ip_id) const;
  uint32_t compute(Bytes packet, uint16_t ip_id, uint8_t congestion) const;

  /// These say what each size adds to the register, under the flow's IP version.
  const uint32_t* size_terms_;
  /// This is for an empty payload and IPv4 ID 0.
  uint32_t register_ = 0;
  bool is_v4_ = false;
  CrcMethod method_ = CrcMethod::kTables;
};

/// The fields of an IPv4 header that the ICRC covers and a UDP socket does not show.
struct HiddenFields {
  uint16_t id = 0;
  uint16_t flags = net::kDontFragment;

  bool operator==(const HiddenFields&) const = default;
};

/// Finds the IPv4 ID and DF under which the datagram's `error` would be 0. That spends 17 of the 32
/// bits, so a solution is weak evidence that the packet is whole.
std::optional<HiddenFields> solve_hidden_fields(const net::Datagram& datagram, uint32_t error);

/// Checks a RoCEv1 `packet`, which follows a 40-byte global route header and no UDP header.
bool verify_v1_icrc(Bytes grh, Bytes packet);

}  // namespace softrnic::roce
