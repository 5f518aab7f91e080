#include "stack/link/ethernet/ethernet_link.hpp"

namespace softrnic::link {

net::LinkProperties EthernetLink::properties() const {
  return {.udp_port = host_.settings().udp_port,
          .qpn_prefix = host_.settings().pinned_prefix.value_or(host_.settings().slot),
          .receive_packets = host_.capacity(),
          .describe_silent_neighbour = [this](const net::Flow& flow) {
            return host_.describe_silent_neighbour(flow.destination);
          }};
}

[[gnu::flatten]] std::optional<net::Outgoing> EthernetLink::reserve(const net::Flow& flow,
                                                                    size_t size, Time now) {
  return net::reserve_udp(host_, flow, size, now);
}

[[gnu::flatten]] size_t EthernetLink::receive(net::DatagramReceiver& receiver, Time now) {
  return receive<net::DatagramReceiver>(receiver, now);
}

}  // namespace softrnic::link
