// The header under which a datagram passes from one socket of a shared port to another.
#pragma once

#include <array>

#include "stack/net/datagram.hpp"

namespace softrnic::link {

using net::kPsnWordOffset;
using net::kQpnOffset;

inline uint16_t destination_block(Bytes packet) {
  return net::block_of(net::destination_qp(packet));
}

/// The kernel steers an envelope like any packet. It is genuine if it comes from the port itself on
/// the loopback address, since only the broker and its own user's processes can send from there.
struct Envelope {
  /// No packet starts like this: the first byte is no opcode and the second no version.
  static constexpr uint16_t kMark = 0xffff;
  static constexpr size_t kKindOffset = 2;
  static constexpr size_t kIndexOffset = 3;

  enum class Kind : uint8_t {
    /// From a process that has had another's packet, to whoever has the `block`.
    kStray,
    /// From the broker, to the socket at `index`, which it takes for that of the `block`.
    kDelivery,
    /// From the broker, to tell whichever socket is at `index` that it is there.
    kProbe,
  };

  Envelope() = default;
  Envelope(Kind kind, uint16_t index, uint16_t block) {
    Writer out(steering);
    out.u16(kMark);
    out.u8(uint8_t(kind));
    out.u16(index);
    out.u24(block * net::kQpnsInBlock);
  }

  Kind kind() const { return Kind(steering[kKindOffset]); }
  uint16_t index() const { return Reader(Bytes(steering).subspan(kIndexOffset)).u16(); }
  uint16_t block() const { return destination_block(steering); }

  std::array<uint8_t, kQpnOffset + 3> steering{};
  /// A probe belongs to this round.
  uint16_t census = 0;
  uint16_t ip_id = 0;
  /// The broker has seen the datagram while the process was stopped.
  uint32_t was_put_back = 0;
  net::Flow flow;
};

/// Sends from a socket of the port to a `port` of the loopback address. Returns whether it has
/// left.
bool send_envelope(int socket, uint16_t port, Envelope envelope, const net::Datagram& datagram);
/// Turns a datagram that has come in a genuine envelope into the original one.
std::optional<Envelope> open_envelope(net::Datagram& datagram);

}  // namespace softrnic::link
