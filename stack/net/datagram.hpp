// UDP datagrams, and the two interfaces at which an engine meets a link.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>

#include "stack/base/bytes.hpp"
#include "stack/base/time.hpp"
#include "stack/net/address.hpp"

namespace softrnic::net {

/// A whole packet that must stay whole has these IPv4 flags and fragment offset.
inline constexpr uint16_t kDontFragment = 0x4000;

inline constexpr uint8_t kDefaultHopLimit = 64;

/// ECN is the low two bits of the traffic class (RFC 3168). Senders use ECT(0).
enum class Ecn : uint8_t { kNotCapable = 0, kCapable = 2, kCongested = 3 };

/// A flow is what the IP and UDP headers of one direction of a conversation have in common.
struct Flow {
  IpAddress source;
  IpAddress destination;
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = kDefaultHopLimit;
  uint32_t flow_label = 0;
  /// The kernel's index of the interface scopes a link-local address.
  uint32_t interface = 0;
  /// The stream is not on the wire. Datagrams of different streams never share a segmented send.
  uint32_t stream = 0;
  /// This flag is not on the wire. Nothing repairs a loss, so a link waits for a full receiver.
  bool unreliable = false;

  Ecn ecn() const { return Ecn(traffic_class & 3); }
  void set_ecn(Ecn value) { traffic_class = uint8_t(traffic_class >> 2 << 2 | uint8_t(value)); }
  bool operator==(const Flow&) const = default;
};

/// Stands for one flow, in which nothing ever changes, among all that use a link.
enum class FlowId : uint64_t { kNone };

struct Datagram {
  Flow flow;
  uint16_t ip_id = 0;
  uint16_t ip_flags = kDontFragment;
  /// A kernel socket hides the IPv4 ID and flags. A receiver that works them out writes them back.
  bool ip_id_is_guess = false;
  Bytes payload;
  /// The NIC has verified the TCP or UDP checksum, whose field may be unfinished.
  bool is_verified = false;

  /// Returns the IPv4 ID of a datagram that has the same headers, so many places further on in the
  /// burst. On a socket, the guesses count up.
  uint16_t ip_id_of_follower(size_t distance) const {
    return uint16_t(ip_id + (ip_id_is_guess ? distance : 0));
  }
};

/// The frame that holds a datagram, and those that have arrived behind it. On a socket, the frames
/// are bare payloads of one flow.
struct Burst {
  Bytes frame;
  std::span<const Bytes> rest;
};

/// A link reserves room for one datagram, and the IPv4 ID that it will travel under.
struct Outgoing {
  MutableBytes payload;
  uint16_t ip_id = 0;
};

/// The same in two registers, for a caller that knows the size. It is null if the link pushes back.
struct Room {
  static Room of(const std::optional<Outgoing>& outgoing) {
    return outgoing ? Room{outgoing->payload.data(), outgoing->ip_id} : Room();
  }

  uint8_t* payload;
  uint16_t ip_id;
};

/// One reservation is for at most this many datagrams or frames.
inline constexpr size_t kLongestRun = 32;

/// A packet's destination QP number lies here in the UDP payload.
inline constexpr size_t kQpnOffset = 5;
/// The PSN is the low 24 bits of the word here.
inline constexpr size_t kPsnWordOffset = 8;

/// Returns 0 for what is too short to name a QP.
inline uint32_t destination_qp(Bytes packet) {
  if (packet.size() < kPsnWordOffset) return 0;
  return Reader(packet.subspan(kQpnOffset - 1)).u32() & 0xffffff;
}

/// Where processes share a port, each has whole blocks or prefixes of the 24-bit QP numbers.
inline constexpr uint32_t kQpnsInBlock = 1 << 12;
inline constexpr uint32_t kQpnsInPrefix = 1 << 16;
inline constexpr uint32_t kBlocksInPrefix = kQpnsInPrefix / kQpnsInBlock;
inline constexpr uint32_t kQpnBlocks = (1 << 24) / kQpnsInBlock;

constexpr uint16_t block_of(uint32_t qp_number) { return qp_number / kQpnsInBlock % kQpnBlocks; }

/// Where one socket's buffer is too small, a receiver spreads long RC and XRC datagrams over
/// several, once it has had a few of them.
struct Widening {
  static constexpr size_t kLongDatagram = 256;
  static constexpr uint32_t kReceived = 64;
  /// A sender counts on that when it has sent this many, and this much time has passed since.
  static constexpr uint32_t kSent = 256;
  static constexpr Duration kDelay = 20ms;
};

/// An engine must know this much of the link under it.
struct LinkProperties {
  uint16_t udp_port = 0;
  /// If this is set, datagrams leave from it rather than from a port of their own choice.
  std::optional<uint16_t> source_port;
  /// Packets reach this link if their QP number has this top byte.
  uint8_t qpn_prefix = 0;
  /// If this is set, they must have these four bits behind it too: the link has only that block.
  std::optional<uint8_t> qpn_block;
  /// The link can queue this much on receive. A peer is taken to be able to queue as much.
  size_t receive_packets = 0;
  size_t receive_bytes = SIZE_MAX;
  /// `Widening` lets a sender have this many times as much in flight.
  uint32_t widening = 1;
  /// If this is set, it may give a connection to another address a port in place of `source_port`.
  std::function<std::optional<uint16_t>(uint16_t entropy)> spread_source_port;

