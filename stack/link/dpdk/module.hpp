// The entry point of the DPDK module, which is loaded only when a DPDK port is asked for.
#pragma once

#include <string>
#include <vector>

#include "stack/base/counters.hpp"
#include "stack/base/log.hpp"
#include "stack/link/dpdk/port_spec.hpp"
#include "stack/link/frame_port.hpp"

namespace softrnic::link {

struct DpdkRequest {
  /// Completed and checked.
  DpdkPortSpec spec;
  uint32_t mtu = 0;
  std::vector<std::string> extra_eal_arguments;
  LogLevel log_level = LogLevel::kWarn;

  // What tells the port's frames from the kernel's.
  std::vector<net::Cidr> addresses;
  uint16_t vlan = 0;
  uint16_t udp_port = 0;
};

}  // namespace softrnic::link

/// Starts EAL and the port, once in a process's life. The caller owns the result. Throws.
extern "C" [[gnu::visibility("default")]] softrnic::link::FramePort* softrnic_open_dpdk_port(
    const softrnic::link::DpdkRequest& request, softrnic::Counters& counters,
    softrnic::net::MacAddress& mac);
