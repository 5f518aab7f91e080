#include "stack/rdma/queue_pair.hpp"

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/rdma/address_handle.hpp"
#include "stack/rdma/limits.hpp"
#include "stack/rdma/qp_attributes.hpp"

namespace softrnic::rdma {
namespace {

/// Hardware has about this much room in every WQE, and programs use it without asking.
constexpr uint32_t kLeastInlineData = 64;

QueuePair::Setup granted(QueuePair::Setup setup) {
  const auto grant = [](uint32_t& value, const char* name, uint32_t least, uint32_t most) {
    if (value > most) refuse(EINVAL, "cap.{} is {}; the limit is {}", name, value, most);
    value = std::max(value, least);
  };
  ibv_qp_cap& cap = setup.capacity;
  grant(cap.max_send_wr, "max_send_wr", 0, kMaxQueueDepth);
  grant(cap.max_recv_wr, "max_recv_wr", 0, kMaxQueueDepth);
  grant(cap.max_send_sge, "max_send_sge", 1, kMaxSges);
  grant(cap.max_recv_sge, "max_recv_sge", 1, kMaxSges);
  grant(cap.max_inline_data, "max_inline_data", kLeastInlineData, kMaxInlineData);
  return setup;
}

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
      return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return IBV_WC_FETCH_ADD;
    default:
      return IBV_WC_SEND;
  }
}

}  // namespace

QueuePair::QueuePair(Transport& transport, Setup setup)
    : setup_(granted(std::move(setup))),
      sends_(setup_.capacity, setup_.type == IBV_QPT_UD),
      receives_(setup_.capacity.max_recv_wr, setup_.capacity.max_recv_sge),
      endpoint_(transport.attach(*this)),
      number_(endpoint_->number()),
      opcodes_(endpoint_->opcodes()) {
  ++setup_.domain.users;
  ++setup_.send_cq.users;
  ++setup_.receive_cq.users;
}

QueuePair::~QueuePair() {
  endpoint_.reset();
  discard_work();
  --setup_.domain.users;
  --setup_.send_cq.users;
  --setup_.receive_cq.users;
}

void QueuePair::modify(const ibv_qp_attr& change, int mask, const Port& port) {
  const ibv_qp_state previous = state();
  const ibv_qp_state wanted = (mask & IBV_QP_STATE) != 0 ? change.qp_state : previous;
  try {
    attributes_ = endpoint_->plan_change(change, mask, port);
  } catch (const Error& error) {
    refuse(error.code(), "QP {:#x} to {}: {}", number_, state_name(wanted), error.what());
  }
  log(LogLevel::kInfo, "QP {:#x}: {} to {}", number_, state_name(previous), state_name(state()));
  if (state() == IBV_QPS_RESET) {
    attributes_ = {};
    discard_work();
  }
  endpoint_->on_modified(previous, port);
  flush_if_failed();
}

std::optional<Refusal> QueuePair::post(const ibv_send_wr& request) {
  if (state() < IBV_QPS_RTS) return Refusal{EINVAL, "the QP has not reached RTS"};
  if (unsigned(request.opcode) >= 32 || (opcodes_ & opcode_set(request.opcode)) == 0) {
    return Refusal{EINVAL, "this type of QP, on this transport, has no such opcode"};
  }
  if (setup_.type == IBV_QPT_UD) {
    const auto* const address = static_cast<const AddressHandle*>(request.wr.ud.ah);
    if (address == nullptr || &address->domain != &domain()) {
      return Refusal{EINVAL, "wr.ud.ah is not an address handle of the QP's PD"};
    }
  }
  const bool fetches = request.opcode >= IBV_WR_RDMA_READ &&  //
                       request.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (fetches && attributes_.max_rd_atomic == 0 && state() != IBV_QPS_ERR) {
    return Refusal{EINVAL, "a READ or atomic needs max_rd_atomic of at least 1"};
  }
  if (auto refusal = sends_.post(request)) return refusal;
  flush_if_failed();
  endpoint_->on_send_posted();
  return std::nullopt;
}

std::optional<Refusal> QueuePair::post(const ibv_recv_wr& request) {
  if (state() == IBV_QPS_RESET) return Refusal{EINVAL, "the QP has not reached INIT"};
  if (auto refusal = receives_.post(request)) return refusal;
  flush_if_failed();
  return std::nullopt;
}

