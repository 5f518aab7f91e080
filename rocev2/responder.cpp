#include "rocev2/responder.hpp"

#include <fmt/core.h>

#include <atomic>
#include <utility>

#include "rocev2/arrival.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::roce {
namespace {

constexpr uint32_t kMsnMask = 0xffffff;

/// The access flag that the QP and the region must both have.
unsigned right_for(Operation operation) {
  switch (operation) {
    case Operation::kWrite:
      return IBV_ACCESS_REMOTE_WRITE;
    case Operation::kRead:
      return IBV_ACCESS_REMOTE_READ;
    case Operation::kAtomic:
      return IBV_ACCESS_REMOTE_ATOMIC;
    default:
      return 0;
  }
}

bool takes_a_receive(const OpcodeInfo& info) {
  return info.operation == Operation::kSend || info.has(kImmediate);
}

std::string denial(std::string_view operation, const RemoteRange& range, rdma::AccessFault fault) {
  return fmt::format("{} of {} bytes at {:#x} with rkey {:#x}: {}", operation, range.length,
                     range.address, range.rkey, describe(fault));
}

}  // namespace

Responder::Responder(rdma::QueuePair& qp, const Path& path, Counters& counters)
    : qp_(qp),
      path_(path),
      counters_(counters),
      replies_(qp.domain(), path),
      expected_psn_(qp.attributes().rq_psn) {}

void Responder::on_request(const Packet& request, Time now) {
  const int32_t ahead = request.psn - expected_psn_;
  if (ahead < 0) return repeat_reply(request);
  if (ahead > 0) return report_gap(request.psn);
  if (auto fault = check_operation(request)) return refuse(*fault, request.psn);
  if (auto fault = check_opcode_order(request)) return refuse(*fault, request.psn);
  if (auto fault = check_length(request)) return refuse(*fault, request.psn);
  if (takes_a_receive(request.info()) && !qp_.claim_receive()) return report_not_ready();
  if (auto fault = execute(request)) return refuse(*fault, request.psn);
  advance(request, now);
}

// Requests that are not carried out.

void Responder::repeat_reply(const Packet& request) {
  counters_.add(Counter::kDuplicateRequests);
  const Operation operation = request.info().operation;
  if (operation == Operation::kRead || operation == Operation::kAtomic) {
    if (!replies_.repeat(request)) counters_.drop(Drop::kOutOfSequence);
    return;
  }
  if (owed_ == Owed::kNothing) owed_ = Owed::kAck;
  hold_.release();
}

void Responder::report_gap(Psn psn) {
  counters_.drop(Drop::kOutOfSequence);
  nak_psn_ = psn;
  if (!std::exchange(awaiting_resend_, true)) owed_ = Owed::kSequenceNak;
}

void Responder::report_not_ready() {
  awaiting_resend_ = true;
  owed_ = Owed::kRnrNak;
}

