#include "stack/link/dpdk/ethdev.hpp"

#include <rte_ethdev.h>
#include <rte_mbuf_pool_ops.h>
#include <unistd.h>

#include "stack/base/error.hpp"
#include "stack/link/dpdk/eal.hpp"

namespace softrnic::link {
namespace {

using Kind = DpdkPortSpec::Kind;

constexpr unsigned kPoolCache = 128;
/// The driver keeps this many buffers in its fill and completion rings, beside our two.
constexpr unsigned kAfXdpHeldBuffers = 4096;
/// virtio cuts its rings to what the device has, and does not tell. This is QEMU's.
constexpr uint16_t kVirtioRingSize = 256;

/// Vector receive paths work in groups of eight, and return nothing for a shorter burst.
uint16_t burst_within(uint16_t preferred) {
  return preferred == 0 ? kLongestBurst : std::clamp<uint16_t>(preferred / 8 * 8, 8, kLongestBurst);
}

void check_mtu(uint32_t mtu, const rte_eth_dev_info& info) {
  const uint32_t most = info.max_mtu != UINT16_MAX
                            ? info.max_mtu
                            : info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;
  if (mtu >= info.min_mtu && mtu <= most) return;
  refuse(EINVAL, "--mtu is {}, and {} takes from {} to {}", mtu, info.driver_name, info.min_mtu,
         most);
}

/// af_xdp takes the pool for an array without gaps, whose buffers each lie within a page.
rte_mempool* create_pool_of_pages(unsigned count, int node) {
  rte_mempool_objsz sizes{};
  rte_mempool_calc_obj_size(RTE_CACHE_LINE_SIZE, RTE_MEMPOOL_F_NO_SPREAD, &sizes);
  const unsigned size = unsigned(getpagesize()) - sizes.header_size - sizes.trailer_size;
  rte_mempool* const pool =
      rte_mempool_create_empty("softrnic", count, size, kPoolCache,
                               sizeof(rte_pktmbuf_pool_private), node, RTE_MEMPOOL_F_NO_SPREAD);
  if (pool == nullptr) return nullptr;
  check_dpdk(rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), nullptr),
             "make a pool for");
  rte_pktmbuf_pool_init(pool, nullptr);
  check_dpdk(std::min(rte_mempool_populate_default(pool), 0), "allocate buffers for");
  rte_mempool_obj_iter(pool, rte_pktmbuf_init, nullptr);
  return pool;
}

rte_mempool* create_pool(const DpdkRequest& request, unsigned in_rings, int node) {
  const DpdkPortSpec& spec = request.spec;
  const unsigned count = in_rings + 4 * kPoolCache;
  if (spec.kind == Kind::kAfXdp)
    return create_pool_of_pages(count + kAfXdpHeldBuffers, SOCKET_ID_ANY);
  const auto room = uint16_t(RTE_PKTMBUF_HEADROOM + spec.buffer_size(request.mtu));
  rte_mempool* pool = rte_pktmbuf_pool_create("softrnic", count, kPoolCache, 0, room, node);
  if (pool != nullptr || node == SOCKET_ID_ANY) return pool;
  pool = rte_pktmbuf_pool_create("softrnic", count, kPoolCache, 0, room, SOCKET_ID_ANY);
  if (pool != nullptr) {
    log(LogLevel::kWarn,
        "NUMA node {} has too few hugepages, so the NIC's buffers are far from it; see `softrnic "
        "devices`",
        node);
  }
  return pool;
}

}  // namespace

void check_dpdk(int result, const char* action) {
  if (result == 0) return;
  refuse(ENODEV, "cannot {} the port: {}. {}", action, describe_errno(std::abs(result)),
         recent_dpdk_messages());
}

Ethdev set_up_ethdev(const DpdkRequest& request) {
  const DpdkPortSpec& spec = request.spec;
  Ethdev port{.ring_size = spec.ring_size()};
  // A driver may name its port after more than the device. EAL has been given no other.
  if (rte_eth_dev_get_port_by_name(spec.name.c_str(), &port.id) != 0) {
    port.id = spec.kind == Kind::kPci ? rte_eth_find_next(0) : RTE_MAX_ETHPORTS;
  }
  if (port.id == RTE_MAX_ETHPORTS) {
    refuse(ENODEV,
           "no driver took the device; check its name and arguments, and that its librte-net-* is "
           "installed. {}",
           recent_dpdk_messages());
  }
  rte_eth_dev_info info{};
  check_dpdk(rte_eth_dev_info_get(port.id, &info), "query");
  port.receive_burst = burst_within(info.default_rxportconf.burst_size);
  port.send_burst = burst_within(info.default_txportconf.burst_size);
  // e1000's driver offers two queues even where the NIC has one. RSS is a sign of several.
  const bool is_virtio = std::string_view(info.driver_name).starts_with("net_virtio");
  if (spec.kind == Kind::kPci && (is_virtio || info.flow_type_rss_offloads != 0))
    port.send_queues = uint16_t(std::clamp<size_t>(info.max_tx_queues, 1, request.shards));
  if (is_virtio) {
    port.ring_size = kVirtioRingSize;
    // Its queues come in pairs, and the host may deliver to any.
    port.receive_queues = port.send_queues;
  }

  rte_eth_conf configuration{};
  // af_packet copies each frame. It refuses a jumbo MTU here, and carries it all the same.
  const bool copies = spec.kind == Kind::kAfPacket;
  if (!copies) {
    check_mtu(request.mtu, info);
    configuration.rxmode.mtu = request.mtu;
    configuration.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TCP_CKSUM;
    configuration.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
    port.fills_tcp_checksums = configuration.txmode.offloads != 0;
  }
  check_dpdk(rte_eth_dev_configure(port.id, port.receive_queues, port.send_queues, &configuration),
             "configure");
  port.send_ring_size = port.ring_size;
  check_dpdk(rte_eth_dev_adjust_nb_rx_tx_desc(port.id, &port.ring_size, &port.send_ring_size),
             "size");

  const int node = rte_eth_dev_socket_id(port.id);
  const unsigned in_rings =
      copies ? std::min<unsigned>(port.ring_size, 1024)
             : unsigned{port.ring_size} * port.receive_queues + port.send_ring_size;
  port.pool = create_pool(request, in_rings, node);
  if (port.pool == nullptr) check_dpdk(ENOMEM, "allocate buffers for");
  const auto near = unsigned(port.pool->socket_id);
  for (uint16_t queue = 0; queue < port.receive_queues; ++queue) {
    check_dpdk(rte_eth_rx_queue_setup(port.id, queue, port.ring_size, near, nullptr, port.pool),
               "set up");
  }
  for (uint16_t queue = 0; queue < port.send_queues; ++queue)
    check_dpdk(rte_eth_tx_queue_setup(port.id, queue, port.send_ring_size, near, nullptr),
               "set up");
  log(LogLevel::kInfo,
      "{} has {} descriptors, and TCP checksum offload is {} for sending and {} for receiving",
      info.driver_name, port.ring_size, port.fills_tcp_checksums ? "on" : "off",
      configuration.rxmode.offloads != 0 ? "on" : "off");
  return port;
}

rte_mempool* create_send_pool(const Ethdev& port, uint16_t queue) {
  return rte_pktmbuf_pool_create(fmt::format("softrnic{}", queue).c_str(),
                                 port.send_ring_size + 2 * kPoolCache, kPoolCache, 0,
                                 rte_pktmbuf_data_room_size(port.pool), port.pool->socket_id);
}

}  // namespace softrnic::link
