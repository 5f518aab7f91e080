// What the last packet of a message tells the receive that it completes.
#pragma once

#include "rocev2/packet.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::roce {

inline rdma::Arrival arrival_of(const Packet& last, uint32_t length) {
  const OpcodeInfo& info = last.info();
  rdma::Arrival arrival;
  arrival.opcode = info.operation == Operation::kSend ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
  arrival.length = length;
  if (info.has(kImmediate)) arrival.immediate = boost::endian::native_to_big(last.immediate);
  if (info.has(kIeth)) arrival.invalidated = last.immediate;
  arrival.solicited = last.solicited;
  return arrival;
}

}  // namespace softrnic::roce
