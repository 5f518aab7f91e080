// rdma_cm's port spaces on RoCE: which ID holds which port on which address.
#pragma once

#include <map>
#include <optional>

#include "stack/base/random.hpp"
#include "stack/net/socket_name.hpp"

namespace softrnic::roce::cm {

/// Its rules and errnos are those of Linux's rdma_cm.
class PortTable {
 public:
  explicit PortTable(RandomSource random) : random_(std::move(random)) {}

  /// Returns the port, which is any free one if 0 was asked for. Throws if it is taken.
  uint16_t claim(uint32_t id, uint16_t space, net::Binding binding);
  /// Throws if the port is shared with another ID.
  void listen(uint32_t id);
  void release(uint32_t id);

  std::optional<uint32_t> find_listener(uint64_t service_id, const net::IpAddress& address) const;

 private:
  struct Claim {
    uint32_t id;
    net::Binding binding;
    bool listens = false;
  };
  /// By service ID.
  using Claims = std::multimap<uint64_t, Claim>;

  uint16_t find_free_port(uint16_t space) const;
  void check_conflicts(uint64_t service_id, const Claim& claim) const;

  RandomSource random_;
  Claims claims_;
  std::map<uint32_t, Claims::iterator> by_id_;
};

}  // namespace softrnic::roce::cm
