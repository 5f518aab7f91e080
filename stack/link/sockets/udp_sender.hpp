// Sends datagrams through a kernel socket, many to a system call.
#pragma once

#include <sys/socket.h>

#include <array>
#include <memory>

#include "stack/base/counters.hpp"
#include "stack/link/sockets/egress.hpp"
#include "stack/link/sockets/socket_address.hpp"
#include "stack/link/sockets/source_ports.hpp"
#include "stack/net/datagram.hpp"

namespace softrnic::link {

/// Consecutive datagrams of one flow and size form a train, which the kernel takes as one packet
/// and segments late (GSO). Only a train's last datagram may be shorter.
class UdpSender {
 public:
  /// Makes a packet's check sum right for another source port or IPv4 ID than it was promised.
  using Reseal = void (*)(MutableBytes packet, const net::Flow& flow, uint16_t ip_id);

  /// A datagram leaves from `socket`, unless its source port is one of the `others`.
  UdpSender(int socket, const Egress& egress, Reseal reseal, Counters& counters,
            SourcePorts* others = nullptr);

  /// From now on every datagram leaves under IPv4 ID 0.
  void stop_segmenting() { segmentation_ = false; }

  std::optional<net::Outgoing> reserve(const net::Flow& flow, size_t size,
                                       net::FlowId id = net::FlowId::kNone);
  /// The first of the `rooms` has just been reserved. Returns how many of them now are.
  size_t extend_reservation(std::span<net::Room> rooms) const;
  void commit(size_t count = 1);
  /// Returns false if the socket had no room for everything.
  bool flush();

 private:
  static constexpr size_t kMaxTrains = 32;
  static constexpr size_t kBufferSize = 136 << 10;

  struct Train {
    net::Flow flow;
    net::FlowId flow_id = net::FlowId::kNone;
    iovec data{};
    /// If not empty, a datagram that precedes `data` but travels behind it; see `is_leader`.
    iovec leader{};
    std::array<iovec, 2> parts{};
    uint16_t segment_size = 0;
    /// The number of datagrams in `data`.
    uint16_t segments = 0;
    /// Some of the datagrams have left on their own, or been sealed anew.
    bool is_altered = false;
    /// The kernel has refused to segment the train.
    bool goes_singly = false;
    SocketAddress destination;
    alignas(cmsghdr) std::array<uint8_t, 128> control{};

    size_t datagrams() const { return segments + size_t{leader.iov_len != 0}; }
  };

  bool extends_last_train(const net::Flow& flow, net::FlowId id, size_t size) const;
  void start_train();
  SpareSocket& sockets_for(const Train& train);
  int send_run(SpareSocket& sockets);
  int send_resealed(Train& train, const SpareSocket& sockets);
  bool recover(Train& train, SpareSocket& sockets, int error);
  msghdr describe(Train& train) const;
  void drop_train(const Train& train, int error);

  SpareSocket sockets_;
  SourcePorts* others_;
  const Egress& egress_;
  Reseal reseal_;
  Counters& counters_;
  bool segmentation_;

  std::unique_ptr<uint8_t[]> buffer_;
  size_t used_ = 0;
  std::array<Train, kMaxTrains> trains_;
  std::array<mmsghdr, kMaxTrains> messages_{};
  size_t train_count_ = 0;
  size_t trains_sent_ = 0;
  bool last_train_open_ = false;

  uint16_t reserved_size_ = 0;
  bool reserved_extends_ = false;
};

}  // namespace softrnic::link
