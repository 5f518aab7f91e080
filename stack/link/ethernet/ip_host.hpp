// IP over Ethernet on any frame port: all that the UDP and TCP links have in common.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "stack/link/ethernet/frame_list.hpp"
#include "stack/link/ethernet/header_cache.hpp"
#include "stack/link/ethernet/header_precedent.hpp"
#include "stack/link/ethernet/header_template.hpp"
#include "stack/link/ethernet/port_divider.hpp"
#include "stack/link/frame_port.hpp"
#include "stack/net/icmp.hpp"
#include "stack/net/ip_layer.hpp"
#include "stack/net/joined_groups.hpp"
#include "stack/net/neighbours.hpp"
#include "stack/net/routes.hpp"
#include "stack/net/tcp/output.hpp"

namespace softrnic::link {

struct EthernetSettings {
  net::MacAddress mac{};
  std::vector<net::Cidr> addresses;
  /// At most one of each family.
  std::vector<net::IpAddress> gateways;
  uint16_t udp_port = 0;
  /// The longest IP packet. The port must be able to carry it.
  uint32_t mtu = 1500;
  /// The 802.1Q VLAN ID. With 0, frames have no tag.
  uint16_t vlan = 0;
  /// Not 0 in a member of a shared port: the top byte of its QP numbers. Every packet then goes to
  /// the port's owner, which finds the neighbours and reports the groups.
  uint8_t slot = 0;
  /// This callback runs when the link goes down or comes back.
  std::function<void(bool up)> on_link_change = [](bool /*up*/) {};
  /// The top byte of the host's QP numbers, if that is not `slot`.
  std::optional<uint8_t> pinned_prefix;
  /// If the host is one shard of several, this is its queue, which is under or is its port.
  PortDivider::Queue* queue = nullptr;
  /// Returns the shard that has a QP, if any has.
  std::function<std::optional<size_t>(uint32_t qp_number)> shard_of_qp;
};

/// The transport protocol above an `IpHost`.
class IpReceiver {
 public:
  virtual ~IpReceiver() = default;

  /// Takes a packet for one of the host's addresses or groups. Returns why it drops it, or nothing.
  /// The host tells the sender of one that is dropped as `kOtherProtocol`. The receiver may also
  /// remove frames from the `burst` that have the same headers and destination QP.
  virtual std::optional<Drop> receive(net::Datagram& datagram, net::Protocol protocol,
                                      net::Burst& burst, Time now) = 0;
  virtual std::optional<Drop> on_error(const net::DeliveryError& error) = 0;
  /// On a divided port, returns the shard that is to have a packet for one of the host's addresses.
  virtual size_t shard_of(const net::Datagram& /*datagram*/, net::Protocol /*protocol*/) {
    return 0;
  }
};

/// The host's receive path is in ip_host_input.hpp and .cpp.
class IpHost final : public net::IpLayer {
 public:
  static constexpr int kErrorsPerSecond = 100;
  static constexpr Duration kLinkCheckInterval = 50ms;
  /// A host that has frames of its own to deal with looks at a silent port only now and then.
  static constexpr uint32_t kLoopedBurstsPerLook = 32;

  IpHost(std::unique_ptr<FramePort> port, EthernetSettings settings, Counters& counters);
  IpHost(const IpHost&) = delete;
  IpHost& operator=(const IpHost&) = delete;

  const EthernetSettings& settings() const { return settings_; }
  size_t capacity() const { return capacity_; }

  bool is_own(const net::IpAddress& address) const override { return neighbours_.is_own(address); }
  std::optional<net::IpAddress> source_for(const net::IpAddress& destination) const override;
  MutableBytes reserve(const net::Flow& flow, net::Protocol protocol, size_t size,
                       Time now) override;
  net::Room reserve_udp(net::FlowId id, const net::Flow& flow, size_t size, Time now);
  /// These two are as in `DatagramSender`.
  size_t reserve_udp_run(net::FlowId id, const net::Flow& flow, size_t size, Time now,
                         std::span<net::Room> rooms);
  void commit_run(size_t used);
  bool offload_checksum() override;
  /// Whether the reserved packet will have to wait for its neighbour's MAC.
  bool is_unresolved() const { return route_ == Route::kUnresolved; }
  std::optional<std::string> describe_silent_neighbour(const net::IpAddress& destination) const;
  void commit() override;
  /// Gives up the reserved packet, which a capture still shows as sent.
  void lose();

  /// Hands over one burst of what has arrived to an `IpReceiver`, and returns its size.
  template <typename Receiver>
  size_t receive(Receiver& receiver, Time now);
  /// Runs the timers and sends what has been committed. A `receiver` hears of silent neighbours.
  void flush(IpReceiver* receiver, Time now);
  Time next_deadline() const { return loopback_->empty() ? due_ : kAtOnce; }
  /// Whether committed frames have yet to reach the port's driver.
  bool has_unsent() const { return has_unsent_; }

