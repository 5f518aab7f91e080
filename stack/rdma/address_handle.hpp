// The destination of datagrams, as a send work request names it.
#pragma once

#include <infiniband/verbs.h>

#include "stack/net/datagram.hpp"
#include "stack/rdma/memory.hpp"

namespace softrnic::rdma {

struct AddressHandle : ibv_ah {
  AddressHandle(ProtectionDomain& owner, const net::Flow& destination)
      : ibv_ah{}, domain(owner), flow(destination) {
    ++domain.users;
  }
  AddressHandle(const AddressHandle&) = delete;
  AddressHandle& operator=(const AddressHandle&) = delete;
  ~AddressHandle() { --domain.users; }

  ProtectionDomain& domain;
  net::Flow flow;
};

}  // namespace softrnic::rdma
