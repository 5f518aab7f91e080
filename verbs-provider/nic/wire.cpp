#include "verbs-provider/nic/wire.hpp"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include "stack/base/error.hpp"
#include "stack/capture/capture.hpp"
#include "stack/capture/capture_stream.hpp"
#include "stack/link/dpdk/module.hpp"
#include "stack/link/ethernet/ethernet_link.hpp"
#include "stack/link/ethernet/ethernet_tcp_link.hpp"
#include "stack/link/fault/fault_link.hpp"
#include "stack/link/fault/fault_port.hpp"
#include "stack/link/fault/fault_stream.hpp"
#include "stack/link/memif/memif_port.hpp"
#include "stack/link/sockets/tcp_link.hpp"
#include "stack/link/sockets/udp_link.hpp"
#include "verbs-provider/config/installation.hpp"
#include "verbs-provider/config/ports.hpp"
#include "verbs-provider/shared_port/control_socket.hpp"
#include "verbs-provider/shared_port/port_member.hpp"

namespace softrnic::provider {
namespace {

auto* load_dpdk_module(const std::filesystem::path& directory) {
  void* const module = dlopen((directory / kDpdkModuleFile).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "softrnic_open_dpdk_port") : nullptr;
  if (entry == nullptr) {
    refuse(ENOENT, "cannot load the DPDK module: {}; {}", dlerror(), kDpdkModuleAdvice);
  }
  return reinterpret_cast<decltype(&softrnic_open_dpdk_port)>(entry);
}

/// Looks at the interfaces again only for an address that it does not know.
link::TcpLink::AddressFilter device_addresses(const Settings& settings) {
  return [&settings, ports = std::vector<rdma::Port>()](const net::IpAddress& address) mutable {
    if (find_port(ports, {address}) != nullptr) return true;
    try {
      ports = list_ports(settings, Missing::kLeftOut);
    } catch (const Error& error) {
      log(LogLevel::kWarn, "{}", error.what());
    }
    return find_port(ports, {address}) != nullptr;
  };
}

}  // namespace

Wire::Wire(const Settings& settings, std::filesystem::path library_directory, Counters& counters)
    : settings_(settings), library_directory_(std::move(library_directory)), counters_(counters) {}

broker::Membership& Wire::membership(size_t shard) {
  std::optional<broker::Membership>& member = shares_[shard].membership;
  if (!member) member.emplace(library_directory_ / kBrokerFile);
  return *member;
}

// Otherwise the broker is joined with the link. Root may be about to drop its privileges or to
// call `chroot`, and could then start none.
void Wire::guard(SharedDescriptor ledger, SharedDescriptor stats_file) {
  ledger_ = std::move(ledger);
  if (settings_.has_own_ip() && !stats_file) return;
  const bool is_root = geteuid() == 0 && !settings_.has_own_ip();
  membership().registry().keep({.verb = broker::Verb::kLedger}, ledger_);
  if (!stats_file && !is_root) return;
  if (stats_file)
    membership().registry().keep({.verb = broker::Verb::kStatsFile}, std::move(stats_file));
  try {
    membership().join(is_root ? settings_.broker_port() : broker::kNoPort);
  } catch (const Error& error) {
    log(LogLevel::kInfo, "no broker yet: {}", error.what());
  }
}

void Wire::start_recording() {
  if (capture_) capture_->resume();
  if (sink_ != nullptr) return;
  if (!settings_.capture.empty()) {
    sink_ = &capture_.emplace(expand_process_id(settings_.capture), settings_.capture_options);
    capture_->count_in(counters_);
  }
  if (!settings_.flight_recorder.empty()) {
    sink_ = &recorder_.emplace(expand_process_id(settings_.flight_recorder), sink_);
  }
}

void Wire::enroll(size_t shard) {
  if (divider_) divider_->enroll(*shares_[shard].queue);
}

void Wire::set_interfaces(size_t shard, const std::vector<link::Interface>& interfaces) {
  const Share& share = shares_[shard];
  if (share.udp_link != nullptr) share.udp_link->set_interfaces(interfaces, settings_.netdevs);
  if (share.tcp_link != nullptr) share.tcp_link->set_interfaces(interfaces);
}

uint16_t Wire::claim_block(size_t shard, uint16_t wanted) {
  const uint16_t block = membership(shard).claim_block(wanted);
  shares_[shard].udp_link->add_block(block);
  return block;
}

void Wire::on_qp_failure() {
  if (recorder_) recorder_->trigger();
}

void Wire::finish() {
  if (port_ != nullptr) port_->close();
  if (sink_ != nullptr) sink_->flush();
  if (recorder_) recorder_->finish();
  if (capture_) capture_->finish();
  for (Share& share : shares_) {
    if (share.membership) share.membership->registry().finish();
  }
}

void Wire::close() {
  for (Share& share : shares_) {
    if (share.membership) share.membership->registry().finish();
    share.membership.reset();
    share.udp_link = nullptr;
    share.tcp_link = nullptr;
  }
  divider_.reset();
  ledger_.reset();
  if (recorder_) recorder_->pause();
  if (capture_) capture_->pause();
  port_ = nullptr;
}

std::unique_ptr<link::Link> Wire::open_datagrams(Owner owner) {
  std::unique_ptr<link::Link> link;
  if (settings_.has_own_ip()) {
    auto [port, ethernet] = open_frames(owner, false);
    link =
        std::make_unique<link::EthernetLink>(std::move(port), std::move(ethernet), *owner.counters);
  } else {
    link = open_udp(owner);
  }
  if (!settings_.fault) return link;
  return std::make_unique<link::FaultLink>(std::move(link), *settings_.fault, *owner.counters);
}

std::unique_ptr<link::StreamLink> Wire::open_streams(Owner owner) {
  if (settings_.has_own_ip()) {
    auto [port, ethernet] = open_frames(owner, true);
    auto link = std::make_unique<link::EthernetTcpLink>(
        std::move(port), std::move(ethernet), *owner.counters, secure_random,
        owner.shard == 0 ? tcp_authority_ : nullptr);
    if (divider_) link->serve_shard(tcp_directory_);
    return link;
  }
  std::unique_ptr<link::StreamLink> link = open_tcp(owner.shard);
  if (sink_ != nullptr) link = std::make_unique<link::CaptureStreamLink>(std::move(link), *sink_);
  if (!settings_.fault) return link;
  return std::make_unique<link::FaultStreamLink>(std::move(link), *settings_.fault,
                                                 *owner.counters);
}

std::unique_ptr<link::Link> Wire::open_udp(Owner owner) {
  const size_t shard = owner.shard;
  start_recording();
  const auto first = uint16_t(settings_.pinned_slot().value_or(0) * net::kBlocksInPrefix);
  const bool records = shard == 0 && (sink_ != nullptr || !settings_.stats_file.empty());
  broker::Membership& member = membership(shard);
  if (shard != 0)
    member.registry().keep({.verb = broker::Verb::kLedger, .id = uint32_t(shard)}, ledger_);
  const auto on_moved = [this, shard](link::Slot next) { on_new_slot(shard, std::move(next)); };
  link::Slot slot = member.take_slot(settings_.udp_port, {first, records, on_moved});
  log(LogLevel::kInfo, "using block {:#x} of the QP numbers on UDP port {}{}", member.first_block(),
      settings_.udp_port, slot.relay ? ", relayed by the broker" : "");
  auto link =
      std::make_unique<link::UdpLink>(std::move(slot), settings_.udp_port, member.first_block(),
                                      member, roce::seal, *owner.counters);
  shares_[shard].udp_link = link.get();
  set_interfaces(shard, link::list_interfaces());
  if (shard != 0) return link;
  registry_ = &member.registry();
  further_blocks_.clear();
  for (uint16_t next = 1; first != 0 && next < net::kBlocksInPrefix; ++next) {
    further_blocks_.push_back(claim_block(shard, first + next));
  }
  if (sink_ == nullptr) return link;
  return std::make_unique<link::CaptureLink>(std::move(link), *sink_);
}

// A socket may move between shards, so all lend theirs through one membership.
std::unique_ptr<link::StreamLink> Wire::open_tcp(size_t shard) {
  start_recording();
  try {
    if (ledger_ && shard == 0) membership().join(broker::kNoPort);
  } catch (const Error& error) {
    log(LogLevel::kWarn, "what TCP has yet to deliver at exit may be lost: {}", error.what());
  }
  auto link = std::make_unique<link::TcpLink>(device_addresses(settings_),
                                              ledger_ ? &membership() : nullptr);
  shares_[shard].tcp_link = link.get();
  set_interfaces(shard, link::list_interfaces());
  return link;
}

std::pair<std::unique_ptr<link::FramePort>, link::EthernetSettings> Wire::open_frames(
    Owner owner, bool with_faults) {
  std::unique_ptr<link::FramePort> port = owner.shard == 0 ? open_port() : nullptr;
  if (port && most_shards() > 1) divider_.emplace(std::move(port));
  link::PortDivider::Queue*& queue = shares_[owner.shard].queue;
  if (divider_) {
    auto opened = divider_->open_queue(owner.shard, *owner.counters);
    queue = opened.get();
    port = std::move(opened);
  }
  if (with_faults && settings_.fault) {
    port = std::make_unique<link::FaultPort>(std::move(port), *settings_.fault, *owner.counters);
  }
  return {std::move(port),
          link::EthernetSettings{mac_.value_or(net::MacAddress()), settings_.addresses,
                                 settings_.gateways, settings_.udp_port, settings_.mtu,
                                 settings_.vlan, slot_, [this](bool up) { on_link_change(up); },
                                 settings_.pinned_slot(), queue, shard_of_qp}};
}

std::unique_ptr<link::FramePort> Wire::open_port() {
  start_recording();
  auto port = settings_.dpdk ? open_dpdk(*settings_.dpdk) : open_shared();
  port_ = port.get();
  if (sink_ == nullptr) return port;
  return std::make_unique<link::CapturePort>(std::move(port), *sink_);
}

// DPDK has the last word on what works. Our doubts say why it did not, or what to expect.
std::unique_ptr<link::FramePort> Wire::open_dpdk(const link::DpdkPortSpec& spec) {
  std::vector<std::string> doubts;
  try {
    spec.check(settings_.mtu);
    if (!spec.needs_module()) {
      mac_ = spec.mac();
      return std::make_unique<link::memif::Port>(spec.memif_options(settings_.mtu), counters_);
    }
    doubts = spec.doubts(settings_.mtu, settings_.eal_arguments, settings_.poll_cores);
    link::DpdkReply reply;
    load_dpdk_module(library_directory_)(
        {spec, settings_.mtu, settings_.eal_arguments, settings_.log_level, settings_.addresses,
         settings_.vlan, settings_.udp_port, most_shards()},
        counters_, reply);
    if (!reply.port) throw Error(reply.error_code, reply.error_message.data());
    mac_ = reply.mac;
    for (const std::string& doubt : doubts) log(LogLevel::kWarn, "--dpdk {}: {}", spec.name, doubt);
    return std::move(reply.port);
  } catch (const Error& error) {
    doubts.emplace_back(error.what());
    refuse(error.code(), "--dpdk {}: {}", spec.name, fmt::join(doubts, "\n  "));
  }
}

std::unique_ptr<link::FramePort> Wire::open_shared() try {
  auto member =
      std::make_unique<broker::PortMember>(broker::PortName::parse(settings_.port), counters_);
  const broker::PortDescription& owner = member->description();
  if (owner.mtu != settings_.mtu || owner.udp_port != settings_.udp_port ||
      !std::ranges::equal(owner.networks(), settings_.addresses)) {
    refuse(ESTALE, "it has another owner, with other settings, than when this program started");
  }
  mac_ = owner.mac;
  slot_ = member->slot();
  registry_ = &member->registry();
  if (ledger_) member->registry().keep({.verb = broker::Verb::kLedger}, ledger_);
  tcp_authority_ = member.get();
  log(LogLevel::kInfo, "using slot {} of port {}", slot_, settings_.port);
  return member;
} catch (const Error& error) {
  refuse(error.code(), "--port {}: {}", settings_.port, error.what());
}

}  // namespace softrnic::provider
