// Sets up an ethdev port and its queues, within what its driver can do.
#pragma once

#include <rte_mempool.h>

#include "stack/link/dpdk/module.hpp"

namespace softrnic::link {

/// The longest burst in either direction.
inline constexpr uint16_t kLongestBurst = 32;

struct Ethdev {
  uint16_t id = 0;
  rte_mempool* pool = nullptr;
  /// The frames that the port can queue on receive.
  uint16_t ring_size = 0;
  uint16_t receive_burst = kLongestBurst;
  uint16_t send_burst = kLongestBurst;
  bool fills_tcp_checksums = false;
  uint16_t receive_queues = 1;
  uint16_t send_queues = 1;
  uint16_t send_ring_size = 0;
};

/// Returns a port that is ready to be started. Throws on failure.
Ethdev set_up_ethdev(const DpdkRequest& request);

/// Returns buffers for one of the further send queues, or null if there is no memory for them.
rte_mempool* create_send_pool(const Ethdev& port, uint16_t queue);

/// Throws, with DPDK's own words, unless `result` is 0.
void check_dpdk(int result, const char* action);

}  // namespace softrnic::link