void Responder::refuse(const Fault& fault, Psn psn) {
  owed_ = Owed::kErrorNak;
  nak_psn_ = psn;
  error_code_ = fault.code;
  if (qp_.state() == IBV_QPS_ERR) return;
  qp_.fail(fmt::format("the peer's request at PSN {:#x}: {}", psn.value(), fault.reason));
  if (fault.receive_status) return qp_.complete_receive({}, *fault.receive_status);
  qp_.raise(fault.code == NakCode::kRemoteAccess ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

// Checks.

Responder::Check Responder::check_operation(const Packet& request) const {
  const OpcodeInfo& info = request.info();
  if (info.operation == Operation::kReserved || info.has(kIeth)) {
    return Fault{NakCode::kInvalidRequest,
                 fmt::format("opcode {:#x} is not supported", uint8_t(request.opcode))};
  }
  const unsigned right = right_for(info.operation);
  if ((qp_.attributes().qp_access_flags & right) != right) {
    return Fault{NakCode::kInvalidRequest, "qp_access_flags does not allow the operation"};
  }
  const bool fetches = info.operation == Operation::kRead || info.operation == Operation::kAtomic;
  if (fetches && !replies_.has_room()) {
    return Fault{NakCode::kInvalidRequest,
                 fmt::format("more READs and atomics at once than max_dest_rd_atomic, which is {}",
                             qp_.attributes().max_dest_rd_atomic)};
  }
  return std::nullopt;
}

Responder::Check Responder::check_opcode_order(const Packet& request) const {
  const OpcodeInfo& info = request.info();
  if (info.has(kFirst) ? !message_ : message_ == info.operation) return std::nullopt;
  return Fault{NakCode::kInvalidRequest,
               fmt::format("opcode {:#x} is out of order", uint8_t(request.opcode))};
}

Responder::Check Responder::check_length(const Packet& request) const {
  const OpcodeInfo& info = request.info();
  const size_t size = request.payload.size();
  if (info.has(kLast) ? size > path_.mtu : size != path_.mtu) {
    return Fault{NakCode::kInvalidRequest,
                 fmt::format("a packet of {} bytes does not suit path_mtu {}", size, path_.mtu)};
  }
  if (info.has(kReth) && request.remote.length > rdma::kMaxMessageSize) {
    return Fault{NakCode::kInvalidRequest, "the message is longer than 2 GiB"};
  }
  if (info.operation != Operation::kWrite) return std::nullopt;
  const uint32_t left = info.has(kFirst) ? request.remote.length : target_.length - received_;
  if (info.has(kLast) ? size == left : size < left) return std::nullopt;
  return Fault{NakCode::kInvalidRequest, "a WRITE's packets do not add up to its length"};
}

// Execution.

Responder::Check Responder::execute(const Packet& request) {
  switch (request.info().operation) {
    case Operation::kSend:
      return execute_send(request);
    case Operation::kWrite:
      return execute_write(request);
    case Operation::kRead:
      return execute_read(request);
    default:
      return execute_atomic(request);
  }
}

Responder::Check Responder::execute_send(const Packet& request) {
  const rdma::ReceiveWqe& wqe = qp_.receives().front();
  if (request.payload.size() > wqe.length - received_) {
    return Fault{NakCode::kInvalidRequest,
                 fmt::format("the SEND is longer than the {} bytes of receive wr_id {:#x}",
                             wqe.length, wqe.id),
                 IBV_WC_LOC_LEN_ERR};
  }
  const rdma::AccessFault fault = qp_.scatter(received_, request.payload);
  if (fault == rdma::AccessFault::kNone) return std::nullopt;
  return Fault{NakCode::kRemoteOperation,
               fmt::format("sg_list of receive wr_id {:#x}: {}", wqe.id, describe(fault)),
               IBV_WC_LOC_PROT_ERR};
}

// An empty WRITE or READ touches no memory, so its key is not looked at.
Responder::Check Responder::execute_write(const Packet& request) {
  if (request.info().has(kFirst)) target_ = request.remote;
  if (target_.length == 0) return std::nullopt;
  const rdma::Access whole =
      qp_.domain().access(target_.rkey, target_.address, target_.length, IBV_ACCESS_REMOTE_WRITE);
  if (!whole) return Fault{NakCode::kRemoteAccess, denial("WRITE", target_, whole.fault)};
  rdma::place(whole.memory.subspan(received_), request.payload);
  return std::nullopt;
}

Responder::Check Responder::execute_read(const Packet& request) {
  const RemoteRange& range = request.remote;
  if (range.length != 0) {
    const rdma::Access whole =
        qp_.domain().access(range.rkey, range.address, range.length, IBV_ACCESS_REMOTE_READ);
    if (!whole) return Fault{NakCode::kRemoteAccess, denial("READ", range, whole.fault)};
  }
  replies_.add_read(request, (msn_ + 1) & kMsnMask);
  return std::nullopt;
}

Responder::Check Responder::execute_atomic(const Packet& request) {
  const RemoteRange range{request.remote.address, request.remote.rkey, sizeof(uint64_t)};
  const rdma::Access word =
      qp_.domain().access(range.rkey, range.address, range.length, IBV_ACCESS_REMOTE_ATOMIC);
  uint64_t* const aligned = rdma::aligned_word(range.address, word.memory);
  if (word ? aligned == nullptr : range.address % sizeof(uint64_t) != 0) {
    return Fault{NakCode::kInvalidRequest,
                 fmt::format("the atomic at {:#x} is not aligned to 8 bytes", range.address)};
  }
  if (!word) return Fault{NakCode::kRemoteAccess, denial("atomic", range, word.fault)};
  const std::atomic_ref value(*aligned);
  uint64_t original = request.compare;
  if (request.opcode == Opcode::kFetchAdd) {
    original = value.fetch_add(request.swap_or_add);
  } else {
    value.compare_exchange_strong(original, request.swap_or_add);
  }
  replies_.add_atomic(request.psn, original, (msn_ + 1) & kMsnMask);
  return std::nullopt;
}

void Responder::advance(const Packet& request, Time now) {
  const OpcodeInfo& info = request.info();
  const bool read = info.operation == Operation::kRead;
  expected_psn_ = expected_psn_ + (read ? path_.packets(request.remote.length) : 1);
  received_ += uint32_t(request.payload.size());
  message_ = info.operation;

  // A late packet can close a gap before its NAK has left. What overtook it is still missing.
  awaiting_resend_ = owed_ == Owed::kSequenceNak && nak_psn_ - expected_psn_ >= 0;
  if (!awaiting_resend_) {
    if (!info.has(kPayload)) {
      owed_ = Owed::kNothing;  // The response acknowledges everything before it.
    } else if (request.ack_request || owed_ != Owed::kNothing) {
      owed_ = Owed::kAck;
    }
  }
  if (!info.has(kLast)) return hold_.release();

  if (takes_a_receive(info)) qp_.complete_receive(arrival_of(request, received_));
  if (info.has(kPayload)) hold_.on_message(now);
  msn_ = (msn_ + 1) & kMsnMask;
  message_.reset();
  received_ = 0;
}

// Responses.

// Responses leave in the order of their PSNs, so an ACK or NAK waits for earlier READs.
bool Responder::transmit(Outbox& out) {
  if (const auto denied = replies_.transmit(out)) {
    refuse({NakCode::kRemoteAccess, fmt::format("READ: {}", describe(denied->fault))}, denied->psn);
  }
  if (replies_.pending()) return true;
  if (owed_ == Owed::kNothing || (owed_ == Owed::kAck && out.now() < hold_.until())) return false;
  return !send_owed(out);
}

bool Responder::send_owed(Outbox& out) {
  Headers headers;
  headers.opcode = Opcode::kAck;
  headers.msn = msn_;
  headers.psn = expected_psn_;
  std::optional<Counter> counter;
  if (owed_ == Owed::kAck) {
    headers.psn = expected_psn_.previous();
    headers.syndrome = Syndrome::ack();
  } else if (owed_ == Owed::kSequenceNak) {
    headers.syndrome = Syndrome::nak(NakCode::kSequence);
    counter = Counter::kSequenceNaksSent;
  } else if (owed_ == Owed::kRnrNak) {
    headers.syndrome = Syndrome::rnr_nak(qp_.attributes().min_rnr_timer);
    counter = Counter::kRnrNaksSent;
  } else {
    headers.psn = nak_psn_;
    headers.syndrome = Syndrome::nak(error_code_);
    counter = Counter::kErrorNaksSent;
  }
  if (!out.send(path_, headers)) return false;
  if (counter) counters_.add(*counter);
  owed_ = Owed::kNothing;
  return true;
}

}  // namespace softrnic::roce
