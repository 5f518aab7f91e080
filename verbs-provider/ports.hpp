// The devices that the settings and the host's interfaces add up to.
#pragma once

#include <string>
#include <vector>

#include "stack/rdma/port.hpp"
#include "verbs-provider/settings.hpp"

namespace softrnic::provider {

/// One for each device, with loopback last. Throws if `--netdev` names no interface.
std::vector<rdma::Port> list_ports(const Settings& settings);

/// The DPDK link's port. `mac` is all zeros while it is not known.
rdma::Port dpdk_port(const Settings& settings, const net::MacAddress& mac);

std::string device_name(const rdma::Port& port);

}  // namespace softrnic::provider
