#include "rocev2/rc/responder.hpp"

#include <fmt/format.h>

#include <atomic>
#include <bit>
#include <utility>

#include "rocev2/wire/timing.hpp"

namespace softrnic::roce {
namespace {

constexpr uint32_t kMsnMask = 0xffffff;

}  // namespace

Responder::Responder(rdma::QueuePair& qp, const Path& path, Counters& counters, ReorderPool* pool)
    : qp_(qp),
      path_(path),
      counters_(counters),
      placement_(qp, path),
      replies_(qp, path),
      out_of_order_(pool),
      expected_psn_(qp.attributes().rq_psn) {}

void Responder::publish() {
  rdma::QpRecord::Responder& record = qp_.record().responder;
  record.source = path_.flow.source;
  record.interface = path_.flow.interface;
  record.traffic_class = path_.flow.traffic_class;
  record.is_xrc = path_.service == Service::kXrc ? 1 : 0;
  record.timeout = qp_.attributes().timeout;
  record.retry_count = qp_.attributes().retry_cnt;
  record.expected_psn = expected_psn_.value();
  record.is_running = 1;
}

Responder::Sequence Responder::sequence() const {
  return {expected_psn_.value(), msn_, awaiting_resend_, latest_is_answered_};
}

void Responder::continue_from(const Sequence& sequence) {
  if (expected_psn_ != Psn(sequence.expected_psn)) {
    expected_psn_ = Psn(sequence.expected_psn);
    ack_psn_ = expected_psn_.previous();
    not_ready_ = false;
  }
  msn_ = sequence.msn & kMsnMask;
  awaiting_resend_ = sequence.awaits_resend != 0;
  latest_is_answered_ = sequence.latest_is_answered != 0;
  rdma::QpRecord::Responder& record = qp_.record().responder;
  record.expected_psn = expected_psn_.value();
  record.msn = msn_;
  record.ends_with_ack = latest_is_answered_ ? 0 : 1;
}

void Responder::on_request(const Packet& request, Time now) {
  const int32_t ahead = request.psn - expected_psn_;
  if (ahead < 0) return repeat_reply(request);
  if (ahead > 0) return report_gap(request);
  carry_out(request, now);
  if (!out_of_order_.empty()) catch_up(now);
}

size_t Responder::on_run(const Run& run, Time now) {
  if (!out_of_order_.empty()) return 0;
  switch (run.opcode()) {
    case Opcode::kSendOnly:
      return carry_out_all<Opcode::kSendOnly>(run, now);
    case Opcode::kWriteOnly:
      return carry_out_writes(run, now);
    case Opcode::kSendMiddle:
      return carry_out_all<Opcode::kSendMiddle>(run, now);
    case Opcode::kWriteMiddle:
      return carry_out_all<Opcode::kWriteMiddle>(run, now);
    default:
      return 0;
  }
}

template <Opcode kOpcode>
size_t Responder::carry_out_all(const Run& run, Time now) {
  return run.take_while<kOpcode>(
      [this](const Packet& request) {
        return request.psn == expected_psn_ && qp_.state() != IBV_QPS_ERR;
      },
      [this, now](const Packet& request) { carry_out(request, now); });
}

// Once a WRITE of the run has passed the checks, only the RETH can be wrong with another. So those
// to the same key are just placed, and the sequence moves past them together.
size_t Responder::carry_out_writes(const Run& run, Time now) {
  rdma::KeyRange range;
  bool opens_range = run.has_followers();
  uint32_t placed = 0;
  bool any_asks = false;
  const auto advance_past_placed = [&] {
    if (placed != 0)
      advance_past_writes(std::exchange(placed, 0), std::exchange(any_asks, false), now);
  };
  const size_t taken = run.take_while<Opcode::kWriteOnly>(
      [&](const Packet& write) {
        return write.psn == expected_psn_ + placed && qp_.state() != IBV_QPS_ERR;
      },
      [&](const Packet& write) {
        const auto& [address, key, length] = write.remote;
        if (length == write.payload.size() && range.write(key, address, write.payload)) {
          ++placed;
          any_asks |= write.ack_request;
          return;
        }
        advance_past_placed();
        carry_out(write, now);
        if (std::exchange(opens_range, false)) range = qp_.remote_write_range(key);
      });
  advance_past_placed();
  return taken;
}

void Responder::advance_past_writes(uint32_t count, bool any_asks, Time now) {
  qp_.count(rdma::PortCounter::kWriteRequests, count);
  expected_psn_ = expected_psn_ + (count - 1);
  msn_ += count - 1;
  advance({{.opcode = Opcode::kWriteOnly, .ack_request = any_asks}}, now);
}

void Responder::carry_out(const Packet& request, Time now) {
  if (auto fault = check_operation(request)) return refuse(*fault, request.psn);
  if (auto fault = placement_.check(request)) return refuse(*fault, request.psn);
  if (takes_a_receive(request.info()) && !qp_.claim_receive()) return report_not_ready(now);
  if (auto fault = execute(request)) {
    // A WRITE's immediate data has claimed a receive, which takes the blame.
    if (request.info().has(kImmediate) && !fault->receive_status)
      fault->receive_status = IBV_WC_LOC_ACCESS_ERR;
    return refuse(*fault, request.psn);
  }
  advance(request, now);
}

// Carries out what was waiting behind a gap, and tells the requester at once how far that went.
[[gnu::noinline]] void Responder::catch_up(Time now) {
  const auto stopped = [this] { return not_ready_ || qp_.state() == IBV_QPS_ERR; };
  const Psn before = expected_psn_;
  for (; !out_of_order_.empty() && !stopped() && out_of_order_.front().psn - expected_psn_ <= 0;
       out_of_order_.pop()) {
    if (out_of_order_.front().psn == expected_psn_) carry_out(out_of_order_.front(), now);
  }
  // A second NAK within a gap makes the requester go back. More would make it do so again.
  const bool is_same_gap = expected_psn_ == before && !out_of_order_.empty() && !stopped();
  const bool has_gone_back = std::exchange(has_repeated_nak_, is_same_gap) && is_same_gap;
  if (stopped()) return out_of_order_.clear();
  awaiting_resend_ = awaiting_resend_ || (!out_of_order_.empty() && !has_gone_back);
  owed_ = awaiting_resend_ ? Owed::kSequenceNak : Owed::kAck;
  hold_.release();
}

// Requests that are not carried out.

[[gnu::noinline]] void Responder::repeat_reply(const Packet& request) {
  counters_.add(Counter::kDuplicateRequests);
  qp_.count(rdma::PortCounter::kDuplicateRequests);
  if (request.info().is_answered()) {
    if (!replies_.repeat(request)) counters_.drop(Drop::kOutOfSequence);
    return;
  }
  // rxe takes an ACK with the PSN of a READ or atomic for its response, and completes it empty.
  if (latest_is_answered_) ack_psn_ = request.psn;
  if (owed_ == Owed::kNothing) owed_ = Owed::kAck;
  hold_.release();
}

[[gnu::noinline]] void Responder::report_gap(const Packet& request) {
  qp_.count(rdma::PortCounter::kOutOfSequence);
  if (!not_ready_ && out_of_order_.keep(request, expected_psn_)) {
    counters_.add(Counter::kReorderedPackets);
  } else {
    counters_.drop(Drop::kOutOfSequence);
  }
  nak_psn_ = request.psn;
  if (!std::exchange(awaiting_resend_, true)) owed_ = Owed::kSequenceNak;
}

[[gnu::noinline]] void Responder::report_not_ready(Time now) {
  if (!not_ready_) not_ready_since_ = now;
  if (now - not_ready_since_ >= kLongRnrWait && !std::exchange(has_reported_wait_, true)) {
    log(LogLevel::kWarn, "QP {:#x}: QP {:#x} at {} has waited a second for a receive; post one{}",
        qp_.number(), path_.remote_qp, path_.flow.destination.to_string(),
        qp_.setup().capacity.max_recv_sge == 0 ? " to the SRQ" : "");
  }
  qp_.count(rdma::PortCounter::kOutOfBuffer);
  awaiting_resend_ = not_ready_ = true;
  owed_ = Owed::kRnrNak;
}

[[gnu::cold, gnu::noinline]] void Responder::refuse(const RequestFault& fault, Psn psn) {
  owed_ = Owed::kErrorNak;
  nak_psn_ = psn;
  error_code_ = fault.code;
  if (qp_.state() == IBV_QPS_ERR) return;
  qp_.fail(fmt::format("the peer's request at PSN {:#x}: {}", psn.value(), fault.reason));
  if (fault.receive_status) return qp_.complete_receive({}, *fault.receive_status);
  qp_.raise(fault.code == NakCode::kRemoteAccess ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

// Checks.

Responder::Check Responder::check_operation(const Packet& request) {
  const OpcodeInfo& info = request.info();
  if (info.operation == Operation::kReserved) {
    return invalid_request("opcode {:#x} is not supported", uint8_t(request.opcode));
  }
  if (info.has(kXrcEth) && !qp_.select_srq(request.srq)) {
    return invalid_request(
        "SRQ {:#x} is not in the QP's XRC domain, or not the one that the "
        "message began in",
        request.srq);
  }
  if (info.is_answered() && !replies_.has_room()) {
    return invalid_request("more READs and atomics at once than max_dest_rd_atomic, which is {}",
                           qp_.attributes().max_dest_rd_atomic);
  }
  return std::nullopt;
}

// Execution.

Responder::Check Responder::execute(const Packet& request) {
  const OpcodeInfo& info = request.info();
  if (!info.is_answered()) return placement_.place(request);
  if (info.operation == Operation::kFlush) return execute_flush(request);
  return info.operation == Operation::kRead ? execute_read(request) : execute_atomic(request);
}

[[gnu::noinline]] Responder::Check Responder::execute_read(Packet request) {
  qp_.count(rdma::PortCounter::kReadRequests);
  const RemoteRange& range = request.remote;
  const rdma::Access whole = qp_.remote_access(range.rkey, range.address, range.length,
                                               IBV_ACCESS_REMOTE_READ, request.srq);
  if (!whole) return denial(qp_, "READ", range, IBV_ACCESS_REMOTE_READ, whole.fault);
  replies_.add(request, (msn_ + 1) & kMsnMask);
  return std::nullopt;
}

[[gnu::noinline]] Responder::Check Responder::execute_atomic(Packet request) {
  qp_.count(rdma::PortCounter::kAtomicRequests);
  const Opcode opcode = as_rc(request.opcode);
  const bool write = opcode == Opcode::kAtomicWrite;
  const RemoteRange range{request.remote.address, request.remote.rkey, sizeof(uint64_t)};
  if (write && (request.remote != range || request.payload.size() != range.length)) {
    return invalid_request("an atomic WRITE must have 8 bytes");
  }
  const unsigned right = write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
  const rdma::Access word =
      qp_.remote_access(range.rkey, range.address, range.length, right, request.srq);
  if (!word.is_aligned(range.address)) {
    return invalid_request("the atomic at {:#x} is not aligned to 8 bytes", range.address);
  }
  uint64_t original = 0;
  const rdma::AccessFault fault = word.update(original, [&request, opcode](uint64_t value) {
    if (opcode == Opcode::kAtomicWrite) {
      return std::bit_cast<uint64_t>(Reader(request.payload).array<sizeof(uint64_t)>());
    }
    if (opcode == Opcode::kFetchAdd) return value + request.swap_or_add;
    return value == request.compare ? request.swap_or_add : value;
  });
  if (fault != rdma::AccessFault::kNone) return denial(qp_, "atomic", range, right, fault);
  replies_.add(request, (msn_ + 1) & kMsnMask, original);
  return std::nullopt;
}

// Every earlier WRITE has been stored by now, so a fence makes it visible to all.
[[gnu::noinline]] Responder::Check Responder::execute_flush(Packet request) {
  const rdma::Flush flush{request.immediate};
  const RemoteRange& range = request.remote;
  if (!flush.is_valid()) return invalid_request("a FLUSH has the FETH {:#x}", flush.word);
  const rdma::AccessFault fault = qp_.check_flush(range.rkey, range.address, range.length, flush);
  if (fault != rdma::AccessFault::kNone) return denial(qp_, "FLUSH", range, flush.rights(), fault);
  if ((qp_.attributes().qp_access_flags & flush.rights()) != flush.rights()) {
    return invalid_request("qp_access_flags does not allow a FLUSH");
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  replies_.add(request, (msn_ + 1) & kMsnMask);
  return std::nullopt;
}

void Responder::advance(const Packet& request, Time now) {
  const OpcodeInfo& info = request.info();
  const bool read = info.operation == Operation::kRead;
  expected_psn_ = expected_psn_ + (read ? path_.packets(request.remote.length) : 1);
  ack_psn_ = expected_psn_.previous();
  latest_is_answered_ = info.is_answered();
  not_ready_ = false;

  // A late packet can close a gap before its NAK has left. What overtook it is still missing.
  awaiting_resend_ = owed_ == Owed::kSequenceNak && nak_psn_ - expected_psn_ >= 0;
  if (!awaiting_resend_) {
    if (info.is_answered()) {
      owed_ = Owed::kNothing;  // The response acknowledges everything before it.
    } else if (request.ack_request || owed_ != Owed::kNothing) {
      owed_ = Owed::kAck;
    }
  }
  if (info.has(kLast)) msn_ = (msn_ + 1) & kMsnMask;
  rdma::QpRecord::Responder& record = qp_.record().responder;
  record.expected_psn = expected_psn_.value();
  record.msn = msn_;
  record.ends_with_ack = info.is_answered() ? 0 : 1;
  placement_.advance(request);
  if (!info.has(kLast)) return hold_.release();
  if (!info.is_answered()) hold_.on_message(now);
}

// Responses.

// Responses leave in the order of their PSNs, so an ACK or NAK waits for earlier READs.
bool Responder::transmit(Outbox& out, uint32_t burst) {
  if (!has_work(out.now())) return false;
  if (const auto denied = replies_.pending() ? replies_.transmit(out, burst) : std::nullopt) {
    deny_read(*denied, out);
  }
  if (replies_.pending()) return true;
  return has_work(out.now()) && !send_owed(out);
}

// A program may take a key back as soon as its READ has completed, and a late copy of the request
// must not end the connection then. A requester that has had the response ignores the NAK.
[[gnu::cold, gnu::noinline]] void Responder::deny_read(const Replies::Denied& denied, Outbox& out) {
  if (!denied.may_be_stale) {
    return refuse(denial(qp_, "READ", denied.range, IBV_ACCESS_REMOTE_READ, denied.fault),
                  denied.psn);
  }
  Headers headers = acknowledge(denied.psn, Syndrome::nak(NakCode::kRemoteAccess));
  if (out.send(path_, headers)) counters_.add(Counter::kErrorNaksSent);
}

Headers Responder::acknowledge(Psn psn, Syndrome syndrome) const {
  return {
      .opcode = under(path_.service, Opcode::kAck), .syndrome = syndrome, .psn = psn, .msn = msn_};
}

[[gnu::flatten, gnu::noinline]] bool Responder::send_owed(Outbox& out) {
  // The compiler knows the layout of RC's plain ACK.
  Headers ack{.opcode = Opcode::kAck, .syndrome = Syndrome::ack(), .psn = ack_psn_, .msn = msn_};
  const bool is_plain = owed_ == Owed::kAck && path_.service == Service::kRc;
  if (!(is_plain ? out.send(path_, ack) : send_other_owed(out))) return false;
  owed_ = Owed::kNothing;
  return true;
}

[[gnu::noinline]] bool Responder::send_other_owed(Outbox& out) {
  Headers headers = acknowledge(ack_psn_, Syndrome::ack());
  std::optional<Counter> counter;
  if (owed_ == Owed::kSequenceNak) {
    headers = acknowledge(expected_psn_, Syndrome::nak(NakCode::kSequence));
    counter = Counter::kSequenceNaksSent;
  } else if (owed_ == Owed::kRnrNak) {
    headers = acknowledge(expected_psn_, Syndrome::rnr_nak(qp_.attributes().min_rnr_timer));
    counter = Counter::kRnrNaksSent;
  } else if (owed_ == Owed::kErrorNak) {
    headers = acknowledge(nak_psn_, Syndrome::nak(error_code_));
    counter = Counter::kErrorNaksSent;
  }
  if (!out.send(path_, headers)) return false;
  if (counter) counters_.add(*counter);
  return true;
}

}  // namespace softrnic::roce
