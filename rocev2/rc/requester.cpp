#include "rocev2/rc/requester.hpp"

#include <fmt/format.h>

#include "rocev2/qp/data_headers.hpp"
#include "rocev2/rc/ack_cadence.hpp"
#include "rocev2/wire/timing.hpp"
#include "stack/rdma/range_reader.hpp"

namespace softrnic::roce {
namespace {

constexpr uint8_t kRetryForEver = 7;
/// The NAK names only the least delay. Retries cost a core, so they grow rarer as a wait goes on.
constexpr int kRnrWaitPerBackOff = 8;
constexpr Duration kLongestRnrBackOff = 20ms;

[[gnu::cold, gnu::noinline]] std::string describe_denial(const rdma::SendWqe& wqe) {
  if (wqe.opcode == IBV_WR_SEND_WITH_INV) {
    return fmt::format("the peer refuses to invalidate rkey {:#x}", wqe.invalidate_rkey);
  }
  const bool flushes = wqe.opcode == rdma::kFlushOpcode;
  if (!flushes && !wqe.is_write() && !wqe.is_answered()) return "the peer denies access to a SEND";
  return fmt::format("the peer denies access to {} bytes at {:#x} with rkey {:#x}",
                     flushes ? wqe.remote.compare_or_add : wqe.length, wqe.remote.address,
                     wqe.remote.rkey);
}

/// Whether the request has nothing that needs a closer look.
bool is_plain(const rdma::SendWqe& wqe) {
  return wqe.sge_count <= 1 && (wqe.flags & (IBV_SEND_FENCE | IBV_SEND_SOLICITED)) == 0;
}

/// Requests that have the same shape can leave in one run.
struct Shape {
  explicit Shape(const rdma::SendWqe& wqe)
      : kind(both(wqe.opcode, wqe.flags)), extent(both(wqe.length, wqe.sge_count)) {}
  bool fits(const rdma::SendWqe& wqe) const {
    const Shape other(wqe);
    return ((other.kind ^ kind) & ~both(0, IBV_SEND_SIGNALED)) == 0 && other.extent == extent;
  }

  /// Two fields that lie side by side are loaded in one step.
  static uint64_t both(uint32_t first, uint32_t second) { return first | uint64_t{second} << 32; }

