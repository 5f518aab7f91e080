#include "stack/link/dpdk/send_queue.hpp"

#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_tcp.h>

#include "stack/link/dpdk/driver_call.hpp"
#include "stack/net/frame.hpp"

namespace softrnic::link {
namespace {

constexpr uint16_t kShortestFrame = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;

}  // namespace

SendQueue::~SendQueue() {
  const DriverCall call(mutex_);
  rte_pktmbuf_free_bulk(outgoing_.data(), allocated_);
}

MutableBytes SendQueue::reserve(size_t size) {
  const bool is_full = queued_ == port_.device.send_burst || queued_bytes_ >= kBurstBytes;
  if (is_full && !send_queued()) return {};
  if (queued_ == allocated_ && !allocate()) return {};
  return {prepare_frame(queued_, size), size};
}

size_t SendQueue::reserve_run(size_t size, std::span<uint8_t*> frames) {
  if (reserve(size).empty()) return 0;
  const size_t end = std::min(allocated_, port_.device.send_burst);
  const size_t count =
      std::min({frames.size(), end - queued_, (kBurstBytes - queued_bytes_ - 1) / size + 1});
  for (size_t index = 0; index < count; ++index)
    frames[index] = prepare_frame(queued_ + index, size);
  return count;
}

uint8_t* SendQueue::prepare_frame(size_t index, size_t size) {
  rte_mbuf* const frame = outgoing_[index];
  frame->pkt_len = frame->data_len = uint16_t(size);
  frame->ol_flags = 0;
  return rte_pktmbuf_mtod(frame, uint8_t*);
}

void SendQueue::commit_run(size_t used) {
  for (; used != 0; --used) commit();
}

[[gnu::noinline]] bool SendQueue::allocate() {
  const DriverCall call(mutex_);
  const auto wanted = uint16_t(std::min(kLongestBurst - allocated_, 16));
  if (rte_pktmbuf_alloc_bulk(pool_, outgoing_.data() + allocated_, wanted) != 0) return false;
  allocated_ += wanted;
  return true;
}

void SendQueue::offload_checksum(size_t ethernet_size, size_t ip_size) {
  rte_mbuf* const frame = outgoing_[queued_];
  const bool v4 = ip_size == net::kIpv4HeaderSize;
  frame->ol_flags = RTE_MBUF_F_TX_TCP_CKSUM | (v4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6);
  frame->tx_offload = rte_mbuf_tx_offload(ethernet_size, ip_size, 0, 0, 0, 0, 0);
}

void SendQueue::commit() {
  rte_mbuf* const frame = outgoing_[queued_];
  if (frame->ol_flags != 0 && !prepare_checksum(frame)) return counters_.drop(Drop::kSendFailed);
  // Not every NIC pads.
  if (frame->data_len < kShortestFrame && port_.drives_nic) {
    std::fill_n(rte_pktmbuf_mtod_offset(frame, uint8_t*, frame->data_len),
                kShortestFrame - frame->data_len, uint8_t{0});
    frame->pkt_len = frame->data_len = kShortestFrame;
  }
  queued_bytes_ += frame->pkt_len;
  ++queued_;
}

// The NIC adds the segment to the sum of the pseudo-header.
[[gnu::noinline]] bool SendQueue::prepare_checksum(rte_mbuf* frame) const {
  uint8_t* const ip = rte_pktmbuf_mtod_offset(frame, uint8_t*, frame->l2_len);
  auto* const tcp = reinterpret_cast<rte_tcp_hdr*>(ip + frame->l3_len);
  tcp->cksum = (frame->ol_flags & RTE_MBUF_F_TX_IPV4) != 0
                   ? rte_ipv4_phdr_cksum(reinterpret_cast<rte_ipv4_hdr*>(ip), frame->ol_flags)
                   : rte_ipv6_phdr_cksum(reinterpret_cast<rte_ipv6_hdr*>(ip), frame->ol_flags);
  return rte_eth_tx_prepare(port_.device.id, index_, &frame, 1) == 1;
}

[[gnu::noinline]] bool SendQueue::send_queued() {
  const DriverCall call(mutex_);
  uint16_t gone =
      port_.can_send() ? rte_eth_tx_burst(port_.device.id, index_, outgoing_.data(), queued_) : 0;
  if (gone < queued_ && !port_.can_send()) {
    counters_.drop(Drop::kLinkDown, queued_ - gone);
    rte_pktmbuf_free_bulk(outgoing_.data() + gone, queued_ - gone);
    gone = queued_;
  }
  std::shift_left(outgoing_.begin(), outgoing_.begin() + allocated_, gone);
  allocated_ -= gone;
  queued_ -= gone;
  if (queued_ == 0) queued_bytes_ = 0;
  return queued_ == 0;
}

}  // namespace softrnic::link
