#include "stack/rdma/queue_pair.hpp"

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/base/rarely.hpp"
#include "stack/rdma/address_handle.hpp"
#include "stack/rdma/flush_region.hpp"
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
  if (setup.send_cq == nullptr) {
    cap = {};
    return setup;
  }
  grant(cap.max_send_wr, "max_send_wr", 0, kMaxQueueDepth);
  grant(cap.max_send_sge, "max_send_sge", 1, kMaxSges);
  // No query tells this limit, so libfabric searches for it.
  if (cap.max_inline_data > kMaxInlineData) {
    decline(EINVAL, "cap.max_inline_data is {}; the limit is {}", cap.max_inline_data,
            kMaxInlineData);
  }
  cap.max_inline_data = std::max(cap.max_inline_data, kLeastInlineData);
  if (setup.srq != nullptr || setup.receive_cq == nullptr) {
    cap.max_recv_wr = cap.max_recv_sge = 0;
    return setup;
  }
  grant(cap.max_recv_wr, "max_recv_wr", 0, kMaxQueueDepth);
  grant(cap.max_recv_sge, "max_recv_sge", 1, kMaxSges);
  return setup;
}

bool shares_receives(const QueuePair::Setup& setup) {
  return setup.srq != nullptr || setup.xrc_domain != nullptr;
}

ReceiveQueue receive_queue_for(const QueuePair::Setup& setup) {
  if (!shares_receives(setup)) return {setup.capacity.max_recv_wr, setup.capacity.max_recv_sge};
  return {1, setup.srq != nullptr ? setup.srq->setup().max_sges : kMaxSges};
}

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  if (opcode <= IBV_WR_SEND_WITH_IMM) [[likely]]
    return opcode >= IBV_WR_SEND ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
  switch (opcode) {
    case IBV_WR_RDMA_READ:
      return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return IBV_WC_FETCH_ADD;
    case IBV_WR_ATOMIC_WRITE:
      return IBV_WC_ATOMIC_WRITE;
    case IBV_WR_BIND_MW:
      return IBV_WC_BIND_MW;
    case IBV_WR_LOCAL_INV:
      return IBV_WC_LOCAL_INV;
    default:
      return opcode == kFlushOpcode ? kFlushCompletion : IBV_WC_SEND;
  }
}

void describe_arrival(const Arrival& arrival, ibv_wc& completion) {
  completion.opcode = arrival.opcode;
  completion.byte_len = arrival.length;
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
}

}  // namespace

QueuePair::QueuePair(Transport& transport, Setup setup)
    : setup_(granted(std::move(setup))),
      sends_(setup_.capacity, setup_.type == IBV_QPT_UD),
      receives_(receive_queue_for(setup_)),
      shares_receives_(shares_receives(setup_)),
      endpoint_(transport.attach(*this)),
      number_(endpoint_->number()),
      opcodes_(endpoint_->opcodes()) {
  count_users(1);
  record_.type = uint8_t(setup_.type);
  record_.number = number_;
}

QueuePair::~QueuePair() {
  endpoint_.reset();
  discard_work();
  count_users(-1);
}

void QueuePair::count_users(int change) {
  const auto count = [change](auto*... objects) {
    ((objects != nullptr ? objects->users += size_t(change) : 0), ...);
  };
  count(setup_.domain, setup_.send_cq, setup_.receive_cq, setup_.srq);
}

void QueuePair::publish_state() {
  record_.state = uint8_t(state());
  record_.peer = net::IpAddress(attributes_.ah_attr.grh.dgid.raw);
  record_.peer_qp = attributes_.dest_qp_num;
  if (state() < IBV_QPS_RTS) record_.next_send_psn = 0;
}

void QueuePair::set_attributes(const ibv_qp_attr& attributes) {
  attributes_ = attributes;
  publish_state();
}