  /// A group is left when every `join` has had its `leave`.
  void join(const net::IpAddress& group);
  void leave(const net::IpAddress& group);

 private:
  using Frame = net::Neighbours::Frame;
  /// A packet for a group that we are in takes both the wire and the loopback.
  enum class Route : uint8_t { kWire, kUnresolved, kLoopback, kWireAndLoopback };

  MutableBytes reserve_slow_path(const net::Flow& flow, net::Protocol protocol, size_t size,
                                 Time now);
  net::Room reserve_on_wire(const HeaderCache::Entry& headers, size_t frame_size);
  net::Room reserve_uncached(net::FlowId id, const net::Flow& flow, size_t size, Time now);
  /// Returns room for a frame that takes the route of a template.
  MutableBytes reserve_frame(bool is_looped, size_t size);
  void forget_routes();
  MutableBytes reserve_loopback(size_t frame_size);
  void commit_rare_route();
  MutableBytes route(const net::Flow& flow, size_t frame_size, net::MacAddress& mac, Time now);
  net::Routes routes() const { return {settings_.addresses, settings_.gateways}; }
  size_t header_size() const;
  void write_header(Writer& out, const net::EthernetHeader& header, uint8_t traffic_class) const;
  void flush_port(IpReceiver* receiver, Time now);
  Time next_timer() const {
    return std::min(neighbours_.next_deadline(), joined_groups_.next_deadline());
  }
  void run_timers(IpReceiver* receiver, Time now);
  bool send_waiting_frames();
  void announce(const net::GroupMessage& message);
  bool is_member() const { return settings_.slot != 0; }
  bool is_divided() const { return settings_.queue != nullptr && settings_.queue->is_divided(); }
  /// Whether this host is the one that speaks for the addresses when nobody has asked.
  bool is_spokesman() const {
    return !is_member() && (settings_.queue == nullptr || settings_.queue->shard() == 0);
  }
  bool check_link(Time now);

  template <typename Receiver>
  size_t receive_from_port(Receiver& receiver, Time now);
  template <typename Receiver>
  void accept_burst(std::span<const Bytes> frames, bool is_looped, Receiver& receiver, Time now);
  void count_drop(Drop reason);
  template <typename Receiver>
  void accept(Bytes frame, Receiver& receiver, Time now);
  std::optional<Drop> accept_unprecedented(Bytes frame, IpReceiver& receiver, Time now);
  template <typename Receiver>
  void deliver(net::Datagram& datagram, net::Protocol protocol, Receiver& receiver, Time now);
  void share_frame() const;
  std::optional<Drop> accept_arp(Bytes packet, Time now);
  void accept_discovery(const net::Discovery& message, Time now);
  std::optional<Drop> accept_for_all(net::Datagram& datagram, net::Protocol protocol,
                                     const net::MacAddress& sender, IpReceiver& receiver, Time now);
  std::optional<Drop> accept_icmp(const net::Datagram& datagram, IpReceiver& receiver, Time now);
  bool accept_group_message(Bytes packet, net::EtherType type, Time now);
  void reject_unreachable(Time now);
  void send_icmp(const net::Flow& flow, const net::IcmpMessage& message, Time now);

  std::unique_ptr<FramePort> port_;
  EthernetSettings settings_;
  Counters& counters_;
  net::Neighbours neighbours_;
  net::JoinedGroups joined_groups_;
  net::RateLimit<kErrorsPerSecond> errors_;
  /// This output resets connections to a port that carries no TCP.
  net::tcp::Output tcp_output_{*this};

  /// The open reservation. An unresolved frame is built in `spare_frame_`.
  Route route_ = Route::kWire;
  /// It is for a run of frames that had cached headers.
  bool is_run_ = false;
  MutableBytes reserved_;
  size_t reserved_ip_header_size_ = 0;
  net::IpAddress hop_;
  Frame spare_frame_;
  HeaderTemplate template_;

  size_t capacity_;
  /// Frames for the host itself are built in the one list, and received from the other.
  std::array<FrameList, 2> loop_lists_;
  FrameList* loopback_ = &loop_lists_.front();
  FrameList* looped_ = &loop_lists_.back();
  uint32_t bursts_until_look_ = 0;

  /// `flush` has no work before this time. Whatever gives it some brings this forward.
  Time due_ = kAtOnce;
  bool has_unsent_ = true;
  Time next_link_check_ = kAtOnce;
  bool link_is_up_ = true;

  struct Arrival : net::Burst {
    /// The NIC vouches for the checksum.
    bool is_verified = false;
    /// Another shard has had the frame. If that was for all, it has answered and counted it.
    bool is_second_hand = false;
  };
  Arrival arrival_;
  HeaderPrecedent precedent_;
  bool warned_of_truncation_ = false;
  HeaderCache udp_headers_;
};

}  // namespace softrnic::link
