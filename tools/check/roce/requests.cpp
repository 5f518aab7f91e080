// The half of Exchange that follows request packets.

#include <bit>

#include "tools/check/roce/exchange.hpp"

namespace softrnic::check {
namespace {

using roce::Operation;

/// More packets than any requester has in flight.
constexpr int64_t kFar = 1 << 17;

int64_t packets_for(uint32_t length, uint32_t mtu) {
  return length == 0 ? 1 : (length - 1) / mtu + 1;
}

std::optional<Work> work_of(Operation operation) {
  if (operation == Operation::kAtomicWrite) operation = Operation::kAtomic;
  if (operation < Operation::kSend || operation > Operation::kAtomic) return std::nullopt;
  return Work(int(operation) - int(Operation::kSend));
}

}  // namespace

Exchange::Exchange(RoceContext& context, Lane& lane)
    : context_(context), ledger_(context.ledger), lane_(lane), share_(context.outstanding) {}

void Exchange::connect(roce::Psn first, uint32_t mtu, Duration ack_timeout) {
  connected_ = true;
  origin_ = first;
  mtu_ = mtu;
  least_timeout_ = std::max(least_timeout_, ack_timeout / 2);
  msn_.start_at_zero();
  retired_ = {.position = -1, .opcode = roce::Opcode::kSendOnly};
}

std::string Exchange::psns(int64_t begin, int64_t end) const {
  if (end - begin <= 1) return fmt::format("PSN {}", psn_at(begin).value());
  return fmt::format("PSNs {} to {}", psn_at(begin).value(), psn_at(end - 1).value());
}

int64_t Exchange::end_of(const Request& request) const {
  if (request.info().operation != Operation::kRead) return request.position + 1;
  return request.position + packets_for(request.remote.length, mtu_ != 0 ? mtu_ : kMostMtu);
}

int64_t Exchange::latest_end_of(const Request& request) const {
  if (request.info().operation != Operation::kRead || mtu_ != 0) return end_of(request);
  return request.position + packets_for(request.remote.length, kLeastMtu);
}

boost::container::deque<Exchange::Request>::iterator Exchange::after(int64_t position) {
  if (outstanding_.empty() || outstanding_.back().position <= position) return outstanding_.end();
  return std::upper_bound(outstanding_.begin(), outstanding_.end(), position,
                          [](int64_t value, const Request& next) { return value < next.position; });
}

Exchange::Request* Exchange::find(int64_t position) {
  const auto next = after(position);
  if (next == outstanding_.begin()) return nullptr;
  return position < end_of(*std::prev(next)) ? &*std::prev(next) : nullptr;
}

const Exchange::Request* Exchange::predecessor(int64_t position) {
  const bool is_next = !outstanding_.empty() && end_of(outstanding_.back()) == position;
  const Request* const before = is_next ? &outstanding_.back() : find(position - 1);
  if (before != nullptr) return before->faulty ? nullptr : before;
  return retired_ && !retired_->faulty && end_of(*retired_) == position ? &*retired_ : nullptr;
}

bool Exchange::awaits(roce::Psn psn) const {
  if (outstanding_.empty()) return false;
  const int64_t position = locate(psn);
  return position >= outstanding_.front().position && position < latest_end_of(outstanding_.back());
}

bool Exchange::has_lost() const {
  return lane_.has(Topic::kLoss) || lane_.has(Topic::kTimeout) || lane_.has(Topic::kReordering);
}

bool Exchange::is_restart(const RocePacket& packet) const {
  if (!has_requests() || !packet.info().has(roce::kFirst) || (connected_ && !disconnected_)) {
    return false;
  }
  const int64_t position = locate(packet.psn);
  const int64_t most = outstanding_.empty() ? next_ : latest_end_of(outstanding_.back());
  return (position < acknowledged_ - kFar || position > most + kFar) &&
         packet.stamp.time - latest_time_ > kCopyWindow;
}

Novelty Exchange::on_request(const RocePacket& packet) {
  if (!check_start(packet)) return Novelty::kNew;
  const int64_t position = locate(packet.psn);
  pull_back_stray(position);
  Novelty novelty = Novelty::kNew;
  if (position >= next_) {
    if (outstanding_.empty()) timer_start_ = packet.stamp.time;
    admit(packet, position);
    if (nak_ && nak_->position >= position) nak_.reset();
    test_claim(packet, position);
  } else {
    novelty = on_old_request(packet, position);
  }
  latest_frame_ = packet.stamp.frame;
  latest_time_ = packet.stamp.time;
  latest_position_ = position;
  latest_novelty_ = novelty;

  // UC has no ACKs, and a capture may lack them. Keeping a few lets late packets find their place.
  const bool reliable = roce::service_of(packet.opcode) == roce::Service::kRc;
  const bool full = outstanding_.size() > (reliable ? kMostOutstanding : 64) ||
                    share_.total() > kMostOutstandingInAll;
  if (position < acknowledged_) retire(packet.stamp);
  if (full && !outstanding_.empty()) {
    acknowledged_ = end_of(outstanding_.front());
    retire(packet.stamp, false);
  }
  return novelty;
}

bool Exchange::check_start(const RocePacket& packet) {
  if (!connected_ && !has_requests()) origin_ = packet.psn;
  if (!connected_ || locate(packet.psn) >= 0) return true;
  violate(Topic::kPsnJump, &lane_, packet, "PSN {} comes before the starting PSN {} of the CM",
          packet.psn.value(), origin_.value());
  if (has_requests() || !std::exchange(hides_more_, true)) {
    hides_more_ = true;
    return false;
  }
  // Twice at the start: the program has set a PSN of its own.
  origin_ = packet.psn;
  retired_.reset();
  msn_.forget();
  return true;
}

// One packet far ahead, in the very place of one that is missing, had the wrong number. Loss and
// reordering could do the same, but not as the first sign of them.
void Exchange::pull_back_stray(int64_t position) {
  constexpr int64_t kLeastJump = 16;
  if (position >= next_ || outstanding_.empty() || nak_ || has_lost()) return;
  Request& stray = outstanding_.back();
  const Request* const before = outstanding_.size() > 1 ? &outstanding_.end()[-2]
                                : retired_              ? &*retired_
                                                        : nullptr;
  if (before == nullptr || stray.first.frame != latest_frame_ || stray.hole_excused) return;
  const int64_t place = end_of(*before);
  const int64_t span = end_of(stray) - stray.position;
  if (position != place + span || stray.position - place < kLeastJump * span) return;
  ledger_.note(Topic::kPsnJump, &lane_, stray.first,
               "PSN {} stands where {} belongs, and the next request goes on from there",
               psn_at(stray.position).value(), psn_at(place).value());
  stray.position = place;
  next_ = position;
  holes_end_ = 0;
  msn_.forget();
  retire(stray.first);
}

void Exchange::admit(const RocePacket& packet, int64_t position) {
  const roce::OpcodeInfo& info = packet.info();
  Request request{.position = position,
                  .first = packet.stamp,
                  .latest = packet.stamp,
                  .remote = packet.remote,
                  .size = packet.size(),
                  .ip_id = packet.ip_id,
                  .opcode = packet.opcode,
                  .hole_excused = std::exchange(hides_more_, false) || saw_unusable()};
  const Request* const before = predecessor(position);
  request.faulty = !check_order(packet, before) || !check_size(packet, &lane_) ||
                   !check_write(packet, before, request) || packet.icrc == RocePacket::Icrc::kWrong;
  hides_more_ = packet.snapped && (request.faulty || packet.overlong);
  if (request.faulty) msn_.forget();

  lane_.carry(packet.size(), packet.stamp.time);
  if (info.has(roce::kLast) || info.operation == Operation::kReserved) {
    ++messages_sent_;
    if (const auto work = work_of(info.operation)) ++lane_.operations[size_t(*work)];
  }
  if (position > next_) holes_end_ = position;
  if (position >= next_) {
    outstanding_.push_back(request);
  } else {
    outstanding_.insert(after(position), request);
  }
  next_ = std::max(next_, end_of(request));
  share_.set(outstanding_.size());
}

bool Exchange::check_order(const RocePacket& packet, const Request* before) {
  const roce::OpcodeInfo& info = packet.info();
  if (before == nullptr || info.operation == Operation::kReserved ||
      before->info().operation == Operation::kReserved) {
    return true;
  }
  const bool open = !before->info().has(roce::kLast);
  if (info.has(roce::kFirst) ? !open : open && before->info().operation == info.operation) {
    return true;
  }
  if (!open) {
    return violate(Topic::kOpcodeOrder, &lane_, packet, "{} continues no message", packet.label());
  }
  return violate(Topic::kOpcodeOrder, &lane_, packet, "{} follows the {} of frame {}",
                 packet.label(), name_of(before->opcode), before->first.frame);
}

bool Exchange::check_size(const RocePacket& packet, Lane* lane) {
  const uint32_t size = packet.size();
  const uint32_t most = mtu_ != 0 ? mtu_ : kMostMtu;
  if (packet.info().operation == Operation::kReserved) return true;
  if (packet.info().has(roce::kLast)) {
    if (size <= most) return true;
    return !packet.snapped &&
           violate(Topic::kLength, lane, packet, "{} has {} bytes, but the path MTU is {}{}",
                   packet.label(), size, mtu_ != 0 ? "" : "at most ", most);
  }
  const bool is_an_mtu = std::has_single_bit(size) && size >= kLeastMtu && size <= kMostMtu;
  if (is_an_mtu && (mtu_ == 0 || std::exchange(odd_mtu_, size) == size)) {
    mtu_ = size;
    if (!outstanding_.empty()) next_ = std::max(next_, end_of(outstanding_.back()));
  }
  if (size == mtu_ && is_an_mtu) return true;
  if (packet.snapped && size > (mtu_ != 0 ? mtu_ : kLeastMtu)) return false;
  if (mtu_ == 0) {
    return violate(Topic::kLength, lane, packet, "{} has {} bytes, which is no path MTU",
                   packet.label(), size);
  }
  return violate(Topic::kLength, lane, packet, "{} has {} bytes, but must fill the path MTU of {}",
                 packet.label(), size, mtu_);
}

bool Exchange::check_write(const RocePacket& packet, const Request* before, Request& request) {
  const roce::OpcodeInfo& info = packet.info();
  if (info.has(roce::kReth) && packet.remote.length > 1U << 31) {
    request.remote.length = 0;
    return violate(Topic::kLength, &lane_, packet, "a message of {} bytes is longer than 2 GiB",
                   packet.remote.length);
  }
  if (info.operation != Operation::kWrite) return true;
  const std::optional<uint32_t> left = info.has(roce::kFirst) ? packet.remote.length
                                       : before != nullptr    ? before->write_left
                                                              : std::nullopt;
  if (!left) return true;
  if (info.has(roce::kLast) ? packet.size() == *left : packet.size() < *left) {
    request.write_left = *left - packet.size();
    return true;
  }
  if (packet.snapped && packet.size() > *left) return false;
  return violate(Topic::kLength, &lane_, packet,
                 "{} has {} bytes, but the length in the WRITE's RETH leaves {}", packet.label(),
                 packet.size(), *left);
}

// A READ may be asked for again in part. Anything else is repeated as it was.
void Exchange::check_repeat(const RocePacket& packet, const Request& original) {
  if (original.faulty) return;
  const bool same =
      original.info().operation == Operation::kRead ||
      (original.remote == packet.remote && (original.size == packet.size() || packet.snapped));
  if (same && original.opcode == packet.opcode) return;
  violate(Topic::kPsnReuse, &lane_, packet,
          "PSN {} has carried another request: the {} of frame {}", packet.psn.value(),
          name_of(original.opcode), original.first.frame);
}

Novelty Exchange::on_old_request(const RocePacket& packet, int64_t position) {
  Request* original = find(position);
  if (original == nullptr && retired_ && position == retired_->position) original = &*retired_;
  const bool fills_hole = original == nullptr && position >= (retired_ ? end_of(*retired_) : 0);
  if (original != nullptr) check_repeat(packet, *original);

  const bool in_run = latest_novelty_ >= Novelty::kResent && position > latest_position_;
  // The first sighting of a packet is no copy, though copies come before it.
  const bool is_unseen = fills_hole || (original != nullptr && position != original->position);
  const Novelty novelty = in_run && !(is_unseen && latest_novelty_ == Novelty::kCopy)
                              ? latest_novelty_
                              : classify_rewind(packet, position, original);
  if (novelty == Novelty::kResent) {
    if (in_run && latest_novelty_ == novelty) {
      ledger_.count(Topic::kRetransmission, &lane_, packet.stamp);
    } else {
      explain_rewind(packet, position, original);
    }
    if (original != nullptr) original->resent = true;
    if (packet.info().operation == Operation::kRead) resumed_read_ = position;
    lane_.busy_at(packet.stamp.time);
  } else if (novelty == Novelty::kLate) {
    ledger_.note(Topic::kReordering, &lane_, packet.stamp, "PSN {} comes after later ones",
                 packet.psn.value());
  } else {
    ledger_.count(Topic::kDuplicate, &lane_, packet.stamp);
  }
  if (original != nullptr) original->latest = packet.stamp;
  if (fills_hole) admit(packet, position);
  return novelty;
}

Novelty Exchange::classify_rewind(const RocePacket& packet, int64_t position,
                                  const Request* original) {
  const bool fills_hole = original == nullptr && position >= (retired_ ? end_of(*retired_) : 0);
  if (roce::service_of(packet.opcode) != roce::Service::kRc) {
    return original != nullptr ? Novelty::kCopy : Novelty::kLate;
  }
  if (nak_ && position <= nak_->position) return Novelty::kResent;
  if (fills_hole) {
    const auto next = after(position);
    const bool prompt =
        next == outstanding_.end() || packet.stamp.time - next->first.time < least_timeout_;
    return prompt ? Novelty::kLate : Novelty::kResent;
  }
  // Without the NAKs to go by, only a packet that repeats at once is taken for a copy.
  const bool naks_are_seen = lane_.opposite != nullptr && latest_novelty_ != Novelty::kLate;
  const bool asks_for_rest = original != nullptr && position != original->position;
  const bool asks_again = packet.info().is_answered() &&
                          (position < std::max(answered_, acknowledged_) || asks_for_rest);
  const Duration sent = original != nullptr ? original->latest.time : latest_time_;
  const bool same_id = original == nullptr || original->ip_id == packet.ip_id;
  return naks_are_seen && !asks_again && same_id && packet.stamp.time - sent < kCopyWindow
             ? Novelty::kCopy
             : Novelty::kResent;
}

void Exchange::explain_rewind(const RocePacket& packet, int64_t position, const Request* original) {
  const Stamp stamp = packet.stamp;
  const std::optional<Nak> nak = std::exchange(nak_, std::nullopt);
  const Duration silence = stamp.time - std::exchange(timer_start_, stamp.time);
  ++tries_;
  const Unanswered* lost = nullptr;
  for (Unanswered& responses : unanswered_) {
    if (responses.end <= position) continue;
    responses.asked_again = true;
    if (lost == nullptr) lost = &responses;
  }
  ledger_.note(Topic::kRetransmission, &lane_, stamp, "the requester goes back to PSN {}",
               packet.psn.value());
  // A NAK also tells the requester that the response to an earlier READ or atomic is lost.
  const bool obeys_nak = nak && (position >= nak->position || !packet.info().is_answered());
  if (obeys_nak && nak->rnr_wait) return end_rnr_wait(packet, *nak, original);
  if (obeys_nak) {
    // All that was sent behind the lost packet was in vain.
    const auto next = after(position);
    const Stamp since = next != outstanding_.end() ? next->latest : nak->stamp;
    return lane_.stall(Topic::kLoss, stamp.time - std::min(since.time, nak->stamp.time));
  }

  if (lost != nullptr) {
    ledger_.note(Topic::kLoss, &lane_, stamp,
                 "the response with {} was lost before the capture point, and is asked for again",
                 psns(lost->begin, lost->end));
  } else if (silence < least_timeout_) {
    ledger_.note(Topic::kLoss, &lane_, stamp,
                 "PSN {} is sent again without a NAK for it, so it or its answer was lost",
                 packet.psn.value());
  }
  if (silence < least_timeout_) return lane_.stall(Topic::kLoss, silence);
  const std::string_view cause =
      lost != nullptr            ? "a response was missing"
      : position < acknowledged_ ? "its answer passed the capture point, but did not arrive"
      : original == nullptr      ? "it was lost before the capture point"
                                 : "it was lost after the capture point, or its answer before it";
  ledger_.note(Topic::kTimeout, &lane_, stamp, "PSN {} is sent again after {} of silence: {}",
               packet.psn.value(), time_in_words(silence), cause);
  lane_.stall(Topic::kTimeout, silence);
}

// The time is taken from the refused packet, since the capture may have noted the NAK late. If the
// NAK can have been lost, or have crossed a retransmission, an early retry proves nothing.
void Exchange::end_rnr_wait(const RocePacket& packet, const Nak& nak, const Request* original) {
  const Duration waited = packet.stamp.time - nak.stamp.time;
  const Duration asked = nak.rnr_wait.value_or(0s);
  lane_.stall(Topic::kRnrNak, waited);
  lane_.rnr_asked += asked;
  const Request* const refused = find(nak.position);
  const bool is_punctual = waited >= asked * 3 / 4 && waited <= asked * 5 / 4;
  context_.may_have_lost_nak |= waited >= least_timeout_ && !is_punctual;
  if (original == nullptr || refused == nullptr || has_lost() || !pairing_is_sure()) return;
  // The loss of a response just before the NAK makes the requester go back at once.
  if (!unanswered_.empty() || (retired_ && retired_->fetches())) return;
  const Duration since_sent = packet.stamp.time - refused->latest.time;
  if (since_sent >= asked * 3 / 4 || since_sent >= least_timeout_) return;
  // A requester may time its retries by the round trip, once any of its QPs has lost a packet.
  const bool any_lost = context_.may_have_lost_nak || ledger_.counts[size_t(Topic::kLoss)] != 0 ||
                        ledger_.counts[size_t(Topic::kTimeout)] != 0;
  if (!std::exchange(retried_early_, true) || any_lost) return;
  violate(Topic::kRnrTimer, &lane_, packet,
          "the retry comes {} after the RNR NAK of frame {}, which asked for {}",
          time_in_words(waited), nak.stamp.frame, time_in_words(asked));
}

}  // namespace softrnic::check
