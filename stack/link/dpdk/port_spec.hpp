// What `--dpdk` names, what that port needs, and how to tell DPDK of it. No DPDK code is called.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stack/link/memif/options.hpp"
#include "stack/net/address.hpp"

namespace softrnic::link {

struct DpdkPortSpec {
  enum class Kind : uint8_t { kMemif, kAfPacket, kAfXdp, kOtherVirtual, kPci };

  Kind kind = Kind::kPci;
  std::string name;
  std::map<std::string, std::string> arguments;

  /// Parses a PCI address or a virtual device's name, either followed by `,key=value` pairs.
  static DpdkPortSpec parse(const std::string& text);

  uint32_t default_mtu() const { return kind == Kind::kMemif ? 4200 : 1500; }
  /// A memif port needs no DPDK.
  bool needs_module() const { return kind != Kind::kMemif; }
  /// The name is empty unless the port lies on an interface that the kernel keeps.
  std::string kernel_interface_name() const;

  /// Adds the arguments without which the driver would corrupt, truncate or expose frames.
  void complete(uint32_t mtu, const net::IpAddress& own_address);
  /// Throws, saying what is missing and how to get it, if the port is sure not to start.
  void check(uint32_t mtu) const;
  /// What is likely to keep the port from starting or from working well, each with the way out.
  std::vector<std::string> doubts(uint32_t mtu, const std::vector<std::string>& extra_eal_arguments,
                                  std::span<const unsigned> poll_cores) const;

  // These need a completed spec.

  /// The port's MAC, or nothing if only the started port can tell.
  std::optional<net::MacAddress> mac() const;
  memif::Options memif_options(uint32_t mtu) const;
  uint16_t ring_size() const;
  /// The room that the driver needs in each packet buffer.
  uint32_t buffer_size(uint32_t mtu) const;
  std::vector<std::string> eal_arguments(const std::vector<std::string>& extra) const;
};

}  // namespace softrnic::link