void QueuePair::modify(const ibv_qp_attr& change, int mask, const Port& port) {
  const ibv_qp_state previous = state();
  const ibv_qp_state wanted = (mask & IBV_QP_STATE) != 0 ? change.qp_state : previous;
  try {
    attributes_ = endpoint_->plan_change(change, mask, port);
  } catch (const ExpectedError&) {
    throw;
  } catch (const Error& error) {
    refuse(error.code(), "QP {:#x} to {}: {}", number_, state_name(wanted), error.what());
  }
  log(LogLevel::kInfo, "QP {:#x}: {} to {}", number_, state_name(previous), state_name(state()));
  if (state() == IBV_QPS_RESET) {
    attributes_ = {};
    discard_work();
  }
  if ((mask & IBV_QP_SQ_PSN) != 0) record_.next_send_psn = attributes_.sq_psn;
  publish_state();
  endpoint_->on_modified(previous, port);
  flush_if_failed();
}

std::optional<Refusal> QueuePair::post(const ibv_send_wr& request) {
  if (state() != IBV_QPS_RTS || early_sends_ != 0) [[unlikely]]
    return post_all({&request, 1});
  if (auto refusal = enqueue(request)) return refusal;
  record_.sends_queued = uint32_t(sends_.size());
  endpoint_->on_send_posted();
  return std::nullopt;
}

[[gnu::flatten, gnu::noinline]] std::optional<Refusal> QueuePair::post_all(
    std::span<const ibv_send_wr> requests) {
  if (early_sends_ != 0) release_early_sends();
  const uint64_t tail = sends_.tail();
  std::optional<Refusal> refusal;
  for (const ibv_send_wr& request : requests) {
    if (!(refusal = enqueue(request))) continue;
    sends_.slots_in_use -= uint32_t(sends_.tail() - tail);
    sends_.truncate(tail);
    break;
  }
  record_.sends_queued = uint32_t(sends_.size());
  if (state() == IBV_QPS_RTS) [[likely]] {
    endpoint_->on_send_posted();
  } else if (state() < IBV_QPS_RTS) {
    hold_early_sends();
  } else {
    flush_if_failed();
    endpoint_->on_send_posted();
  }
  return refusal;
}

[[gnu::cold, gnu::noinline]] void QueuePair::hold_early_sends() {
  if (sends_.empty() || endpoint_->starts_early_sends()) return;
  log(LogLevel::kWarn, "QP {:#x}: a send was posted in {}; it waits for a post in RTS", number_,
      state_name(state()));
  early_sends_ = uint32_t(sends_.size());
  sends_.truncate(sends_.head());
}

[[gnu::cold, gnu::noinline]] void QueuePair::release_early_sends() {
  for (; early_sends_ != 0; --early_sends_) sends_.push();
}

bool QueuePair::is_connected_data(ibv_wr_opcode opcode) const {
  return unsigned(opcode) <= IBV_WR_SEND_WITH_IMM && (opcodes_ >> opcode & 1) != 0 &&
         setup_.type != IBV_QPT_UD;
}

bool QueuePair::expect_repeats() {
  return state() == IBV_QPS_RTS && early_sends_ == 0 &&
         is_connected_data(sends_[sends_.tail() - 1].opcode) && sends_.expect_repeats();
}

std::optional<Refusal> QueuePair::enqueue(const ibv_send_wr& request) {
  latest_signals_ = 2 * latest_signals_ + (request.send_flags / IBV_SEND_SIGNALED & 1);
  if (is_connected_data(request.opcode)) [[likely]]
    return sends_.post_data(request);
  return enqueue_other(request);
}

[[gnu::noinline, gnu::flatten]] std::optional<Refusal> QueuePair::enqueue_other(
    const ibv_send_wr& request) {
  if (unsigned(request.opcode) >= 32 || (opcodes_ & opcode_set(request.opcode)) == 0) {
    return enqueue_impossible(request);
  }
  if (setup_.type == IBV_QPT_UD) {
    const auto* const address = static_cast<const AddressHandle*>(request.wr.ud.ah);
    if (address == nullptr) return Refusal{EINVAL, "wr.ud.ah is null"};
    if (&address->domain != &domain()) return sends_.post_impossible(request);
  }
  if ((opcode_set(request.opcode) & kAnsweredOpcodes) != 0 && attributes_.max_rd_atomic == 0 &&
      state() >= IBV_QPS_RTS && state() != IBV_QPS_ERR) {
    return Refusal{EINVAL, "a READ or atomic needs max_rd_atomic of at least 1"};
  }
  return sends_.post(request);
}

