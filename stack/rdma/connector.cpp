#include "stack/rdma/connector.hpp"

#include <bit>

#include "stack/net/datagram.hpp"

namespace softrnic::rdma {

ibv_ah_attr Route::address(const Port& port) const {
  ibv_ah_attr attributes{};
  attributes.is_global = 1;
  attributes.port_num = kPortNumber;
  attributes.grh.dgid = std::bit_cast<ibv_gid>(remote.address.gid());
  attributes.grh.sgid_index = uint8_t(port.index_of(local.address).value_or(0));
  attributes.grh.hop_limit = net::kDefaultHopLimit;
  attributes.grh.traffic_class = traffic_class;
  return attributes;
}

}  // namespace softrnic::rdma
