// The sockets link: one process's share of a kernel UDP port.
#pragma once

#include <bitset>
#include <set>

#include "stack/link/link.hpp"
#include "stack/link/sockets/local_pacer.hpp"
#include "stack/link/sockets/multicast_groups.hpp"
#include "stack/link/sockets/relay_sender.hpp"
#include "stack/link/sockets/udp_receiver.hpp"
#include "stack/link/sockets/udp_sender.hpp"

namespace softrnic::link {

/// What a broker gives a process: a socket on the port with the `gauges`, or else a socket to which
/// the broker passes packets on, and a `relay` to send through.
struct Slot {
  SharedDescriptor socket;
  SharedDescriptor gauges;
  SharedDescriptor relay;
  uint16_t source_port = 0;
  /// The broker steers long packets to these further sockets once it is asked to.
  std::shared_ptr<const std::vector<Descriptor>> lanes;
};

/// What the link has to tell its broker. No call waits for an answer.
class SlotAuthority : public net::GroupMember {
 public:
  /// A probe has found the slot's socket at this index of its group.
  virtual void on_probed(uint16_t census, uint16_t index) = 0;
  virtual void on_misrouted() = 0;
  /// The link now reads the slot's lanes.
  virtual void on_widened() = 0;
};

class UdpLink final : public Link {
 public:
  UdpLink(Slot slot, uint16_t udp_port, uint16_t first_block, SlotAuthority& authority,
          UdpSender::Reseal reseal, Counters& counters);

  /// Goes on under another broker.
  void move_to(Slot slot);
  /// Packets for this block of QP numbers are ours too.
  void add_block(uint16_t block);
  /// If any are `wanted`, packets are taken only from the interfaces of those names.
  void set_interfaces(const std::vector<Interface>& all, const std::vector<std::string>& wanted);

  net::LinkProperties properties() const override { return properties_; }
  std::optional<net::Outgoing> reserve(const net::Flow& flow, size_t size, Time now) override;
  net::Room reserve_for(net::FlowId id, const net::Flow& flow, size_t size, Time now) override;
  [[gnu::flatten]] void commit() override {
    ends_->relay ? ends_->relay->commit() : ends_->sender->commit();
  }
  size_t reserve_run(net::FlowId id, const net::Flow& flow, size_t size, Time now,
                     std::span<net::Room> rooms) override;
  void commit_run(size_t used) override;
  void flush(Time now) override;
  size_t receive(net::DatagramReceiver& receiver, Time now) override;
  void join(const net::Group& group) override;
  void leave(const net::Group& group) override;
  Time next_deadline() const override {
    return ends_->receiver.holds_datagrams() ? kAtOnce : retry_;
  }
  int descriptor() const override { return ends_->receiver.descriptor(); }

 private:
  /// All that goes with one slot. It has the `relay`, or else the rest.
  struct Ends {
    Ends(Slot given, int socket, uint16_t udp_port)
        : slot(std::move(given)), receiver(socket, udp_port) {}

    Slot slot;
    UdpReceiver receiver;
    std::optional<RelaySender> relay;
    std::optional<UdpSender> sender;
    std::optional<LocalPacer> pacer;
    std::optional<MulticastGroups> groups;
    size_t long_datagrams = 0;
  };

  bool is_for_the_engine(const Arrival& arrival, Time now);
  void report_misrouted(Time now);
  void widen();

  SlotAuthority& authority_;
  UdpSender::Reseal reseal_;
  Counters& counters_;
  net::LinkProperties properties_;
  std::bitset<net::kQpnBlocks> blocks_;
  std::multiset<net::Group> groups_;
  Egress egress_;
  std::optional<std::vector<uint32_t>> only_interfaces_;
  SourcePorts source_ports_;
  std::unique_ptr<Ends> ends_;
  std::optional<uint16_t> answered_census_;
  Time next_report_;
  Time retry_ = kNever;
};

}  // namespace softrnic::link