// mlx5's library passes any of RC's requests on, and the hardware then fails it.
[[gnu::cold, gnu::noinline]] std::optional<Refusal> QueuePair::enqueue_impossible(
    const ibv_send_wr& request) {
  if ((setup_.type == IBV_QPT_UD || setup_.type == IBV_QPT_UC) &&
      unsigned(request.opcode) <= IBV_WR_SEND_WITH_INV) {
    return sends_.post_impossible(request);
  }
  return Refusal{EINVAL, "this type of QP, on this transport, has no such opcode"};
}

std::optional<Refusal> QueuePair::post(const ibv_recv_wr& request) {
  if (setup_.capacity.max_recv_sge == 0) {
    return Refusal{EINVAL, "the QP has no receive queue of its own; post to the SRQ"};
  }
  if (auto refusal = receives_.post(request)) return refusal;
  record_.receives_queued = uint32_t(receives_.size());
  flush_if_failed();
  return std::nullopt;
}

AccessFault QueuePair::gather(const SendWqe& wqe, uint64_t offset, MutableBytes to,
                              RunningCrc* crc) const {
  if (wqe.inline_data == nullptr) return domain().gather(wqe.list(), offset, to, crc);
  Writer(to).bytes({wqe.inline_data + offset, to.size()});
  return AccessFault::kNone;
}

[[gnu::noinline]] bool QueuePair::execute_local(uint64_t position) {
  if (position != sends_.head()) return false;
  const SendWqe& wqe = sends_.front();
  if (wqe.opcode == IBV_WR_BIND_MW) {
    const auto reason = bind_window(domain(), number_, wqe.binding);
    reason ? fail_send(IBV_WC_MW_BIND_ERR, *reason) : complete_send();
    return true;
  }
  const uint32_t key = wqe.invalidate_rkey;
  const auto fault = domain().invalidate(key, {number_, false, endpoint_->invalidates_regions()});
  if (fault == AccessFault::kNone) {
    complete_send();
  } else {
    fail_send(IBV_WC_MW_BIND_ERR,
              fmt::format("invalidate_rkey {:#x}: {}", key, explain({key}, fault)));
  }
  return true;
}

// A message that has claimed a receive must end in the same SRQ.
[[gnu::noinline]] bool QueuePair::select_srq(uint32_t number) {
  if (!receives_.empty() && number != srq_number_) return false;
  srq_number_ = number;
  return srq() != nullptr;
}

SharedReceiveQueue* QueuePair::srq() const {
  return setup_.xrc_domain != nullptr ? setup_.xrc_domain->find(srq_number_) : setup_.srq;
}

[[gnu::noinline]] bool QueuePair::claim_shared_receive() {
  SharedReceiveQueue* const shared = srq();
  return shared != nullptr && can_receive() && shared->hand_over(receives_);
}

Access QueuePair::remote_access(uint32_t key, uint64_t iova, uint64_t length, unsigned right,
                                uint32_t srq_number) const {
  if (length == 0) return {};
  if (is_flush_read(key, iova, length, right)) return flush_region();
  if (setup_.xrc_domain == nullptr) {
    return domain().access(key, iova, length, right, number_, order_);
  }
  const SharedReceiveQueue* const shared = setup_.xrc_domain->find(srq_number);
  if (shared == nullptr) return {{}, AccessFault::kOtherDomain};
  return shared->setup().domain.access(key, iova, length, right, number_, order_);
}

[[gnu::cold, gnu::noinline]] std::string QueuePair::explain(const Attempt& attempt,
                                                            AccessFault fault) const {
  if (setup_.xrc_domain == nullptr) return rdma::explain(domain().keys(), attempt, fault);
  if (srq() == nullptr) return std::string(describe(fault));
  return rdma::explain(srq()->setup().domain.keys(), attempt, fault);
}

