#include "ddp/responder.hpp"

#include <fmt/format.h>

#include <utility>

#include "stack/base/rarely.hpp"

namespace softrnic::ddp {
namespace {

using rdma::AccessFault;

bool is_empty_read(const Segment& segment) {
  return segment.opcode == Opcode::kReadRequest &&
         ReadRequest::read(Reader(segment.payload)).length == 0;
}

/// DDP checks the buffer of a Write, and has no code for a missing right. RDMAP checks the rest.
[[gnu::cold, gnu::noinline]] Fault denial(const rdma::QueuePair& qp, rdma::Attempt attempt,
                                          AccessFault fault) {
  using enum Cause;
  const auto [stag, offset, length, right] = attempt;
  const bool ddp = right == IBV_ACCESS_REMOTE_WRITE;
  Cause cause = ddp ? kInvalidStag : kRemoteInvalidStag;
  if (fault == AccessFault::kMissingRight && !ddp) cause = kRemoteRights;
  if (fault == AccessFault::kOtherDomain || fault == AccessFault::kOtherQp) {
    cause = ddp ? kOtherStream : kRemoteOtherStream;
  }
  if (fault == AccessFault::kOutOfBounds || fault == AccessFault::kUnmapped ||
      fault == AccessFault::kPagesGone) {
    cause = ddp ? kBounds : kRemoteBounds;
  }
  if (fault == AccessFault::kOutOfBounds && offset + (length - 1) < offset) {
    cause = ddp ? kWrap : kRemoteWrap;
  }
  return {cause, fmt::format("{} bytes at {:#x} with STag {:#x}: {}", length, offset, stag,
                             qp.explain(attempt, fault))};
}

}  // namespace

// Order.

Check Responder::check_order(const Segment& segment) const {
  const std::optional<Queue> queue = segment.info().queue;
  if (!queue) return std::nullopt;
  if (const uint32_t msn = last_msn_[*queue] + 1; segment.msn != msn) {
    return fault_of(Cause::kInvalidMsn, "its MSN is {}, not {}", segment.msn, msn);
  }
  if (const uint32_t offset = *queue == kSendQueue ? received_ : 0; segment.offset != offset) {
    return fault_of(Cause::kInvalidOffset, "its message offset is {}, not {}", segment.offset,
                    offset);
  }
  const auto size = fixed_size(segment.opcode);
  if (!size || (segment.payload.size() == *size && segment.last && segment.offset == 0)) {
    return std::nullopt;
  }
  return fault_of(segment.payload.size() > *size ? Cause::kTooLong : Cause::kStreamFailure,
                  "it must be one segment of {} bytes", *size);
}

void Responder::advance(const Segment& segment) {
  const std::optional<Queue> queue = segment.info().queue;
  if (queue && segment.last) ++last_msn_[*queue];
}

// Requests.

Check Responder::on_request(const Segment& segment) {
  if (segment.opcode == Opcode::kWrite) return on_write(segment);
  if (segment.info().queue == kRequestQueue) {
    written_ = 0;
    const unsigned ird = qp_.attributes().max_dest_rd_atomic;
    // RFC 5040 section 6.1. With an IRD of 0, the one place in the queue is for an RTR.
    if (replies_.full() || (ird == 0 && !is_empty_read(segment))) {
      return fault_of(Cause::kNoBuffer, "more READs and atomics at once than the IRD of {}", ird);
    }
    return segment.opcode == Opcode::kReadRequest ? on_read(segment) : on_atomic(segment);
  }
  if (lacks_receive(segment)) {
    qp_.count(rdma::PortCounter::kOutOfBuffer);
    return fault_of(Cause::kNoBuffer, "no receive is posted");
  }
  return fixed_size(segment.opcode) ? on_immediate(segment) : on_send(segment);
}

// An empty Write or Read touches no memory, so its STag is not looked at (RFC 5041 section 5.2).
rdma::Access Responder::access(uint32_t stag, uint64_t offset, uint64_t length,
                               unsigned right) const {
  const bool allowed = length == 0 || (qp_.attributes().qp_access_flags & right) != 0;
  if (!allowed) return {{}, AccessFault::kMissingRight};
  return qp_.remote_access(stag, offset, length, right);
}

Check Responder::on_write(const Segment& segment) {
  const size_t size = segment.payload.size();
  const rdma::Access target = access(segment.stag, segment.offset, size, IBV_ACCESS_REMOTE_WRITE);
  if (const AccessFault fault = target.write(0, segment.payload); fault != AccessFault::kNone) {
    return denial(qp_, {segment.stag, segment.offset, size, IBV_ACCESS_REMOTE_WRITE}, fault);
  }
  if (!writing_) qp_.count(rdma::PortCounter::kWriteRequests);
  written_ = (std::exchange(writing_, !segment.last) ? written_ : 0) + uint32_t(size);
  return std::nullopt;
}

Check Responder::on_send(const Segment& segment) {
  if (const auto fault = qp_.place_in_receive(received_, segment.payload, "it")) {
    return rarely([&fault] {
      const bool too_long = fault->status == IBV_WC_LOC_LEN_ERR;
      return Fault{too_long ? Cause::kTooLong : Cause::kDdpLocalFailure, fault->reason,
                   fault->status};
    });
  }
  received_ += uint32_t(segment.payload.size());
  if (!segment.last) return std::nullopt;

  rdma::Arrival arrival{.length = received_, .solicited = segment.info().solicited};
  if (segment.info().invalidates) {
    const AccessFault fault = qp_.remote_invalidate(segment.stag);
    if (fault != AccessFault::kNone) {  // RFC 5040 section 5.3 has one code, whatever the reason.
      return fault_of(Cause::kRemoteCannotInvalidate, "STag {:#x}: {}", segment.stag,
                      qp_.explain({segment.stag}, fault));
    }
    arrival.invalidated = segment.stag;
  }
  qp_.complete_receive(arrival);
  received_ = written_ = 0;
  return std::nullopt;
}

[[gnu::noinline]] Check Responder::on_immediate(const Segment& segment) {
  qp_.complete_receive({.opcode = IBV_WC_RECV_RDMA_WITH_IMM,
                        .length = std::exchange(written_, 0),
                        .immediate = boost::endian::native_to_big(Reader(segment.payload).u32()),
                        .solicited = segment.info().solicited});
  return std::nullopt;
}

[[gnu::noinline]] Check Responder::on_read(const Segment& segment) {
  qp_.count(rdma::PortCounter::kReadRequests);
  const auto read = ReadRequest::read(Reader(segment.payload));
  const rdma::Access source =
      access(read.source_stag, read.source_offset, read.length, IBV_ACCESS_REMOTE_READ);
  if (!source) {
    return denial(qp_, {read.source_stag, read.source_offset, read.length, IBV_ACCESS_REMOTE_READ},
                  source.fault);
  }
  replies_.push(Read{read, segment.msn});
  return std::nullopt;
}

[[gnu::noinline]] Check Responder::on_atomic(const Segment& segment) {
  qp_.count(rdma::PortCounter::kAtomicRequests);
  const auto atomic = AtomicRequest::read(Reader(segment.payload));
  if (atomic.operation != AtomicOperation::kFetchAdd &&
      atomic.operation != AtomicOperation::kCompareSwap) {
    return fault_of(Cause::kUnexpectedOpcode, "atomic operation {} has no meaning",
                    uint8_t(atomic.operation));
  }
  const rdma::Access target =
      access(atomic.stag, atomic.offset, sizeof(uint64_t), IBV_ACCESS_REMOTE_ATOMIC);
  if (target && !target.is_aligned(atomic.offset)) {  // RFC 7306 section 8.2.
    return fault_of(Cause::kStreamFailure, "{:#x} is not aligned to 8 bytes", atomic.offset);
  }
  uint64_t original = 0;
  const AccessFault fault =
      target.update(original, [&atomic](uint64_t value) { return atomic.apply_to(value); });
  if (fault != AccessFault::kNone) {
    return denial(qp_, {atomic.stag, atomic.offset, sizeof(uint64_t), IBV_ACCESS_REMOTE_ATOMIC},
                  fault);
  }
  replies_.push(AtomicResponse{atomic.id, original});
  return std::nullopt;
}

// Responses.

[[gnu::flatten, gnu::noinline]] bool Responder::send_next() {
  if (replies_.empty()) return false;
  if (Read* const read = std::get_if<Read>(&replies_.front())) return send_read_response(*read);
  if (!out_.send(Opcode::kAtomicResponse, std::get<AtomicResponse>(replies_.front()))) return false;
  replies_.pop();
  return true;
}

// The request is kept up to date, as a Terminate must report it (RFC 5040 section 4.8).
bool Responder::send_read_response(Read& read) {
  const Header header{
      .opcode = Opcode::kReadResponse, .stag = read.sink_stag, .offset = read.sink_offset};
  const auto copy = [this, &read](uint32_t offset, MutableBytes payload, RunningCrc* crc) {
    const uint64_t start = read.source_offset + offset;
    const AccessFault fault =
        access(read.source_stag, start, payload.size(), IBV_ACCESS_REMOTE_READ)
            .read(0, payload, crc);
    if (fault != AccessFault::kNone) {
      fault_ = denial(qp_, {read.source_stag, start, read.length - offset, IBV_ACCESS_REMOTE_READ},
                      fault);
    }
    return fault == AccessFault::kNone;
  };
  const auto piece = out_.send(header, read.length, copy);
  if (!piece) return false;
  read.sink_offset += *piece;
  read.source_offset += *piece;
  read.length -= *piece;
  begun_ = read.length != 0;
  if (!begun_) replies_.pop();
  return !fault_;
}

std::vector<uint8_t> Responder::denied_request() const {
  const Read& read = std::get<Read>(replies_.front());
  std::vector<uint8_t> ulpdu(kUntaggedHeaderSize + ReadRequest::kSize);
  Writer out(ulpdu);
  write_header(out, {.opcode = Opcode::kReadRequest, .msn = read.msn});
  read.write(out);
  return ulpdu;
}

}  // namespace softrnic::ddp
