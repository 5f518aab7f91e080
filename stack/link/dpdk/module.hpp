// The entry point of the DPDK module, which is loaded only when a DPDK port is asked for.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "stack/base/counters.hpp"
#include "stack/base/log.hpp"
#include "stack/link/dpdk/port_spec.hpp"
#include "stack/link/frame_port.hpp"

namespace softrnic::link {

struct DpdkRequest {
  /// The caller has completed and checked the spec.
  DpdkPortSpec spec;
  uint32_t mtu = 0;
  std::vector<std::string> extra_eal_arguments;
  LogLevel log_level = LogLevel::kWarn;

  // What tells the port's frames from the kernel's.
  std::vector<net::Cidr> addresses;
  uint16_t vlan = 0;
  uint16_t udp_port = 0;

  /// So many shards may come to send.
  size_t shards = 1;
};

/// The module has a C++ runtime of its own, so no exception can leave it.
struct DpdkReply {
  /// The port is null after a failure.
  std::unique_ptr<FramePort> port;
  net::MacAddress mac{};
  int error_code = 0;
  /// The message has a fixed size, since the failure may be a lack of memory.
  std::array<char, 2048> error_message{};
};

}  // namespace softrnic::link

/// Starts EAL and the port, once in a process's life.
extern "C" [[gnu::visibility("default")]] void softrnic_open_dpdk_port(
    const softrnic::link::DpdkRequest& request, softrnic::Counters& counters,
    softrnic::link::DpdkReply& reply) noexcept;
