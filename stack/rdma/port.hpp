// A device's one port: its addresses and what it can carry.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>
#include <vector>

#include "stack/net/address.hpp"

namespace softrnic::rdma {

inline constexpr uint8_t kPortNumber = 1;
inline constexpr uint16_t kDefaultPkey = 0xffff;

constexpr uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

struct Port {
  /// The interface's name; its index is 0 when the kernel does not know it.
  std::string interface;
  uint32_t interface_index = 0;
  net::MacAddress mac{};
  bool active = false;
  uint32_t ethernet_mtu = 0;
  ibv_mtu active_mtu = IBV_MTU_256;
  /// An unspecified address is an empty slot.
  std::vector<net::IpAddress> gids;

  std::optional<net::IpAddress> gid(size_t index) const {
    if (index >= gids.size() || gids[index].is_unspecified()) return std::nullopt;
    return gids[index];
  }
};

}  // namespace softrnic::rdma
