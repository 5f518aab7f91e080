#include "verbs-provider/wire.hpp"

#include <dlfcn.h>

#include "stack/base/error.hpp"
#include "stack/link/capture.hpp"
#include "stack/link/capture_stream.hpp"
#include "stack/link/dpdk/module.hpp"
#include "stack/link/ethernet_link.hpp"
#include "stack/link/ethernet_tcp_link.hpp"
#include "stack/link/fault_link.hpp"
#include "stack/link/fault_port.hpp"
#include "stack/link/fault_stream.hpp"
#include "stack/link/sockets/tcp_link.hpp"
#include "stack/link/sockets/udp_link.hpp"
#include "verbs-provider/installation.hpp"
#include "verbs-provider/ports.hpp"

namespace softrnic::provider {
namespace {

auto* load_dpdk_module(const std::filesystem::path& directory) {
  void* const module = dlopen((directory / kDpdkModuleFile).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "softrnic_open_dpdk_port") : nullptr;
  if (entry == nullptr) {
    refuse(ENOENT, "cannot load the DPDK module: {}; install libdpdk-dev and build again",
           dlerror());
  }
  return reinterpret_cast<decltype(&softrnic_open_dpdk_port)>(entry);
}

/// Looks at the interfaces again only for an address that it does not know.
link::TcpLink::AddressFilter device_addresses(const Settings& settings) {
  return [&settings, ports = std::vector<rdma::Port>()](const net::IpAddress& address) mutable {
    if (find_port(ports, {address}) != nullptr) return true;
    try {
      ports = list_ports(settings);
    } catch (const Error& error) {
      log(LogLevel::kWarn, "{}", error.what());
    }
    return find_port(ports, {address}) != nullptr;
  };
}

}  // namespace

Wire::Wire(const Settings& settings, std::filesystem::path library_directory, Counters& counters)
    : settings_(settings), library_directory_(std::move(library_directory)), counters_(counters) {
  if (!settings.capture.empty()) {
    sink_ = &capture_.emplace(expand_process_id(settings.capture), settings.capture_options);
  }
  if (!settings.flight_recorder.empty()) {
    sink_ = &recorder_.emplace(expand_process_id(settings.flight_recorder), sink_);
  }
}

void Wire::on_qp_failure() {
  if (recorder_) recorder_->trigger();
}

void Wire::finish() {
  if (sink_ != nullptr) sink_->flush();
  if (recorder_) recorder_->finish();
  if (capture_) capture_->spooler().finish();
}

void Wire::count_captured(Counters& counters) {
  if (!capture_) return;
  counters.add(Counter::kCapturedPackets, capture_->spooler().written());
  counters.add(Counter::kUncapturedPackets, capture_->spooler().lost());
}

std::unique_ptr<link::Link> Wire::open_datagrams() {
  std::unique_ptr<link::Link> link;
  if (settings_.dpdk) {
    auto port = open_dpdk(*settings_.dpdk);
    link = std::make_unique<link::EthernetLink>(std::move(port), ethernet_settings(), counters_);
  } else {
    link = open_udp();
  }
  if (!settings_.fault) return link;
  return std::make_unique<link::FaultLink>(std::move(link), *settings_.fault, counters_);
}

std::unique_ptr<link::StreamLink> Wire::open_streams() {
  if (settings_.dpdk) {
    auto port = open_dpdk(*settings_.dpdk);
    if (settings_.fault)
      port = std::make_unique<link::FaultPort>(std::move(port), *settings_.fault, counters_);
    return std::make_unique<link::EthernetTcpLink>(std::move(port), ethernet_settings(), counters_);
  }
  std::unique_ptr<link::StreamLink> link =
      std::make_unique<link::TcpLink>(device_addresses(settings_));
  if (sink_ != nullptr) link = std::make_unique<link::CaptureStreamLink>(std::move(link), *sink_);
  if (!settings_.fault) return link;
  return std::make_unique<link::FaultStreamLink>(std::move(link), *settings_.fault, counters_);
}

std::unique_ptr<link::Link> Wire::open_udp() {
  const broker::Membership& member =
      membership_.emplace(settings_.udp_port, library_directory_ / kBrokerFile);
  link::Slot slot{.number = member.slot(), .udp_port = settings_.udp_port};
  for (const Descriptor& socket : member.group()) slot.group.push_back(socket.get());
  slot.socket = slot.group[slot.number];
  if (!settings_.netdevs.empty()) {
    for (const rdma::Port& port : list_ports(settings_)) {
      slot.interfaces.push_back(port.interface_index);
    }
  }
  log(LogLevel::kInfo, "using slot {} of UDP port {}", slot.number, slot.udp_port);
  auto link = std::make_unique<link::UdpLink>(slot, counters_);
  if (sink_ == nullptr) return link;
  return std::make_unique<link::CaptureLink>(std::move(link), *sink_);
}

std::unique_ptr<link::FramePort> Wire::open_dpdk(const link::DpdkPortSpec& spec) try {
  spec.check(settings_.mtu);
  net::MacAddress mac{};
  std::unique_ptr<link::FramePort> port(load_dpdk_module(library_directory_)(
      {spec, settings_.mtu, settings_.eal_arguments, settings_.log_level}, counters_, mac));
  mac_ = mac;
  if (sink_ == nullptr) return port;
  return std::make_unique<link::CapturePort>(std::move(port), *sink_);
} catch (const Error& error) {
  refuse(error.code(), "--dpdk {}: {}", spec.name, error.what());
}

link::EthernetSettings Wire::ethernet_settings() const {
  return {mac_.value_or(net::MacAddress()),
          settings_.addresses,
          settings_.gateway,
          settings_.udp_port,
          settings_.mtu,
          settings_.vlan};
}

}  // namespace softrnic::provider