AccessFault QueuePair::gather(const SendWqe& wqe, uint64_t offset, MutableBytes to) const {
  if (wqe.inline_data == nullptr) return domain().gather(wqe.list(), offset, to);
  Writer(to).bytes({wqe.inline_data + offset, to.size()});
  return AccessFault::kNone;
}

AccessFault QueuePair::check_receive() const {
  return domain().check(receives_.front().list(), IBV_ACCESS_LOCAL_WRITE);
}

// With one SGE, scattering checks everything before it writes.
AccessFault QueuePair::scatter(uint64_t offset, Bytes from) const {
  const ReceiveWqe& wqe = receives_.front();
  if (offset == 0 && wqe.sge_count > 1 && !from.empty()) {
    if (const AccessFault fault = check_receive(); fault != AccessFault::kNone) return fault;
  }
  return domain().scatter(wqe.list(), offset, from);
}

void QueuePair::complete_send(ibv_wc_status status) {
  const SendWqe& wqe = sends_.front();
  ++(status == IBV_WC_SUCCESS ? totals_.sends : totals_.errors);
  if (status == IBV_WC_SUCCESS) totals_.send_bytes += wqe.length;
  if (status != IBV_WC_SUCCESS || setup_.signal_all || (wqe.flags & IBV_SEND_SIGNALED) != 0) {
    ibv_wc completion{};
    completion.wr_id = wqe.id;
    completion.status = status;
    completion.opcode = completion_opcode(wqe.opcode);
    completion.byte_len = wqe.length;
    completion.qp_num = number_;
    deliver(setup_.send_cq, completion, false);
  }
  sends_.pop();
}

void QueuePair::complete_receive(const Arrival& arrival, ibv_wc_status status) {
  ++(status == IBV_WC_SUCCESS ? totals_.receives : totals_.errors);
  totals_.receive_bytes += arrival.length;
  ibv_wc completion{};
  completion.wr_id = receives_.front().id;
  completion.status = status;
  completion.opcode = arrival.opcode;
  completion.byte_len = arrival.length;
  completion.qp_num = number_;
  completion.src_qp = attributes_.dest_qp_num;
  if (arrival.immediate) {
    completion.wc_flags = IBV_WC_WITH_IMM;
    completion.imm_data = *arrival.immediate;
  } else if (arrival.invalidated) {
    completion.wc_flags = IBV_WC_WITH_INV;
    completion.invalidated_rkey = *arrival.invalidated;
  }
  if (arrival.sender) {
    completion.wc_flags |= IBV_WC_GRH;
    completion.src_qp = arrival.sender->qp;
    completion.sl = arrival.sender->service_level;
  }
  deliver(setup_.receive_cq, completion, arrival.solicited);
  receives_.pop();
}

void QueuePair::fail(std::string_view reason) {
  log(LogLevel::kWarn, "QP {:#x} failed: {}", number_, reason);
  attributes_.qp_state = IBV_QPS_ERR;
  attributes_.sq_draining = 0;
  setup_.on_failure();
}

void QueuePair::fail_send(ibv_wc_status status, std::string_view reason) {
  fail(fmt::format("send wr_id {:#x}: {}", sends_.front().id, reason));
  if (setup_.type == IBV_QPT_UD) attributes_.qp_state = IBV_QPS_SQE;
  complete_send(status);
}

void QueuePair::flush_if_failed() {
  if (state() != IBV_QPS_ERR && state() != IBV_QPS_SQE) return;
  while (!sends_.empty()) complete_send(IBV_WC_WR_FLUSH_ERR);
  if (state() == IBV_QPS_SQE) return;
  while (!receives_.empty()) complete_receive({}, IBV_WC_WR_FLUSH_ERR);
}

void QueuePair::finish_draining() {
  attributes_.sq_draining = 0;
  if (attributes_.en_sqd_async_notify != 0) raise(IBV_EVENT_SQ_DRAINED);
}

void QueuePair::deliver(CompletionQueue& cq, const ibv_wc& completion, bool solicited) {
  if (cq.push(completion, solicited) || state() == IBV_QPS_ERR) return;
  fail("its CQ has overflowed");
  raise(IBV_EVENT_QP_FATAL);
}

void QueuePair::discard_work() {
  sends_.clear();
  receives_.clear();
  setup_.send_cq.forget(number_);
  setup_.receive_cq.forget(number_);
}

}  // namespace softrnic::rdma