[[gnu::cold, gnu::noinline]] std::string QueuePair::explain_oldest_send(AccessFault fault) const {
  const SendWqe& wqe = sends_.front();
  return rdma::explain(domain(), wqe.list(), wqe.fetches() ? IBV_ACCESS_LOCAL_WRITE : 0, fault);
}

AccessFault QueuePair::check_flush(uint32_t key, uint64_t iova, uint64_t length,
                                   Flush flush) const {
  const ProtectionDomain& owner = setup_.xrc_domain != nullptr ? srq()->setup().domain : domain();
  const AccessFault fault = owner.access(key, iova, length, flush.rights(), number_).fault;
  return fault == AccessFault::kOutOfBounds && flush.covers_whole_region() ? AccessFault::kNone
                                                                           : fault;
}

[[gnu::noinline]] AccessFault QueuePair::remote_invalidate(uint32_t key) {
  ProtectionDomain& owner = setup_.xrc_domain != nullptr ? srq()->setup().domain : domain();
  return owner.invalidate(key, {number_, true, endpoint_->invalidates_regions()});
}

std::optional<ReceiveFault> QueuePair::place_in_receive(uint32_t offset, Bytes from,
                                                        const char* subject) {
  const ReceiveWqe& wqe = receives_.front();
  if (from.size() > wqe.length - offset) {
    return rarely([&wqe, subject] {
      return ReceiveFault{IBV_WC_LOC_LEN_ERR,
                          fmt::format("{} is longer than the {} bytes of receive wr_id {:#x}",
                                      subject, wqe.length, wqe.id)};
    });
  }
  const ProtectionDomain& owner = shares_receives_ ? srq()->setup().domain : domain();
  // The whole list is checked before any of it is written. Scattering does that for a lone SGE.
  const bool checks_list = offset == 0 && wqe.sge_count > 1 && !from.empty();
  auto fault = checks_list ? owner.check(wqe.list(), IBV_ACCESS_LOCAL_WRITE) : AccessFault::kNone;
  if (fault == AccessFault::kNone) fault = owner.scatter(wqe.list(), offset, from, order_);
  if (fault == AccessFault::kNone) return std::nullopt;
  return rarely([&wqe, &owner, fault] {
    return ReceiveFault{
        IBV_WC_LOC_PROT_ERR,
        fmt::format("receive wr_id {:#x}: {}", wqe.id,
                    rdma::explain(owner, wqe.list(), IBV_ACCESS_LOCAL_WRITE, fault))};
  });
}

void QueuePair::complete_send(ibv_wc_status status) {
  const SendWqe& wqe = sends_.front();
  if (status == IBV_WC_SUCCESS) {
    ++record_.totals.sends;
    record_.totals.send_bytes += wqe.length;
  } else {
    count_error(status, true);
  }
  ++unsignalled_;
  if (status != IBV_WC_SUCCESS || setup_.signal_all || (wqe.flags & IBV_SEND_SIGNALED) != 0) {
    const HeldSlots slots{&sends_.slots_in_use, std::exchange(unsignalled_, 0)};
    const bool fits = setup_.send_cq->push(false, slots, [&](ibv_wc& completion) {
      completion.wr_id = wqe.id;
      completion.status = status;
      completion.opcode = completion_opcode(wqe.opcode);
      completion.byte_len = wqe.length;
      completion.qp_num = number_;
    });
    if (!fits) on_overflow();
  }
  sends_.pop();
  record_.sends_queued = uint32_t(sends_.size());
}

void QueuePair::complete_unsignalled_run() {
  const uint64_t count = sends_.front().unsignalled_run;
  record_.totals.sends += count;
  record_.totals.send_bytes += count * sends_.front().length;
  unsignalled_ += uint32_t(count);
  sends_.pop(count);
  record_.sends_queued = uint32_t(sends_.size());
}