  /// Returns a further cause for a time-out on that interface, as the end of a sentence, or "".
  std::function<std::string(uint32_t interface)> explain_silence = [](uint32_t /*interface*/) {
    return std::string();
  };
  /// If the flow's next hop has not told its MAC, this says so.
  std::function<std::optional<std::string>(const Flow&)> describe_silent_neighbour =
      [](const Flow& /*flow*/) { return std::nullopt; };

  /// Returns the cause of a time-out if the link knows it, and else what to `check` and more.
  std::string advise_on_silence(const Flow& flow, const std::string& check) const {
    if (auto cause = describe_silent_neighbour(flow)) return *cause;
    return check + ", and that UDP port " + std::to_string(udp_port) + " gets through" +
           explain_silence(flow.interface);
  }

  /// Linux charges a socket for a buffer rounded up to a power of two, and for its bookkeeping.
  static size_t socket_charge(size_t datagram_size) { return 2 * datagram_size + 1024; }

  uint32_t first_qpn() const {
    return qpn_prefix * kQpnsInPrefix + qpn_block.value_or(0) * kQpnsInBlock;
  }
  uint32_t qpn_count() const { return qpn_block ? kQpnsInBlock : kQpnsInPrefix; }
  size_t capacity(size_t datagram_size) const {
    return std::min(receive_packets, receive_bytes / socket_charge(datagram_size));
  }
};

class DatagramSender {
 public:
  virtual ~DatagramSender() = default;

  /// Returns nothing when the link pushes back. A reservation that is not committed lapses with
  /// the next one.
  virtual std::optional<Outgoing> reserve(const Flow& flow, size_t size, Time now) = 0;
  virtual void commit() = 0;
  /// The same for a flow that has an ID, by which the link may know it again.
  virtual Room reserve_for(FlowId /*id*/, const Flow& flow, size_t size, Time now) {
    return Room::of(reserve(flow, size, now));
  }
  /// The same for as many of the `rooms` as the link can fill, whose number is returned. Unless
  /// that is 0, the next call is `commit_run`, with the number of those that were used.
  virtual size_t reserve_run(FlowId id, const Flow& flow, size_t size, Time now,
                             std::span<Room> rooms) {
    rooms.front() = reserve_for(id, flow, size, now);
    return rooms.front().payload != nullptr ? 1 : 0;
  }
  virtual void commit_run(size_t used) {
    if (used != 0) commit();
  }
};

/// A multicast group on one interface, whose index is 0 if the kernel does not know it.
struct Group {
  IpAddress address;
  uint32_t interface = 0;

  bool operator<(const Group& other) const {
    return std::tie(address, interface) < std::tie(other.address, other.interface);
  }
};

/// A member of a group also receives what it sends to it. Each join needs a leave of its own.
class GroupMember {
 public:
  virtual ~GroupMember() = default;

  virtual void join(const Group& group) = 0;
  virtual void leave(const Group& group) = 0;
};

class DatagramReceiver {
 public:
  virtual ~DatagramReceiver() = default;

  /// The payload is lent for the length of the call, during which nothing may be sent.
  virtual void receive(Datagram& datagram, Time now) = 0;
  /// The same, but the receiver may also take, from the front of the rest of the burst, frames that
  /// have the same headers and destination QP. Returns how many.
  virtual size_t receive_with_followers(Datagram& datagram, const Burst& /*burst*/, Time now) {
    receive(datagram, now);
    return 0;
  }
  virtual bool has_qp(uint32_t /*number*/) const { return false; }
};

/// A protocol over UDP that does no I/O of its own.
class DatagramEngine : public DatagramReceiver {
 public:
  /// Runs the timers that are due and sends a bounded burst. Returns the number of packets.
  virtual size_t transmit(DatagramSender& sender, Time now) = 0;
  /// Returns when `transmit` next has work, if nothing is received or posted before then.
  virtual Time next_deadline() const = 0;
  virtual uint64_t requests_received() const = 0;
  /// Makes everything that is being held back due at once.
  virtual void release_held() = 0;
  /// While the engine is full, datagrams are better left in the link, whose senders may then wait.
  virtual bool is_full() const = 0;
};

}  // namespace softrnic::net
