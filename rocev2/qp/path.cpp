#include "rocev2/qp/path.hpp"

#include <fmt/ranges.h>

#include "stack/base/error.hpp"
#include "stack/net/frame.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::roce {
namespace {

constexpr uint32_t kFlowLabelMask = 0xfffff;

std::string list_gids(const rdma::Port& port) {
  std::vector<std::string> slots;
  for (size_t index = 0; index < port.gids.size(); ++index) {
    if (const auto gid = port.gid(index)) {
      slots.push_back(fmt::format("index {} is {}", index, gid->to_string()));
    }
  }
  if (slots.empty()) return fmt::format("{} has no address", port.interface);
  return fmt::format("{}", fmt::join(slots, ", "));
}

/// Both ends of a connection arrive at the same label, as they do on Linux.
uint32_t flow_label_for(uint32_t local_qp, uint32_t remote_qp) {
  uint64_t mixed = uint64_t{local_qp} * remote_qp;
  mixed ^= mixed >> 20;
  mixed ^= mixed >> 40;
  return mixed & kFlowLabelMask;
}

uint16_t source_port_for(const net::Flow& flow) {
  return uint16_t(0xc000 | ((flow.flow_label ^ flow.flow_label >> 14) & 0x3fff));
}

}  // namespace

ibv_mtu path_mtu_for(uint32_t ethernet_mtu) {
  const size_t overhead = net::kIpv6HeaderSize + net::kUdpHeaderSize +
                          info_of(under(Service::kXrc, Opcode::kWriteOnlyImmediate)).header_size +
                          kIcrcSize;
  ibv_mtu mtu = IBV_MTU_4096;
  while (mtu > IBV_MTU_256 && rdma::mtu_bytes(mtu) + overhead > ethernet_mtu) {
    mtu = ibv_mtu(mtu - 1);
  }
  return mtu;
}

net::Flow resolve_address(const ibv_ah_attr& address, const rdma::Port& port) {
  if (address.is_global == 0) {
    refuse(EINVAL, "RoCE needs ah_attr.is_global = 1 and a GID; {}", list_gids(port));
  }
  if (address.port_num != rdma::kPortNumber) {
    refuse(EINVAL, "ah_attr.port_num is {}; the device has port 1 only", address.port_num);
  }
  const auto source = port.gid(address.grh.sgid_index);
  if (!source) {
    refuse(address.grh.sgid_index < rdma::kGidTableSize ? ENODATA : EINVAL,
           "ah_attr.grh.sgid_index {} holds no address of the interface; {}",
           address.grh.sgid_index, list_gids(port));
  }
  const net::IpAddress destination(address.grh.dgid.raw);
  if (destination.is_unspecified()) {
    refuse(EINVAL, "ah_attr.grh.dgid is {}, which is not a peer's address",
           destination.to_string());
  }
  if (destination.is_v4() != source->is_v4()) {
    refuse(EINVAL, "ah_attr.grh.dgid {} and sgid_index {} are of different IP versions; {}",
           destination.to_string(), address.grh.sgid_index, list_gids(port));
  }
  const ibv_global_route& route = address.grh;
  return {
      .source = *source,
      .destination = destination,
      .traffic_class = route.traffic_class,
      // IP cannot send with a hop limit of 0, which programs written for InfiniBand leave there.
      .hop_limit = route.hop_limit != 0 ? route.hop_limit : net::kDefaultHopLimit,
      .flow_label = route.flow_label & kFlowLabelMask,
      .interface = port.interface_index};
}

Path make_path(net::Flow flow, uint32_t local_qp, uint32_t remote_qp, uint32_t mtu,
               const net::LinkProperties& link) {
  if (flow.flow_label == 0) flow.flow_label = flow_label_for(local_qp, remote_qp);
  flow.source_port = link.source_port.value_or(source_port_for(flow));
  flow.destination_port = link.udp_port;
  flow.stream = remote_qp;
  return {.flow = flow, .remote_qp = remote_qp, .mtu = mtu, .icrc = IcrcPrefix(flow)};
}

Path connected_path(const rdma::QueuePair& qp, const rdma::Port& port,
                    const net::LinkProperties& link) {
  const ibv_qp_attr& attributes = qp.attributes();
  Path path = make_path(resolve_address(attributes.ah_attr, port), qp.number(),
                        attributes.dest_qp_num, rdma::mtu_bytes(attributes.path_mtu), link);
  net::Flow& flow = path.flow;
  if (link.spread_source_port && flow.source != flow.destination) {
    flow.source_port = link.spread_source_port(source_port_for(flow)).value_or(flow.source_port);
    path.icrc = IcrcPrefix(flow);
  }
  const ibv_qp_type type = qp.setup().type;
  if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV) path.service = Service::kXrc;
  if (type == IBV_QPT_UC) path.service = Service::kUc;
  return path;
}

}  // namespace softrnic::roce
