// The owner's side of a shared port: one IP host, whose packets belong to many processes.
#pragma once

#include <deque>
#include <set>

#include "stack/base/shared_memory.hpp"
#include "stack/link/ethernet/ip_host.hpp"
#include "stack/net/port_mapping.hpp"
#include "stack/progress/task.hpp"
#include "verbs-provider/shared_port/port_socket.hpp"
#include "verbs-provider/shared_port/shared_rings.hpp"
#include "verbs-provider/shared_port/stand_in.hpp"
#include "verbs-provider/shared_port/switchboard.hpp"
#include "verbs-provider/shared_port/tcp_steering.hpp"

namespace softrnic::broker {

/// The relay trusts no member: it writes every Ethernet and IP header itself, checks a packet only
/// once it has copied it, and never waits for a member.
class Relay final : public progress::Task, private link::IpReceiver, private net::DatagramSender {
 public:
  /// Slot 0 is QP 1's, and 255 holds the multicast QP number.
  static constexpr size_t kMostMembers = 254;
  // These limits are per member.
  static constexpr size_t kMostPorts = Switchboard::kMostPorts;
  static constexpr size_t kMostDisconnectsOnExit = Switchboard::kMostDisconnectsOnExit;
  static constexpr size_t kMostGroups = 1024;
  /// Packets to unresolved addresses take room in the neighbour table, which all members share.
  static constexpr int kUnresolvedPerSecond = 512;

  struct Member {
    Member(const Descriptor& file, uint32_t mtu) : rings(file, mtu) {}
    uint8_t slot() const { return uint8_t(cm.slot); }
    Duration stalled_for(Time now) { return stall.length(rings.to_member.released(), now); }

    link::SharedRings rings;
    Switchboard::Member cm;
    std::set<uint32_t> tcp_claims;
    std::multiset<net::IpAddress> groups;
    net::RateLimit<kUnresolvedPerSecond> unresolved;
    Time paused_until;
    std::optional<SharedMemory<Ledger>> ledger;
    Stall stall;
    std::optional<StandIn> stand_in;
  };

  Relay(std::unique_ptr<link::FramePort> port, link::EthernetSettings settings, Counters& counters);

  PortDescription describe() const;
  /// `rings` is the new member's to map. Throws if there is no room.
  Member& admit(Descriptor& rings);
  Answer serve(Member& member, const Request& request, const Descriptor& passed = {});
  /// Sends the member's remaining frames, ends its connections and destroys the member.
  void on_death(Member& member, Time now);

  size_t receive(Time now) override;
  size_t transmit(Time now) override;
  Time next_deadline() const override;
  int descriptor() const override { return -1; }

 private:
  link::EthernetSettings watching(link::EthernetSettings settings);
  Answer execute(Member& member, const Request& request);

  size_t take_from(Member& member, size_t most, Time now);
  /// False if the link pushes back.
  bool pass_on(Member& member, Bytes frame, Time now);
  std::optional<Drop> validate(uint8_t slot, net::Datagram datagram, net::Protocol protocol,
                               Time now);
  std::optional<net::Outgoing> reserve(const net::Flow& flow, size_t size, Time now) override {
    return net::reserve_udp(host_, flow, size, now);
  }
  void commit() override { host_.commit(); }

  std::optional<Drop> receive(net::Datagram& datagram, net::Protocol protocol, net::Burst& burst,
                              Time now) override;
  std::optional<Drop> receive_udp(const net::Datagram& datagram, Time now);
  std::optional<Drop> receive_map_message(const net::Datagram& datagram);
  bool answer_if_stopped(Member& member, const net::Datagram& datagram, Time now);
  std::optional<Drop> on_error(const net::DeliveryError& error) override;
  std::optional<Drop> deliver(uint8_t slot, const net::Datagram& datagram, net::Protocol protocol);

  Counters& counters_;
  link::IpHost host_;
  bool link_is_up_ = true;
  Switchboard switchboard_;
  /// The packet that the switchboard is looking at, with its UDP header.
  const net::Datagram* management_packet_ = nullptr;
  /// These answer for stopped members.
  std::vector<StandIn::Reply> replies_;
  std::vector<std::pair<net::Flow, net::MapMessage>> map_answers_;
  TcpSteering tcp_;
  net::tcp::Output tcp_output_{host_};
  std::deque<TcpSteering::Reply> tcp_replies_;
  roce::cm::DreqPace tcp_pace_;
  Time next_sweep_;

  std::array<std::unique_ptr<Member>, 256> slots_;
  /// The members, in the order of their turns to send.
  std::vector<Member*> members_;
  /// A private copy of the headers of a member's frame, in room for all of it.
  std::vector<uint8_t> headers_;
  bool pushed_back_ = false;
  Time resume_ = kNever;
};

}  // namespace softrnic::broker