  uint64_t kind;
  uint64_t extent;
};

std::span<rdma::SendWqe> alike_front(std::span<rdma::SendWqe> wqes) {
  const auto fits = [shape = Shape(wqes.front())](const auto& wqe) { return shape.fits(wqe); };
  return {wqes.begin(), std::find_if_not(wqes.begin() + 1, wqes.end(), fits)};
}

}  // namespace

Requester::Requester(rdma::QueuePair& qp, const Path& path, const Context& context,
                     std::shared_ptr<Peer> peer, std::function<void()> wake)
    : qp_(qp),
      sends_(qp.sends()),
      path_(path),
      context_(context),
      counters_(context.counters),
      peer_(std::move(peer)),
      window_(peer_->buffer, context.link.capacity(packet_size(Opcode::kWriteFirst, path.mtu)),
              std::move(wake)),
      widening_(context.link.widening),
      recovers_fast_(context.recovers_fast),
      first_psn_(qp.attributes().sq_psn),
      cursor_(sends_.head()),
      started_(sends_.head()) {}

// Only a QP that has drained can change its depth.
void Requester::on_modified() {
  const size_t depth = std::max<size_t>(qp_.attributes().max_rd_atomic, 1);
  if (depth > fetches_.capacity() && fetches_.empty()) fetches_ = Ring<uint64_t>(depth);
}

// Responses.

std::optional<uint64_t> Requester::number_of(Psn psn) const {
  const int32_t ahead = psn - (first_psn_ + acknowledged_);
  if (ahead < 0 || acknowledged_ + uint32_t(ahead) >= sent_) return std::nullopt;
  return acknowledged_ + uint32_t(ahead);
}

void Requester::on_response(const Packet& response, Time now) {
  const std::optional<uint64_t> number = number_of(response.psn);
  if (!number) {
    if (acknowledged_ == 0) note_peers_start(response);
    return counters_.drop(Drop::kUnexpectedResponse);
  }
  if (as_rc(response.opcode) == Opcode::kAck) return on_ack(response, *number, now);
  if (response.syndrome.kind() != Syndrome::Kind::kAck) {
    return counters_.drop(Drop::kUnexpectedResponse);
  }
  if (acknowledge_before(*number, now)) return on_fetched(response, now);
  counters_.drop(Drop::kOutOfSequence);
}

size_t Requester::on_run(const Run& run, Time now) {
  if (run.opcode() == Opcode::kAck) return take_acks(run, now);
  return run.opcode() == Opcode::kReadResponseMiddle ? take_read_responses(run, now) : 0;
}

[[gnu::flatten, gnu::noinline]] size_t Requester::take_acks(const Run& run, Time now) {
  std::optional<uint64_t> number;
  return run.take_while<Opcode::kAck>(
      [&](const Packet& ack) {
        number = number_of(ack.psn);
        return number && ack.syndrome.kind() == Syndrome::Kind::kAck && qp_.state() != IBV_QPS_ERR;
      },
      [&](const Packet& /*ack*/) { on_plain_ack(*number, now); });
}

[[gnu::flatten, gnu::noinline]] size_t Requester::take_read_responses(const Run& run, Time now) {
  return run.take_while<Opcode::kReadResponseMiddle>(
      [this](const Packet& response) {
        return number_of(response.psn) == acknowledged_ && qp_.state() != IBV_QPS_ERR;
      },
      [this, now](const Packet& response) { on_fetched(response, now); });
}

void Requester::on_plain_ack(uint64_t number, Time now) {
  learn_from_ack(number + 1);
  if (acknowledge_before(number + 1, now) && acknowledged_ == resent_alone_end_)
    on_only_resend_acknowledged();
}

void Requester::on_ack(const Packet& response, uint64_t number, Time now) {
  const Syndrome syndrome = response.syndrome;
  if (syndrome.kind() == Syndrome::Kind::kAck) {
    on_plain_ack(number, now);
  } else if (syndrome.kind() == Syndrome::Kind::kRnrNak) {
    counters_.add(Counter::kRnrNaksReceived);
    qp_.count(rdma::PortCounter::kRnrNaksReceived);
    if (acknowledge_before(number, now)) on_rnr_nak(response, now);
  } else if (syndrome == Syndrome::nak(NakCode::kSequence)) {
    counters_.add(Counter::kSequenceNaksReceived);
    qp_.count(rdma::PortCounter::kSequenceNaksReceived);
    learn_from_ack(number);
    if (acknowledge_before(number, now)) on_gap(now);
  } else if (syndrome.kind() == Syndrome::Kind::kNak &&
             syndrome.value() <= uint8_t(NakCode::kRemoteOperation)) {
    counters_.add(Counter::kErrorNaksReceived);
    if (acknowledge_before(number, now)) on_error_nak(NakCode(syndrome.value()));
  } else {
    counters_.drop(Drop::kUnexpectedResponse);
  }
}

// The NAK for a stopped process has the solicited bit. An RNIC would have carried the request out,
// so that NAK costs no retry.
void Requester::on_rnr_nak(const Packet& nak, Time now) {
  if (rnr_end_ != kNever) return;
  const uint8_t limit = qp_.attributes().rnr_retry;
  if (limit != kRetryForEver && !nak.solicited && rnr_retries_++ >= limit) {
    return qp_.fail_send(IBV_WC_RNR_RETRY_EXC_ERR,
                         fmt::format("the peer has no receive posted, and rnr_retry is {}", limit));
  }
  retries_ = 0;
  stop_timers();
  rnr_since_ = std::min(rnr_since_, now);
  if (now - rnr_since_ >= kLongRnrWait && !std::exchange(has_reported_wait_, true)) {
    log(LogLevel::kWarn, "QP {:#x}: send wr_id {:#x} has waited a second for QP {:#x} at {}, {}",
        qp_.number(), sends_.front().id, path_.remote_qp, path_.flow.destination.to_string(),
        nak.solicited ? "whose process is stopped" : "which has no receive posted");
  }
  const Duration back_off = std::min((now - rnr_since_) / kRnrWaitPerBackOff, kLongestRnrBackOff);
  rnr_end_ =
      now + std::max(rnr_delay(nak.syndrome.value()), limit == kRetryForEver ? back_off : 0s);
  // This also silences the sequence NAK that rxe sends behind an RNR NAK.
  rewind(true);
}

void Requester::on_error_nak(NakCode code) {
  if (code == NakCode::kInvalidRequest) {
    qp_.fail_send(IBV_WC_REM_INV_REQ_ERR,
                  "the peer calls the request invalid; check its receive size, qp_access_flags, "
                  "max_dest_rd_atomic and path_mtu, and an atomic's alignment");
  } else if (code == NakCode::kRemoteAccess) {
    qp_.fail_send(IBV_WC_REM_ACCESS_ERR, describe_denial(sends_.front()));
  } else {
    qp_.fail_send(IBV_WC_REM_OP_ERR,
                  "the peer could not carry out the request; check its receive's lkey");
  }
}

// rxe starts a resumed READ with MIDDLE, so only the PSN and the length place a packet.
void Requester::on_fetched(const Packet& response, Time now) {
  const rdma::SendWqe& wqe = sends_.front();
  const bool atomic = as_rc(response.opcode) == Opcode::kAtomicAck;
  if (!wqe.is_answered() || atomic != wqe.is_atomic()) {
    return qp_.fail_send(IBV_WC_BAD_RESP_ERR, "the response is of another kind than the request");
  }
  const uint64_t offset = (acknowledged_ - wqe.position) * path_.mtu;
  const Bytes data = atomic ? bytes_of(response.original) : response.payload;
  // An atomic WRITE or a FLUSH is answered like an empty READ.
  const uint32_t due = wqe.fetches() ? path_.piece(wqe.length, offset) : 0;
  if (data.size() != due) {
    return qp_.fail_send(
        IBV_WC_BAD_RESP_ERR,
        fmt::format("a READ response has {} bytes, not {}; do the path MTUs differ?", data.size(),
                    due));
  }
  const rdma::AccessFault fault = qp_.place_response(offset, data);
  if (fault != rdma::AccessFault::kNone) return qp_.fail_send(fault);
  if (acknowledged_ + 1 == end_of(wqe)) qp_.complete_send();
  advance_to(acknowledged_ + 1, now);
}

// Any response acknowledges the SENDs and WRITEs before it. If it passes a READ or atomic, the
// response to that was lost, and this returns false.
bool Requester::acknowledge_before(uint64_t number, Time now) {
  uint64_t reached = acknowledged_;
  while (reached < number && !sends_.front().is_answered()) {
    const rdma::SendWqe& oldest = sends_.front();
    if (oldest.unsignalled_run != 0 && oldest.position + oldest.unsignalled_run <= number) {
      reached = oldest.position + oldest.unsignalled_run;
      qp_.complete_unsignalled_run();
      continue;
    }
    const uint64_t end = end_of(oldest);
    reached = std::min(number, end);
    if (reached == end) qp_.complete_send();
  }
  if (reached != acknowledged_) advance_to(reached, now);
  if (reached == number) return true;
  on_gap(now);
  return false;
}

void Requester::advance_to(uint64_t number, Time now) {
  window_.on_acknowledged(number - acknowledged_, now);
  acknowledged_ = number;
  if (!fetches_.empty() && fetches_.front() <= number) fetches_.pop();
  next_ = std::max(next_, number);
  cursor_ = std::max(cursor_, sends_.head());
  retries_ = 0;
  rnr_retries_ = 0;
  recovering_ = resend_oldest_ = resend_newest_ = false;
  rnr_end_ = rnr_since_ = kNever;
  early_.on_acknowledged_before(number, now);
  number == sent_ ? stop_timers() : start_timers(now);
}

// Requests.

bool Requester::transmit(Outbox& out, uint32_t burst, uint64_t most_in_flight) {
  if (out.now() >= next_deadline()) run_timers(out.now());
  if ((resend_oldest_ || resend_newest_) && burst != 0) {
    resend_ends(out);
    if (out.blocked()) return true;
  }
  const uint64_t in_flight = next_ - acknowledged_;
  if (!has_work() || burst == 0 ||
      in_flight >= std::min<uint64_t>(most_in_flight, window_.size())) {
    window_.close_turn(0, out.now());
    return since_ack_request_ != 0 && burst != 0 && !ask_for_ack(out);
  }
  const auto turn = uint32_t(std::min<uint64_t>(std::min(window_.open_turn(in_flight), burst),
                                                most_in_flight - in_flight));
  if (turn == 0) {
    // An attempt that the link pushed back has started the timer, but the peer owes no answer.
    if (acknowledged_ == sent_) stop_timers();
    return false;
  }

  uint32_t used = 0;
  do {
    rdma::SendWqe& wqe = sends_[cursor_];
    if (wqe.is_local()) {
      if (!qp_.execute_local(cursor_)) break;
      cursor_ = started_ = sends_.head();
      continue;
    }
    // The timer runs from the attempt, so that a link that never takes the packet ends in an error.
    if (timeout_ == kNever) start_timers(out.now());
    const uint32_t packets = send_from(wqe, turn - used, out);
    if (packets == 0) break;
    if (widening_ != 1) note_length(wqe, packets, out.now());
    used += packets;
  } while (used < turn && has_work());
  window_.close_turn(used, out.now());
  qp_.record().next_send_psn = (first_psn_ + sent_).value();
  if (used < turn && since_ack_request_ != 0 && !out.blocked()) return !ask_for_ack(out);
  return (used >= turn || out.blocked()) && has_work();
}

// Short packets all go to one of the peer's sockets, so they get the smaller window.
void Requester::note_length(const rdma::SendWqe& wqe, uint32_t packets, Time now) {
  if (wqe.length >= net::Widening::kLongDatagram)
    return peer_->on_long_packets(packets, widening_, now);
  peer_->buffer.scale = 1;
}

bool Requester::has_work() const {
  if (qp_.state() == IBV_QPS_ERR || rnr_end_ != kNever) return false;
  return cursor_ != (qp_.state() == IBV_QPS_SQD ? started_ : sends_.tail());
}

bool Requester::start(rdma::SendWqe& wqe) {
  if ((wqe.flags & IBV_SEND_FENCE) != 0 && !fetches_.empty()) return false;
  // Gathering checks the whole of a lone SGE before any of it leaves. As on hardware, the list of a
  // READ or an atomic is not looked at until the response comes.
  const bool checks_list = wqe.sge_count > 1 && !wqe.fetches();
  if (checks_list && !qp_.check_send_access(cursor_, qp_.check_sg_list(wqe))) return false;
  assign(wqe, path_.packets(wqe.length));
  return true;
}

void Requester::assign(rdma::SendWqe& wqe, uint32_t packets) {
  wqe.position = assigned_;
  assigned_ += packets;
  ++started_;
}

bool Requester::asks_for_ack(const rdma::SendWqe& wqe, bool ends_message) const {
  return (ends_message && !shares_next_ack(wqe, cursor_)) ||
         since_ack_request_ + 1 >= most_unasked();
}

// Nobody waits for an unsignalled message, so the ACK of the one right behind it will do.
bool Requester::shares_next_ack(const rdma::SendWqe& wqe, uint64_t position) const {
  if (is_signalled(wqe) || position + 1 >= sends_.tail() || qp_.state() != IBV_QPS_RTS) {
    return false;
  }
  const rdma::SendWqe& next = sends_[position + 1];
  return !next.is_answered() && !next.is_local() && (next.flags & IBV_SEND_FENCE) == 0;
}

// Sends up to `most` packets, from the cursor's WQE on. New packets come, as a rule, in runs of one
// opcode and size: the middle of a long message, or short ones.
uint32_t Requester::send_from(rdma::SendWqe& wqe, uint32_t most, Outbox& out) {
  using enum Opcode;
  if (next_ != sent_ || path_.service != Service::kRc) return send_any(wqe, most == 1, out);
  if (cursor_ == started_) {
    if (wqe.length <= path_.mtu && is_plain(wqe)) {
      if (wqe.opcode == IBV_WR_SEND) return send_whole<kSendOnly>(wqe, most, out);
      if (wqe.opcode == IBV_WR_RDMA_WRITE) return send_whole<kWriteOnly>(wqe, most, out);
    }
  } else if (!wqe.is_answered() && next_ != wqe.position && next_ + 1 != end_of(wqe)) {
    return wqe.is_write() ? send_alike<kWriteMiddle>(wqe, most, out)
                          : send_alike<kSendMiddle>(wqe, most, out);
  }
  return send_any(wqe, most == 1, out);
}

template <Opcode kOpcode>
uint32_t Requester::send_whole(rdma::SendWqe& wqe, uint32_t most, Outbox& out) {
  if (cursor_ + 1 != sends_.tail() && Shape(wqe).fits(sends_[cursor_ + 1]))
    return send_alike<kOpcode>(wqe, most, out);
  assign(wqe, 1);
  Headers headers{.opcode = kOpcode, .psn = first_psn_ + next_};
  headers.ack_request = most == 1 || asks_for_ack(wqe, true);
  headers.remote = {wqe.remote.address, wqe.remote.rkey, wqe.length};
  if (!send_packet(out, headers, wqe, 0, wqe.length)) return 0;
  since_ack_request_ = headers.ack_request ? 0 : since_ack_request_ + 1;
  if (headers.ack_request) early_.on_sent(next_, out.now());
  sent_ = ++next_;
  ++cursor_;
  return 1;
}

// A store to a packet might change any member, for all that the compiler knows. So the loop works
// on copies, and the members are brought up to date after it.
template <Opcode kOpcode>
uint32_t Requester::send_alike(rdma::SendWqe& model, uint32_t most, Outbox& out) {
  constexpr bool kAreWhole = info_of(kOpcode).has(kOnly);
  const uint32_t size = kAreWhole ? model.length : path_.mtu;
  const auto wqes = kAreWhole ? alike_front(sends_.run_from(cursor_, most)) : std::span(&model, 1);
  const auto limit =
      uint32_t(kAreWhole ? wqes.size() : std::min<uint64_t>(most, assigned_ - 1 - next_));
  const bool last_asks =
      limit == most || (kAreWhole && !shares_next_ack(wqes.back(), cursor_ + limit - 1));
  const uint64_t start = kAreWhole ? 0 : (next_ - model.position) * size;
  const Psn first_psn = first_psn_ + next_;
  const uint64_t first_position = assigned_;
  const uint32_t remote_qp = path_.remote_qp;
  AckCadence cadence(since_ack_request_, kAreWhole && qp_.setup().signal_all ? 1 : most_unasked(),
                     last_asks ? limit - 1 : SIZE_MAX);
  auto fault = rdma::AccessFault::kNone;

  const auto describe = [&](size_t index) {
    rdma::SendWqe& wqe = wqes[kAreWhole ? index : 0];
    // A position means nothing until its WQE counts as started.
    if (kAreWhole) wqe.position = first_position + index;
    Headers headers{.opcode = kOpcode, .destination_qp = remote_qp, .psn = first_psn + index};
    headers.ack_request = cadence.asks(index, kAreWhole && (wqe.flags & IBV_SEND_SIGNALED) != 0);
    headers.remote = {wqe.remote.address, wqe.remote.rkey, size};
    return headers;
  };
  const auto fill = [&](const PacketBatch& batch) {
    auto reader =
        model.sge_count == 1 ? qp_.domain().open_reader(model.sges->lkey) : rdma::RangeReader();
    const auto read = [&](MutableBytes payload, size_t index, RunningCrc* crc) {
      const rdma::SendWqe& wqe = wqes[kAreWhole ? index : 0];
      const uint64_t offset = kAreWhole ? 0 : start + index * size;
      if (wqe.sge_count == 1 && reader.read(*wqe.sges, offset, payload, crc)) return true;
      fault = qp_.gather(wqe, offset, payload, crc);
      return fault == rdma::AccessFault::kNone;
    };
    if constexpr (kAreWhole) return batch.fill_whole<kOpcode>(wqes, reader, describe, read);
    return batch.fill<kOpcode>(size, describe, read);
  };
  const uint32_t count = out.send_run(path_, packet_size(kOpcode, size), limit, fill);

  since_ack_request_ = uint32_t(cadence.unasked_after(count));
  const std::optional<size_t> first_to_ask = cadence.first_to_ask(count);
  if (first_to_ask) early_.on_sent(next_ + *first_to_ask, out.now());
  sent_ = next_ += count;
  if (kAreWhole) {
    model.unsignalled_run = first_to_ask.value_or(count);
    assigned_ += count;
    started_ = cursor_ += count;
  }
  qp_.check_send_access(cursor_, fault);
  return count;
}

[[gnu::flatten, gnu::noinline]] uint32_t Requester::send_any(rdma::SendWqe& wqe, bool ends_turn,
                                                             Outbox& out) {
  if (cursor_ == started_ && !start(wqe)) return 0;
  const uint32_t packets =
      wqe.is_answered() ? send_fetch(wqe, out) : send_data(wqe, next_, ends_turn, out);
  if (packets == 0) return 0;
  if (next_ < sent_) {
    counters_.add(Counter::kRetransmittedPackets);
  } else if (since_ack_request_ == 0) {
    early_.on_sent(next_, out.now());
  }
  next_ += packets;
  sent_ = std::max(sent_, next_);
  if (next_ == end_of(wqe)) ++cursor_;
  return packets;
}

uint32_t Requester::send_data(const rdma::SendWqe& wqe, uint64_t number, bool asks, Outbox& out) {
  const uint64_t offset = (number - wqe.position) * path_.mtu;
  const uint32_t size = path_.piece(wqe.length, offset);
  Headers headers = data_headers(path_.service, wqe, offset, size);
  headers.psn = first_psn_ + number;
  headers.ack_request = asks || asks_for_ack(wqe, offset + size == wqe.length);
  if (!send_packet(out, headers, wqe, offset, size)) return 0;
  since_ack_request_ = headers.ack_request ? 0 : since_ack_request_ + 1;
  return 1;
}

// Nothing paces a responder, so a long READ is asked for in parts that fit the window. Their
// bounds are fixed, because a repeated request must lie within the one that it repeats.
[[gnu::noinline]] uint32_t Requester::send_fetch(const rdma::SendWqe& wqe, Outbox& out) {
  const uint32_t part = std::max(window_.basic_size() / (widening_ == 1 ? 2 : 1), 1U);
  const uint64_t index = next_ - wqe.position;
  const auto packets = uint32_t(std::min(part - index % part, end_of(wqe) - next_));
  const uint64_t in_flight = next_ - acknowledged_;
  if (fetches_.full() || fetches_.size() >= std::max<size_t>(qp_.attributes().max_rd_atomic, 1))
    return 0;
  if (in_flight != 0 && in_flight + packets > window_.size()) return 0;

  const uint64_t offset = index * path_.mtu;
  const uint64_t length = std::min(uint64_t{packets} * path_.mtu, wqe.length - offset);
  Headers headers;
  headers.psn = first_psn_ + next_;
  headers.ack_request = true;
  headers.remote = {wqe.remote.address + offset, wqe.remote.rkey, uint32_t(length)};
  headers.srq = wqe.xrc_srq;
  if (wqe.opcode == IBV_WR_RDMA_READ) {
    headers.opcode = Opcode::kReadRequest;
  } else if (wqe.opcode == IBV_WR_ATOMIC_WRITE) {
    headers.opcode = Opcode::kAtomicWrite;
  } else if (wqe.opcode == rdma::kFlushOpcode) {
    headers.opcode = Opcode::kFlush;
    headers.remote.length = uint32_t(wqe.remote.compare_or_add);
    headers.immediate = uint32_t(wqe.remote.swap);
  } else if (wqe.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    headers.opcode = Opcode::kFetchAdd;
    headers.swap_or_add = wqe.remote.compare_or_add;
  } else {
    headers.opcode = Opcode::kCompareSwap;
    headers.swap_or_add = wqe.remote.swap;
    headers.compare = wqe.remote.compare_or_add;
  }
  headers.opcode = under(path_.service, headers.opcode);
  if (!send_packet(out, headers, wqe, 0, wqe.fetches() ? 0 : wqe.length)) return 0;
  fetches_.push(next_ + packets);
  since_ack_request_ = 0;
  return packets;
}

bool Requester::send_packet(Outbox& out, Headers& headers, const rdma::SendWqe& wqe,
                            uint64_t offset, uint32_t size) {
  const auto gather = [&](MutableBytes payload) {
    return qp_.check_send_access(cursor_, qp_.gather(wqe, offset, payload));
  };
  return out.send(path_, headers, size, gather);
}

}  // namespace softrnic::roce
