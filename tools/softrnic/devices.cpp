#include "tools/softrnic/devices.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "stack/base/error.hpp"
#include "stack/link/sockets/port_group.hpp"
#include "tools/softrnic/launch.hpp"
#include "verbs-provider/config/installation.hpp"
#include "verbs-provider/config/ports.hpp"
#include "verbs-provider/config/real_rnics.hpp"
#include "verbs-provider/shared_port/control_socket.hpp"

namespace softrnic::cli {
namespace {

using Json = nlohmann::ordered_json;
using Problems = std::vector<std::string>;

Problems dpdk_problems(const link::DpdkPortSpec& spec, const provider::Settings& settings) {
  Problems problems;
  if (spec.needs_module() &&
      !std::filesystem::exists(library_directory() / provider::kDpdkModuleFile)) {
    problems.emplace_back(fmt::format("there is no DPDK module; {}", provider::kDpdkModuleAdvice));
  }
  try {
    spec.check(settings.mtu);
    for (const std::string& doubt :
         spec.doubts(settings.mtu, settings.eal_arguments, settings.poll_cores)) {
      problems.push_back(fmt::format("--dpdk {}: {}", spec.name, doubt));
    }
  } catch (const Error& error) {
    problems.push_back(fmt::format("--dpdk {}: {}", spec.name, error.what()));
  }
  return problems;
}

Problems interface_problems(const std::vector<rdma::Port>& ports) {
  Problems problems;
  if (ports.empty()) problems.emplace_back("no interface is up; run `ip link set lo up`");
  for (const rdma::Port& port : ports) {
    if (!port.active) {
      problems.push_back(fmt::format(
          "{0} is down or has no carrier; run `ip link set {0} up` and check its other end",
          port.interface));
    } else if (!port.gid(0) && !port.gid(1)) {
      problems.push_back(
          fmt::format("{0} has no address; run `ip address add CIDR dev {0}`", port.interface));
    }
  }
  return problems;
}

Problems sockets_problems(const provider::Settings& settings,
                          const std::vector<rdma::Port>& ports) {
  Problems problems = interface_problems(ports);
  if (settings.transport != provider::TransportKind::kRoce) return problems;
  const uint16_t udp_port = settings.udp_port;
  if (!broker::try_connect_to_broker(udp_port) && link::udp_port_is_taken(udp_port)) {
    problems.push_back(broker::describe_taken_port(udp_port));
  }
  for (const rdma::Port& port : ports) {
    if (auto rnic = describe_rnic_in_the_way(settings, port.interface)) problems.push_back(*rnic);
  }
  return problems;
}

Json describe(const rdma::Port& port, std::string_view link) {
  Json gids = Json::array();
  Json addresses = Json::array();
  for (size_t index = 0; index < port.gids.size(); ++index) {
    const auto gid = port.gid(index);
    if (!gid) continue;
    addresses.push_back(gid->to_string());
    if (port.capabilities.ip_gids)
      gids.push_back({{"index", index}, {"address", gid->to_string()}});
  }
  return {{"name", provider::device_name(port)},
          {"transport", port.capabilities.transport},
          {"link", link},
          {"interface", port.interface},
          {"state", port.active ? "active" : "down"},
          {"mtu", port.ethernet_mtu},
          {"path_mtu", rdma::mtu_bytes(port.active_mtu)},
          {"gids", gids},
          {"addresses", addresses}};
}

void print_text(const Json& devices, const Problems& problems) {
  const auto text = [](const Json& value) {
    return value.is_string() ? value.get<std::string>() : value.dump();
  };
  for (const Json& device : devices) {
    fmt::print("{}: {}, {} link, MTU {}, path MTU {}\n", text(device["name"]),
               text(device["state"]), text(device["link"]), text(device["mtu"]),
               text(device["path_mtu"]));
    for (const Json& gid : device["gids"]) {
      fmt::print("  GID {}  {}\n", text(gid["index"]), text(gid["address"]));
    }
    if (!device["gids"].empty()) continue;
    for (const Json& address : device["addresses"]) fmt::print("  {}\n", text(address));
  }
  for (const std::string& problem : problems) fmt::print("problem: {}\n", problem);
}

}  // namespace

void print_devices(bool json) {
  Json devices = Json::array();
  Problems problems;
  try {
    const auto settings = provider::Settings::from_environment();
    const std::vector<rdma::Port> ports = provider::list_ports(settings);
    for (const rdma::Port& port : ports) devices.push_back(describe(port, settings.link_name()));
    if (settings.dpdk) {
      problems = dpdk_problems(*settings.dpdk, settings);
    } else if (settings.port.empty()) {
      problems = sockets_problems(settings, ports);
    } else if (!settings.port_is_up) {
      problems = {fmt::format("--port {}: its link is down; check the other end", settings.port)};
    }
  } catch (const provider::PortOutOfReach& error) {
    problems = {error.what()};
  }
  if (!json) return print_text(devices, problems);
  const Json report{{"format", 1}, {"devices", devices}, {"problems", problems}};
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace softrnic::cli
