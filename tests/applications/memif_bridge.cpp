// Forwards frames between two ports of DPDK's own memif driver. Its arguments are EAL's.

#include <rte_ethdev.h>
#include <unistd.h>

#include <array>

namespace {

constexpr uint16_t kRingSize = 256;

bool set_up(uint16_t port, rte_mempool* pool) {
  const rte_eth_conf configuration{};
  return rte_eth_dev_configure(port, 1, 1, &configuration) == 0 &&
         rte_eth_rx_queue_setup(port, 0, kRingSize, 0, nullptr, pool) == 0 &&
         rte_eth_tx_queue_setup(port, 0, kRingSize, 0, nullptr) == 0;
}

bool forward(uint16_t from, uint16_t to) {
  std::array<rte_mbuf*, 32> frames{};
  const uint16_t count = rte_eth_rx_burst(from, 0, frames.data(), frames.size());
  const uint16_t sent = count != 0 ? rte_eth_tx_burst(to, 0, frames.data(), count) : 0;
  rte_pktmbuf_free_bulk(frames.data() + sent, count - sent);
  return count != 0;
}

}  // namespace

int main(int argc, char** argv) {
  if (rte_eal_init(argc, argv) < 0) return 1;
  rte_mempool* const pool = rte_pktmbuf_pool_create("frames", 255, 0, 0, 8192, SOCKET_ID_ANY);
  if (pool == nullptr || !set_up(0, pool) || !set_up(1, pool)) return 1;
  // A client cannot start until its server exists.
  for (const int port : {0, 1}) {
    while (rte_eth_dev_start(uint16_t(port)) != 0) usleep(10'000);
  }
  while (true) {
    const bool has_moved = forward(0, 1);
    if (!forward(1, 0) && !has_moved) usleep(50);
  }
}
