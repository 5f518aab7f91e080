#include "ddp/requester.hpp"

#include <fmt/format.h>

#include "stack/base/rarely.hpp"

namespace softrnic::ddp {
namespace {

bool is_solicited(const rdma::SendWqe& wqe) { return (wqe.flags & IBV_SEND_SOLICITED) != 0; }

/// The sink is named by its first SGE, as hardware names its only one. The response is matched to
/// the WQE rather than looked up, so it may run on into further SGEs and needs no remote right.
ReadRequest read_request_for(const rdma::SendWqe& wqe) {
  const ibv_sge first = wqe.sge_count != 0 ? wqe.sges[0] : ibv_sge{};
  return {usable_stag(first.lkey, first.length), first.addr, wqe.length,
          usable_stag(wqe.remote.rkey, wqe.length), wqe.remote.address};
}

[[gnu::cold, gnu::noinline]] Fault bad_response(Cause cause, std::string reason) {
  return {cause, std::move(reason), std::nullopt, IBV_WC_BAD_RESP_ERR};
}

[[gnu::cold, gnu::noinline]] Fault bad_sg_list(const rdma::QueuePair& qp, rdma::AccessFault fault) {
  return {Cause::kLocalFailure, qp.explain_oldest_send(fault), std::nullopt, IBV_WC_LOC_PROT_ERR};
}

}  // namespace

// Requests.

bool Requester::send_next() {
  if (rtr_ != mpa::kNoRtr) return send_rtr();
  if (cursor_ == sends_.tail() || qp_.state() != IBV_QPS_RTS) return false;
  const rdma::SendWqe& wqe = sends_[cursor_];
  if (wqe.is_local()) {
    if (!qp_.execute_local(cursor_)) return false;
    ++cursor_;
    return true;
  }
  if (!in_mid_message() && !may_start(wqe)) return false;
  if (wqe.fetches()) return send_fetch(wqe);
  return owes_immediate_ ? send_immediate(wqe) : send_data(wqe);
}

[[gnu::noinline]] bool Requester::send_rtr() {
  const uint32_t stag = usable_stag(0, 0);
  const bool sent =
      rtr_ == mpa::kReadRtr    ? out_.send(Opcode::kReadRequest, ReadRequest{stag, 0, 0, stag, 0})
      : rtr_ == mpa::kWriteRtr ? out_.send({.opcode = Opcode::kWrite, .stag = stag}, Bytes())
                               : out_.send({.opcode = Opcode::kSend}, Bytes());
  if (!sent) return false;
  if (rtr_ == mpa::kReadRtr) awaits_rtr_response_ = true;
  rtr_ = mpa::kNoRtr;
  return true;
}

bool Requester::may_start(const rdma::SendWqe& wqe) {
  if ((wqe.flags & IBV_SEND_FENCE) != 0 && fetches_ != 0) return false;
  const uint32_t in_flight = fetches_ + (awaits_rtr_response_ ? 1 : 0);
  // As on hardware, the list of a READ or an atomic is not looked at until the response comes.
  if (wqe.fetches()) {
    // It was posted before start-up had settled the ORD.
    if (qp_.attributes().max_rd_atomic == 0 && cursor_ == sends_.head()) {
      rarely([this] {
        fault_ = {Cause::kLocalFailure, "the ORD is 0", std::nullopt, IBV_WC_LOC_QP_OP_ERR};
      });
    }
    return in_flight < qp_.attributes().max_rd_atomic;
  }
  // Gathering checks the whole of a lone SGE before any of it leaves.
  return wqe.sge_count <= 1 || check_local_access(qp_.check_sg_list(wqe));
}

bool Requester::send_data(const rdma::SendWqe& wqe) {
  const bool invalidates = wqe.opcode == IBV_WR_SEND_WITH_INV;
  const auto gather = [this, &wqe](uint32_t offset, MutableBytes payload, RunningCrc* crc) {
    return check_local_access(qp_.gather(wqe, sent_ + offset, payload, crc));
  };
  const auto send = [&](const Header& header) {
    return out_.send(header, wqe.length - sent_, gather);
  };
  const auto piece = wqe.is_write() ? send({.opcode = Opcode::kWrite,
                                            .stag = usable_stag(wqe.remote.rkey, wqe.length),
                                            .offset = wqe.remote.address + sent_})
                     : !invalidates && !is_solicited(wqe)
                         ? send({.opcode = Opcode::kSend, .offset = sent_})
                         : send({.opcode = send_opcode(is_solicited(wqe), invalidates),
                                 .stag = invalidates ? wqe.invalidate_rkey : 0,
                                 .offset = sent_});
  if (!piece) return false;
  sent_ += *piece;
  if (sent_ != wqe.length) return !fault_;
  owes_immediate_ = wqe.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (!owes_immediate_) finish_wqe();
  return true;
}

// RFC 7306 section 6. The verbs have four bytes, which go first, as Chelsio has them.
[[gnu::noinline]] bool Requester::send_immediate(const rdma::SendWqe& wqe) {
  std::array<uint8_t, kImmediateDataSize> data{};
  Writer(data).bytes(bytes_of(wqe.immediate));
  const Opcode opcode = is_solicited(wqe) ? Opcode::kImmediateSolicited : Opcode::kImmediate;
  if (!out_.send({.opcode = opcode}, data)) return false;
  finish_wqe();
  return true;
}

[[gnu::noinline]] bool Requester::send_fetch(const rdma::SendWqe& wqe) {
  AtomicRequest atomic{
      .id = uint32_t(cursor_), .stag = wqe.remote.rkey, .offset = wqe.remote.address};
  if (wqe.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    atomic.operation = AtomicOperation::kCompareSwap;
    atomic.add_or_swap = wqe.remote.swap;
    atomic.add_or_swap_mask = UINT64_MAX;
    atomic.compare = wqe.remote.compare_or_add;
  } else {
    atomic.add_or_swap = wqe.remote.compare_or_add;
  }
  const bool sent = wqe.is_atomic() ? out_.send(Opcode::kAtomicRequest, atomic)
                                    : out_.send(Opcode::kReadRequest, read_request_for(wqe));
  if (!sent) return false;
  ++fetches_;
  finish_wqe();
  return true;
}

void Requester::finish_wqe() {
  sends_[cursor_++].position = out_.position();
  owes_immediate_ = false;
  sent_ = 0;
}

// This is `QueuePair::check_send_access`, but leaves the failure to the stream's Terminate.
bool Requester::check_local_access(rdma::AccessFault fault) {
  if (fault == rdma::AccessFault::kNone) return true;
  if (cursor_ == sends_.head()) rarely([this, fault] { fault_ = bad_sg_list(qp_, fault); });
  return false;
}

[[gnu::flatten, gnu::noinline]] void Requester::complete_delivered() {
  const uint64_t delivered = out_.delivered();
  while (sends_.head() != cursor_ && !sends_.front().fetches() &&
         sends_.front().position <= delivered) {
    qp_.complete_send();
  }
}

// Responses.

[[gnu::noinline]] Check Requester::on_response(const Segment& segment) {
  const bool read = segment.opcode == Opcode::kReadResponse;
  if (read && awaits_rtr_response_) {
    awaits_rtr_response_ = false;
    if (segment.payload.empty() && segment.last) return std::nullopt;
    return Fault{Cause::kBounds, "the response to the RTR Read is not empty"};
  }
  if (fetches_ == 0) {
    return Fault{read ? Cause::kInvalidStag : Cause::kNoBuffer, "nothing has asked for it"};
  }
  // The peer has had whatever came before its request.
  while (!sends_.front().fetches()) qp_.complete_send();
  if (read == sends_.front().is_atomic()) {
    return bad_response(Cause::kUnexpectedOpcode,
                        "the response is of another kind than the request");
  }
  return read ? on_read_response(segment) : on_atomic_response(segment);
}

Check Requester::on_read_response(const Segment& segment) {
  const ReadRequest request = read_request_for(sends_.front());
  const size_t size = segment.payload.size();
  if (size != 0 && segment.stag != request.sink_stag) {
    return bad_response(Cause::kInvalidStag, fmt::format("the READ's sink STag is {:#x}, not {:#x}",
                                                         request.sink_stag, segment.stag));
  }
  const uint32_t left = request.length - fetched_;
  if ((size != 0 && segment.offset != request.sink_offset + fetched_) || size > left ||
      (segment.last && size != left)) {
    return bad_response(
        Cause::kBounds,
        fmt::format("{} bytes at {:#x} are not the next of the {} that the READ lacks at {:#x}",
                    size, segment.offset, left, request.sink_offset + fetched_));
  }
  return place(segment.payload, segment.last);
}

Check Requester::on_atomic_response(const Segment& segment) {
  const auto response = AtomicResponse::read(Reader(segment.payload));
  if (response.id != uint32_t(sends_.head())) {
    return bad_response(Cause::kStreamFailure, "it answers another request than the oldest");
  }
  return place(bytes_of(response.original), true);
}

Check Requester::place(Bytes data, bool last) {
  const rdma::AccessFault fault = qp_.place_response(fetched_, data);
  if (fault != rdma::AccessFault::kNone) return bad_sg_list(qp_, fault);
  fetched_ += uint32_t(data.size());
  if (!last) return std::nullopt;
  qp_.complete_send();
  --fetches_;
  fetched_ = 0;
  complete_sent();
  return std::nullopt;
}

}  // namespace softrnic::ddp
