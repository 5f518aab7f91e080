#include "verbs-provider/wire.hpp"

#include <dlfcn.h>

#include "stack/base/error.hpp"
#include "stack/link/capture.hpp"
#include "stack/link/dpdk/module.hpp"
#include "stack/link/ethernet_link.hpp"
#include "stack/link/fault_link.hpp"
#include "stack/link/sockets/udp_link.hpp"
#include "verbs-provider/installation.hpp"
#include "verbs-provider/ports.hpp"

namespace softrnic::provider {
namespace {

namespace fs = std::filesystem;
using Capture = std::optional<link::CaptureFile>;

Wire open_sockets(const Settings& settings, const fs::path& directory, Capture capture,
                  Counters& counters) {
  Wire wire;
  wire.membership =
      std::make_unique<broker::Membership>(settings.udp_port, directory / kBrokerFile);
  link::Slot slot{wire.membership->socket(), wire.membership->slot(), settings.udp_port, {}};
  if (!settings.netdevs.empty()) {
    for (const rdma::Port& port : list_ports(settings)) {
      slot.interfaces.push_back(port.interface_index);
    }
  }
  log(LogLevel::kInfo, "using slot {} of UDP port {}", slot.number, slot.udp_port);
  wire.link = std::make_unique<link::UdpLink>(slot, counters);
  if (capture) {
    wire.link = std::make_unique<link::CaptureLink>(std::move(wire.link), std::move(*capture));
  }
  return wire;
}

auto* load_dpdk_module(const fs::path& directory) {
  void* const module = dlopen((directory / kDpdkModuleFile).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "softrnic_open_dpdk_port") : nullptr;
  if (entry == nullptr) {
    refuse(ENOENT, "cannot load the DPDK module: {}; install libdpdk-dev and build again",
           dlerror());
  }
  return reinterpret_cast<decltype(&softrnic_open_dpdk_port)>(entry);
}

Wire open_dpdk(const link::DpdkPortSpec& spec, const Settings& settings, const fs::path& directory,
               Capture capture, Counters& counters) try {
  spec.check(settings.mtu);
  link::EthernetSettings ethernet{{}, settings.addresses, settings.gateway, settings.udp_port};
  std::unique_ptr<link::FramePort> port(load_dpdk_module(directory)(
      {spec, settings.mtu, settings.eal_arguments, settings.log_level}, counters, ethernet.mac));
  if (capture) port = std::make_unique<link::CapturePort>(std::move(port), std::move(*capture));
  return {nullptr, ethernet.mac,
          std::make_unique<link::EthernetLink>(std::move(port), ethernet, counters)};
} catch (const Error& error) {
  refuse(error.code(), "--dpdk {}: {}", spec.name, error.what());
}

}  // namespace

Wire open_wire(const Settings& settings, const fs::path& library_directory, Counters& counters) {
  Capture capture;
  if (!settings.capture.empty()) capture.emplace(expand_process_id(settings.capture));
  Wire wire =
      settings.dpdk
          ? open_dpdk(*settings.dpdk, settings, library_directory, std::move(capture), counters)
          : open_sockets(settings, library_directory, std::move(capture), counters);
  if (settings.fault) {
    wire.link = std::make_unique<link::FaultLink>(std::move(wire.link), *settings.fault, counters);
  }
  return wire;
}

}  // namespace softrnic::provider