void QueuePair::complete_receive(const Arrival& arrival, ibv_wc_status status) {
  status == IBV_WC_SUCCESS ? void(++record_.totals.receives) : count_error(status, false);
  record_.totals.receive_bytes += arrival.length;
  CompletionQueue* cq = setup_.receive_cq;
  if (const SharedReceiveQueue* const shared = cq == nullptr ? srq() : nullptr)
    cq = shared->setup().cq;
  const auto describe = [&](ibv_wc& completion) {
    completion.wr_id = receives_.front().id;
    completion.status = status;
    completion.qp_num = number_;
    completion.src_qp = attributes_.dest_qp_num;
    describe_arrival(arrival, completion);
  };
  const HeldSlots slots = shares_receives_ ? HeldSlots() : HeldSlots{&receives_.slots_in_use, 1};
  if (cq != nullptr && !cq->push(arrival.solicited, slots, describe)) on_overflow();
  receives_.pop();
  record_.receives_queued = uint32_t(receives_.size());
}

[[gnu::cold, gnu::noinline]] void QueuePair::count_error(ibv_wc_status status, bool is_send) {
  using enum PortCounter;
  ++record_.totals.errors;
  count(is_send ? kSendErrors : kReceiveErrors);
  if (status == IBV_WC_WR_FLUSH_ERR) count(is_send ? kFlushedSends : kFlushedReceives);
  if (status == IBV_WC_REM_ACCESS_ERR) count(kRemoteAccessErrors);
  if (status == IBV_WC_REM_INV_REQ_ERR && is_send) count(kRemoteInvalidRequests);
  if (status == IBV_WC_RETRY_EXC_ERR) count(kRetriesExceeded);
  if (status == IBV_WC_RNR_RETRY_EXC_ERR) count(kRnrRetriesExceeded);
}

[[gnu::cold, gnu::noinline]] void QueuePair::fail(std::string_view reason) {
  log(LogLevel::kWarn, "QP {:#x} failed: {}", number_, reason);
  attributes_.qp_state = IBV_QPS_ERR;
  attributes_.sq_draining = 0;
  publish_state();
  setup_.on_failure();
}

[[gnu::cold, gnu::noinline]] void QueuePair::fail_send(ibv_wc_status status,
                                                       std::string_view reason) {
  fail(fmt::format("send wr_id {:#x}: {}", sends_.front().id, reason));
  if (setup_.type == IBV_QPT_UD || setup_.type == IBV_QPT_UC) attributes_.qp_state = IBV_QPS_SQE;
  publish_state();
  complete_send(status);
}

[[gnu::cold, gnu::noinline]] void QueuePair::flush() {
  release_early_sends();
  while (!sends_.empty()) complete_send(IBV_WC_WR_FLUSH_ERR);
  if (state() == IBV_QPS_SQE) return;
  while (!receives_.empty()) complete_receive({}, IBV_WC_WR_FLUSH_ERR);
  if (shares_receives_ && !std::exchange(last_wqe_reported_, true)) {
    raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

[[gnu::cold, gnu::noinline]] void QueuePair::finish_draining() {
  attributes_.sq_draining = 0;
  if (attributes_.en_sqd_async_notify != 0) raise(IBV_EVENT_SQ_DRAINED);
}

[[gnu::cold, gnu::noinline]] void QueuePair::on_overflow() {
  if (state() == IBV_QPS_ERR) return;
  fail("its CQ has overflowed");
  raise(IBV_EVENT_QP_FATAL);
}

void QueuePair::discard_work() {
  sends_.clear();
  receives_.clear();
  sends_.slots_in_use = receives_.slots_in_use = unsignalled_ = early_sends_ = 0;
  record_.sends_queued = record_.receives_queued = 0;
  comm_est_reported_ = last_wqe_reported_ = false;
  for (CompletionQueue* const cq : {setup_.send_cq, setup_.receive_cq}) {
    if (cq != nullptr) cq->forget(number_);
  }
}

}  // namespace softrnic::rdma
