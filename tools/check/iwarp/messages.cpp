#include "tools/check/iwarp/messages.hpp"

#include "ddp/terminate.hpp"

namespace softrnic::check {
namespace {

using ddp::Opcode;

std::string_view advice_for(ddp::Cause cause) {
  using enum ddp::Cause;
  if (cause == kNoBuffer) return "; the receiver had no buffer posted";
  if (cause == kTooLong) return "; the receive is shorter than the Send";
  if (cause == kInvalidStag || cause == kRemoteInvalidStag) return "; the key is wrong";
  if (cause == kBounds || cause == kRemoteBounds) return "; the range is not within the region";
  if (cause == kRemoteRights) return "; the region lacks the access flag";
  return "";
}

}  // namespace

void Messages::start() {
  untagged_.fill({.known = true});
  write_ = read_response_ = {.known = true};
  requests_known_ = true;
}

void Messages::lose_track() {
  untagged_.fill({});
  write_ = read_response_ = {};
  lose_requests();
  peer_->lose_requests();
}

void Messages::lose_requests() {
  requests_known_ = false;
  // Boost's deque adds to a null pointer when it is cleared before it has ever held anything.
  if (!requests_.empty()) requests_.clear();
  account();
}

bool Messages::has_room() const {
  return share_.amount() < kMostOutstanding && share_.total() < kMostOutstandingInAll;
}

bool Messages::is_early_stack() const {
  return lane_.has(Topic::kResponderFirst) || peer_->lane_.has(Topic::kResponderFirst);
}

void Messages::on_fpdu(const SeenFpdu& fpdu, int64_t offset) {
  const int64_t end = offset + int64_t(fpdu.wire_size);
  Row row{.sequence = uint32_t(end), .flags = Row::kHasSequence};
  std::string_view label = "FPDU";
  Segment segment;
  segment.stamp = fpdu.end;
  const bool selected = lane_.selected;
  if (!check_framing(fpdu)) {
    lose_track();
  } else if (!fpdu.ulpdu.whole() && ddp::raw_header(fpdu.ulpdu.kept).empty()) {
    ledger_.unchecked.frames += selected;
    lose_track();
  } else if (const auto cause = ddp::parse_segment(fpdu.ulpdu.kept, segment)) {
    // Where markers are misplaced, so is what was taken for a header.
    if (!lane_.has(Topic::kMpaMarker)) {
      ledger_.note(Topic::kDdpHeader, &lane_, fpdu.end, "{}",
                   cause == ddp::Cause::kStreamFailure ? "the ULPDU is shorter than a DDP header"
                                                       : describe(*cause));
    }
    lose_track();
  } else {
    label = segment.info().name;
    segment.size = fpdu.ulpdu.size - segment.Header::size();
    Cursor& cursor = cursor_for(segment);
    if (cursor.known && !cursor.open) cursor.began = fpdu.begin.time;
    check_place(segment, cursor);
    on_message_part(segment, row);
    const bool one_way =
        segment.opcode == Opcode::kWrite || segment.info().queue == ddp::kSendQueue;
    if (segment.last && one_way && cursor.began && has_room()) {
      sent_.push_back({end, *cursor.began});
      account();
    }
    if (segment.last) cursor.began.reset();
  }
  ledger_.iwarp_fpdus += selected;
  ledger_.unchecked.mpa_crcs += selected && fpdu.crc_unchecked;
  if (ledger_.traces(&lane_)) ledger_.add_row(&lane_, fpdu.end, label, row);
}

bool Messages::check_framing(const SeenFpdu& fpdu) {
  if (fpdu.fault == mpa::FpduFault::kNone) {
    if (fpdu.nonzero_pad) {
      ledger_.note(Topic::kNonzeroPad, &lane_, fpdu.end,
                   "the FPDU's padding is not zero, as from Linux's siw; receivers ignore it");
    }
    return true;
  }
  const std::string which = fpdu.begin.frame == fpdu.end.frame
                                ? "this FPDU"
                                : fmt::format("the FPDU from frame {} to here", fpdu.begin.frame);
  if (fpdu.fault == mpa::FpduFault::kBadCrc) {
    ledger_.note(Topic::kMpaCrc, &lane_, fpdu.end, "the CRC of {} is wrong", which);
  } else {
    ledger_.note(Topic::kMpaMarker, &lane_, fpdu.end, "a marker in {} does not point to its start",
                 which);
  }
  return false;
}

Messages::Cursor& Messages::cursor_for(const Segment& segment) {
  if (const auto queue = segment.info().queue) return untagged_[*queue];
  return segment.opcode == Opcode::kWrite ? write_ : read_response_;
}

// After a violation it is open which of two segments was the wrong one, so the next is not judged.
void Messages::check_place(const Segment& segment, Cursor& cursor) {
  const std::string_view name = segment.info().name;
  const bool was_known = std::exchange(cursor.known, false);
  if (was_known && !segment.tagged() && segment.msn != cursor.msn && segment.msn == messages_ + 1 &&
      is_early_stack()) {
    ledger_.note(Topic::kSharedMsn, &lane_, segment.stamp,
                 "one MSN counts the messages of all queues, as in early software stacks");
    cursor.msn = segment.msn;
  }
  messages_ += !segment.tagged() && segment.last;
  if (was_known && !segment.tagged() && segment.msn != cursor.msn) {
    ledger_.note(Topic::kDdpMsn, &lane_, segment.stamp, "the {} has MSN {}, but {} is due", name,
                 segment.msn, cursor.msn);
  } else if (was_known && segment.tagged() && cursor.open && segment.stag != cursor.stag) {
    ledger_.note(Topic::kDdpOffset, &lane_, segment.stamp,
                 "the {} changes its STag from {:#x} to {:#x} in mid-message", name, cursor.stag,
                 segment.stag);
  } else if (was_known && (cursor.open || !segment.tagged()) && segment.offset != cursor.offset) {
    ledger_.note(Topic::kDdpOffset, &lane_, segment.stamp,
                 "the {} has offset {:#x}, but its message has come to {:#x}", name, segment.offset,
                 cursor.offset);
  } else {
    cursor.known = true;
  }
  cursor.open = !segment.last;
  cursor.msn = segment.msn + (segment.last ? 1 : 0);
  cursor.stag = segment.stag;
  cursor.offset = segment.last ? 0 : segment.offset + segment.size;
}

bool Messages::check_length(const Segment& segment) {
  const std::optional<size_t> size = fixed_size(segment.opcode);
  if (!size || (segment.size == *size && segment.last)) return true;
  // DDP may split even these, though no MSS is so small.
  if (segment.size > *size || (segment.last && segment.offset + segment.size != *size)) {
    ledger_.note(Topic::kRdmapLength, &lane_, segment.stamp, "a {} has {} bytes, not {}",
                 segment.info().name, *size, segment.size);
  }
  return false;
}

void Messages::on_message_part(const Segment& segment, Row& row) {
  row.key = segment.stag;
  row.detail = segment.msn;
  row.flags |= segment.tagged() ? Row::kHasKey : Row::kHasMsn;
  if (segment.opcode == Opcode::kTerminate) {
    row.flags |= Row::kRefusal;
    return on_terminate(segment);
  }
  const bool has_fixed_size = fixed_size(segment.opcode).has_value();
  const bool readable =
      check_length(segment) && (!has_fixed_size || segment.payload.size() == segment.size);
  if (!has_fixed_size) {
    row.size = uint16_t(segment.size);
    row.flags |= Row::kFresh;
  }
  lane_.carry(row.size, segment.stamp.time);

  if (segment.info().queue == ddp::kRequestQueue) {
    const Work work = segment.opcode == Opcode::kReadRequest ? Work::kRead : Work::kAtomic;
    lane_.operations[size_t(work)] += segment.last;
    readable ? on_request(segment, row) : lose_requests();
  } else if (segment.opcode == Opcode::kReadResponse || segment.opcode == Opcode::kAtomicResponse) {
    readable ? on_response(segment) : peer_->lose_requests();
  } else {
    lane_.operations[size_t(segment.tagged() ? Work::kWrite : Work::kSend)] += segment.last;
  }
}

void Messages::on_request(const Segment& segment, Row& row) {
  Request request{.stamp = segment.stamp,
                  .atomic = segment.opcode == Opcode::kAtomicRequest,
                  .msn = segment.msn};
  if (request.atomic) {
    const auto atomic = ddp::AtomicRequest::read(Reader(segment.payload));
    request.stag = atomic.id;
    request.source_stag = row.key = atomic.stag;
    request.source_offset = atomic.offset;
    row.flags |= Row::kHasKey;
  } else {
    const auto read = ddp::ReadRequest::read(Reader(segment.payload));
    request.stag = read.sink_stag;
    request.offset = read.sink_offset;
    request.left = row.detail = read.length;
    request.source_stag = row.key = read.source_stag;
    request.source_offset = read.source_offset;
    row.flags = Row::kHasSequence | Row::kHasKey | Row::kHasLength;
  }
  if (!requests_known_ || !has_room()) return lose_requests();
  requests_.push_back(request);
  account();
}

// RFC 5040 section 5.5: responses come in the order of their requests.
void Messages::on_response(const Segment& segment) {
  if (!peer_->requests_known_) return;
  const bool atomic = segment.opcode == Opcode::kAtomicResponse;
  const Topic rule = atomic ? Topic::kAtomicResponse : Topic::kReadResponse;
  const std::string_view name = segment.info().name;
  if (peer_->requests_.empty() || peer_->requests_.front().atomic != atomic) {
    ledger_.note(rule, &lane_, segment.stamp, "the {} answers no request that is due", name);
    return peer_->lose_requests();
  }
  Request& request = peer_->requests_.front();
  if (!atomic && is_early_stack()) undo_byte_swap(segment, request);
  std::string mismatch;
  if (atomic) {
    const uint32_t id = ddp::AtomicResponse::read(Reader(segment.payload)).id;
    if (id != request.stag) mismatch = fmt::format("has ID {}, not the {}", id, request.stag);
  } else if (segment.size > request.left || (segment.last && segment.size != request.left)) {
    mismatch = fmt::format("{} with {} bytes, not with the {} left",
                           segment.last ? "ends" : "goes on", segment.size, request.left);
  } else if (segment.size != 0 &&
             (segment.stag != request.stag || segment.offset != request.offset)) {
    // One that has strayed in mid-message has been reported already.
    if (!read_response_.known) return peer_->lose_requests();
    mismatch = fmt::format("goes to {:#x} with STag {:#x}, not to the {:#x} with {:#x}",
                           segment.offset, segment.stag, request.offset, request.stag);
  }
  if (!mismatch.empty()) {
    ledger_.note(rule, &lane_, segment.stamp, "the {} {} of the request in frame {}", name,
                 mismatch, request.stamp.frame);
    read_response_.known = false;
    return peer_->lose_requests();
  }
  request.offset += segment.size;
  request.left -= uint32_t(segment.size);
  if (!segment.last) return;
  peer_->lane_.latency.add(segment.stamp.time - request.stamp.time);
  peer_->requests_.pop_front();
  peer_->account();
}

void Messages::undo_byte_swap(const Segment& response, Request& request) {
  using boost::endian::endian_reverse;
  if (response.stag == request.stag || response.stag != endian_reverse(request.stag)) return;
  ledger_.note(Topic::kLittleEndianRead, &peer_->lane_, request.stamp,
               "the Read Request's fields are little-endian, as from early software stacks");
  request.stag = response.stag;
  request.offset = endian_reverse(request.offset);
  request.left = endian_reverse(request.left);
}

std::string Messages::describe_offender(const ddp::Header& header) const {
  const std::string_view name = header.info().name;
  if (header.tagged()) {
    return fmt::format(" (a {} at {:#x} with STag {:#x})", name, header.offset, header.stag);
  }
  if (header.info().queue != ddp::kRequestQueue) {
    return fmt::format(" (the {} with MSN {})", name, header.msn);
  }
  // Linux's siw returns the request with its length in the place of its MSN.
  const auto& requests = peer_->requests_;
  const auto request = requests.size() == 1
                           ? requests.begin()
                           : std::ranges::find(requests, header.msn, &Request::msn);
  if (request == requests.end()) return fmt::format(" (one {})", name);
  return fmt::format(" (the {} of frame {}, at {:#x} with STag {:#x})", name, request->stamp.frame,
                     request->source_offset, request->source_stag);
}

void Messages::on_terminate(const Segment& segment) {
  const std::optional<ddp::Terminate> terminate = ddp::parse_terminate(segment.payload);
  std::string text = fmt::format("{} terminated the connection", lane_.source.to_string());
  if (terminate) {
    text += fmt::format(": {}{}{}", describe(terminate->cause),
                        terminate->header ? describe_offender(*terminate->header) : "",
                        advice_for(terminate->cause));
  } else if (segment.payload.size() == segment.size) {
    ledger_.note(Topic::kRdmapLength, &lane_, segment.stamp,
                 "a Terminate of {} bytes has no room for its cause", segment.size);
  }
  if (terminate && terminate->siw_layout) {
    ledger_.note(
        Topic::kTerminateLayout, &lane_, segment.stamp,
        "the Terminate has the layout of Linux's siw, not RFC 5040's; other tools misread it");
  }
  ledger_.note(Topic::kTerminate, &lane_, segment.stamp, "{}", text);
  lane_.fail(segment.stamp.frame, std::move(text));
}

void Messages::on_acknowledged(int64_t end, Stamp stamp) {
  for (; !sent_.empty() && sent_.front().end <= end; sent_.pop_front()) {
    lane_.latency.add(stamp.time - sent_.front().began);
    lane_.busy_at(stamp.time);
  }
  account();
}

}  // namespace softrnic::check
