// Builds the link that the settings ask for, with its capture and fault wrappers.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "stack/base/counters.hpp"
#include "stack/capture/flight_recorder.hpp"
#include "stack/link/ethernet/ip_host.hpp"
#include "stack/link/link.hpp"
#include "stack/link/stream_link.hpp"
#include "stack/net/port_table.hpp"
#include "stack/net/tcp/directory.hpp"
#include "verbs-provider/config/settings.hpp"
#include "verbs-provider/shared_port/membership.hpp"

namespace softrnic::provider {

/// A capture lies under the faults, so it shows what they did.
class Wire {
 public:
  Wire(const Settings& settings, std::filesystem::path library_directory, Counters& counters);

  /// Has a guardian look after the process until `close`. There need be no `stats_file`.
  void guard(SharedDescriptor ledger, SharedDescriptor stats_file);

  /// A link is for one shard, and is counted there. A program without shards is the first.
  struct Owner {
    size_t shard;
    Counters* counters;
  };

  // One of these is called for each shard, and first for the first. What it returns is destroyed
  // before `close`.
  std::unique_ptr<link::Link> open_datagrams(Owner owner);
  std::unique_ptr<link::StreamLink> open_streams(Owner owner);
  std::unique_ptr<link::Link> open_datagrams() { return open_datagrams({0, &counters_}); }
  std::unique_ptr<link::StreamLink> open_streams() { return open_streams({0, &counters_}); }
  /// The DPDK or shared port itself, and the settings of an IP host on it.
  std::pair<std::unique_ptr<link::FramePort>, link::EthernetSettings> open_frames() {
    return open_frames({0, &counters_}, true);
  }
  /// The shard is running, and others may hand it frames. The caller holds every shard's lock.
  void enroll(size_t shard);

  /// This callback runs under the first shard's lock when a DPDK or shared port goes down or up.
  std::function<void(bool up)> on_link_change = [](bool /*up*/) {};
  /// A thread calls this when a new broker has given a UDP link another slot, for `move_to`.
  std::function<void(size_t shard, link::Slot)> on_new_slot = [](size_t /*shard*/,
                                                                 const link::Slot& /*slot*/) {};
  /// Unless this is set, there is only one shard.
  std::function<std::optional<size_t>(uint32_t qp_number)> shard_of_qp;

  // The shard's link must be open for these.
  void move_to(size_t shard, link::Slot slot) { shares_[shard].udp_link->move_to(std::move(slot)); }
  void set_interfaces(size_t shard, const std::vector<link::Interface>& interfaces);
  /// Gets a UDP link a further block of QP numbers, which is any if `wanted` is 0.
  uint16_t claim_block(size_t shard, uint16_t wanted = 0);
  /// With `--first-qpn`, the link has these blocks behind its first, which fill the prefix.
  std::span<const uint16_t> further_blocks() const { return further_blocks_; }

  void on_qp_failure();

  /// Waits for the captures to be written, and gives a NIC back.
  void finish();
  /// Leaves no thread or descriptor. A capture goes on with the next link.
  void close();

  /// The CM registry, if other processes share the addresses.
  roce::cm::Registry* registry() { return registry_; }
  /// The MAC of a DPDK or shared port.
  std::optional<net::MacAddress> mac() const { return mac_; }

 private:
  /// What a shard has of the link. On UDP, each is a member of the broker as a process would be.
  struct Share {
    std::optional<broker::Membership> membership;
    link::UdpLink* udp_link = nullptr;
    link::TcpLink* tcp_link = nullptr;
    link::PortDivider::Queue* queue = nullptr;
  };

  broker::Membership& membership(size_t shard = 0);
  void start_recording();
  std::unique_ptr<link::Link> open_udp(Owner owner);
  std::unique_ptr<link::StreamLink> open_tcp(size_t shard);
  std::pair<std::unique_ptr<link::FramePort>, link::EthernetSettings> open_frames(Owner owner,
                                                                                  bool with_faults);
  size_t most_shards() const { return shard_of_qp ? settings_.usable_shards() : 1; }
  std::unique_ptr<link::FramePort> open_port();
  std::unique_ptr<link::FramePort> open_dpdk(const link::DpdkPortSpec& spec);
  std::unique_ptr<link::FramePort> open_shared();

  const Settings& settings_;
  std::filesystem::path library_directory_;
  Counters& counters_;
  std::optional<link::CaptureFile> capture_;
  std::optional<link::FlightRecorder> recorder_;
  /// The recorder if there is one, else the capture file, else null.
  link::FrameSink* sink_ = nullptr;
  SharedDescriptor ledger_;
  std::array<Share, kMostShards> shares_;
  std::optional<link::PortDivider> divider_;
  net::tcp::Directory tcp_directory_;
  uint8_t slot_ = 0;
  std::vector<uint16_t> further_blocks_;
  roce::cm::Registry* registry_ = nullptr;
  net::PortAuthority* tcp_authority_ = nullptr;
  link::FramePort* port_ = nullptr;
  std::optional<net::MacAddress> mac_;
};

}  // namespace softrnic::provider
