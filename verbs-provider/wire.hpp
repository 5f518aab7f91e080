// Builds the link that the settings ask for, with its capture and fault wrappers.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "stack/base/counters.hpp"
#include "stack/link/link.hpp"
#include "verbs-provider/broker/membership.hpp"
#include "verbs-provider/settings.hpp"

namespace softrnic::provider {

struct Wire {
  /// On the sockets link.
  std::unique_ptr<broker::Membership> membership;
  /// On the DPDK link.
  std::optional<net::MacAddress> mac;
  std::unique_ptr<link::Link> link;
};

/// A capture lies under the faults, so it shows what was on the wire.
Wire open_wire(const Settings& settings, const std::filesystem::path& library_directory,
               Counters& counters);

}  // namespace softrnic::provider
