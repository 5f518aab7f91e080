#include "rocev2/ud_endpoint.hpp"

#include <fmt/core.h>

#include "rocev2/arrival.hpp"
#include "stack/rdma/qp_attributes.hpp"

namespace softrnic::roce {
namespace {

constexpr Duration kPatience = 100ms;
constexpr Duration kRetryPause = 50us;
/// A Q_Key with this bit in a work request stands for the QP's own.
constexpr uint32_t kControlledQkey = 0x8000'0000;

}  // namespace

ibv_qp_attr UdEndpoint::plan_change(const ibv_qp_attr& change, int mask,
                                    const rdma::Port& port) const {
  return rdma::apply_change(IBV_QPT_UD, qp_.attributes(), change, mask, port);
}

void UdEndpoint::on_modified(ibv_qp_state previous, const rdma::Port& port) {
  mtu_ = rdma::mtu_bytes(port.active_mtu);
  if (previous == IBV_QPS_RTR) psn_ = Psn(qp_.attributes().sq_psn);
  if (!qp_.can_receive()) drop_waiting();
  if (qp_.attributes().sq_draining != 0) qp_.finish_draining();
  wake();
}

void UdEndpoint::receive(const Packet& packet, const net::Datagram& datagram, Time now) {
  Counters& counters = engine().counters();
  if (service_of(packet.opcode) != Service::kUd) return counters.drop(Drop::kBadOpcode);
  if (!qp_.can_receive()) return counters.drop(Drop::kWrongState);
  if (packet.qkey != qp_.attributes().qkey) return counters.drop(Drop::kBadQkey);

  rdma::Arrival arrival = arrival_of(packet, uint32_t(sizeof(Grh) + packet.payload.size()));
  arrival.sender = {packet.source_qp,
                    datagram.flow.source.is_v4() ? kRoceV2OverIpv4 : kRoceV2OverIpv6};
  const Grh grh = make_grh(datagram);
  deliver_waiting(now);
  if (qp_.claim_receive()) return deliver(arrival, grh, packet.payload, now);
  if (now >= patience_) return counters.drop(Drop::kNoReceive);
  waiting_.push_back({arrival, grh, {packet.payload.begin(), packet.payload.end()}});
  engine().waiting_bytes += sizeof(Waiting) + packet.payload.size();
  wake();
}

void UdEndpoint::deliver(const rdma::Arrival& arrival, const Grh& grh, Bytes payload, Time now) {
  patience_ = now + kPatience;
  const rdma::ReceiveWqe& wqe = qp_.receives().front();
  if (arrival.length > wqe.length) {
    qp_.fail(fmt::format("a datagram and its GRH have {} bytes, but receive wr_id {:#x} only {}",
                         arrival.length, wqe.id, wqe.length));
    qp_.complete_receive({}, IBV_WC_LOC_LEN_ERR);
  } else if (const auto fault = qp_.check_receive(); fault != rdma::AccessFault::kNone) {
    qp_.fail(fmt::format("sg_list of receive wr_id {:#x}: {}", wqe.id, describe(fault)));
    qp_.complete_receive({}, IBV_WC_LOC_PROT_ERR);
  } else {
    qp_.scatter(0, grh);
    qp_.scatter(grh.size(), payload);
    qp_.complete_receive(arrival);
  }
  qp_.flush_if_failed();
}

void UdEndpoint::deliver_waiting(Time now) {
  for (; !waiting_.empty() && qp_.claim_receive(); waiting_.pop_front()) {
    const Waiting& oldest = waiting_.front();
    engine().waiting_bytes -= sizeof(Waiting) + oldest.payload.size();
    deliver(oldest.arrival, oldest.grh, oldest.payload, now);
  }
  if (now >= patience_) drop_waiting();
  retry_ = now + kRetryPause;
}

void UdEndpoint::drop_waiting() {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    engine().waiting_bytes -= sizeof(Waiting) + waiting_.front().payload.size();
    engine().counters().drop(Drop::kNoReceive);
  }
}

bool UdEndpoint::transmit(Outbox& out) {
  deliver_waiting(out.now());
  const auto has_work = [this] { return qp_.state() == IBV_QPS_RTS && !qp_.sends().empty(); };
  for (uint32_t sent = 0; sent < kBurst && has_work() && send_next(out);) ++sent;
  qp_.flush_if_failed();
  return has_work();
}

bool UdEndpoint::send_next(Outbox& out) {
  const rdma::SendWqe& wqe = qp_.sends().front();
  if (wqe.length > mtu_) {
    qp_.fail_send(IBV_WC_LOC_LEN_ERR,
                  fmt::format("a datagram of {} bytes exceeds the MTU of {}", wqe.length, mtu_));
    return false;
  }
  const Path path =
      make_path(qp_.sends().destination_of_front(), number(), wqe.remote_qp, mtu_, engine().link());
  const bool immediate = wqe.opcode == IBV_WR_SEND_WITH_IMM;
  Headers headers;
  headers.opcode = under(Service::kUd, data_opcode(false, true, true, immediate));
  headers.solicited = (wqe.flags & IBV_SEND_SOLICITED) != 0;
  headers.psn = psn_;
  headers.qkey = (wqe.rkey & kControlledQkey) != 0 ? qp_.attributes().qkey : wqe.rkey;
  headers.source_qp = number();
  headers.immediate = boost::endian::big_to_native(wqe.immediate);

  rdma::AccessFault fault = rdma::AccessFault::kNone;
  if (!out.send(path, headers, qp_, wqe, 0, wqe.length, fault)) {
    if (fault != rdma::AccessFault::kNone) {
      qp_.fail_send(IBV_WC_LOC_PROT_ERR, fmt::format("sg_list: {}", describe(fault)));
    }
    return false;
  }
  psn_ = psn_ + 1;
  qp_.complete_send();
  return true;
}

}  // namespace softrnic::roce
