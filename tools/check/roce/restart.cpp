// The part of Exchange that tells a QP which was reset and starts again from one that goes back.

#include "tools/check/roce/exchange.hpp"

namespace softrnic::check {

bool Exchange::is_restart(const RocePacket& packet) const {
  // No requester has so many packets in flight.
  constexpr int64_t kMostInFlight = 1 << 17;
  const Duration silence = packet.stamp.time - latest_.stamp.time;
  if (silence < kShortestTimer || !has_requests()) return false;
  const int64_t position = window_.locate(packet.psn);
  if (position == window_.next && silence < retries_.least_timeout) return false;

  // The new connection's first packet may have been lost or overtaken. Only a far PSN tells then.
  const bool begins = packet.info().has(roce::kFirst);
  if (!qp_.connected || qp_.disconnected) {
    const int64_t most = window_.outstanding.empty()
                             ? window_.next
                             : window_.latest_end_of(window_.outstanding.back());
    // Without responses there is no MSN to go by, and a long rest has to do.
    const int64_t reach = qp_.flow.opposite == nullptr && silence >= 1s ? 4096 : kMostInFlight;
    const bool is_far = position < window_.acknowledged - reach || position > most + reach;
    if (is_far ? silence > kCopyWindow : begins && reopens(packet, position, silence)) return true;
  }
  return begins && responder_starts_over(packet, position);
}

// Whether the packet cannot belong to a connection that began as this one did.
bool Exchange::reopens(const RocePacket& packet, int64_t position, Duration silence) const {
  const bool has_rested = silence >= retries_.least_timeout;
  if (position < 0) return has_rested && messages_.were_all_seen();
  if (position != opening_.position ||
      !(has_rested || window_.acknowledged > position || qp_.failed)) {
    return false;
  }
  const bool same = packet.opcode == opening_.opcode &&
                    packet.remote.address == opening_.remote.address &&
                    packet.remote.rkey == opening_.remote.rkey &&
                    (packet.info().is_answered() || packet.snapped ||
                     (packet.remote == opening_.remote && packet.size() == opening_.size));
  return (!same && !opening_.faulty) || roce::service_of(packet.opcode) == roce::Service::kUc;
}

// A responder counts messages from 0 after a reset, but answers a resend with its present count.
// Only the repeated response to a READ or an atomic has the count of its first sending.
bool Exchange::responder_starts_over(const RocePacket& packet, int64_t position) const {
  // A responder remembers no more READs and atomics, and a requester has no more outstanding.
  constexpr uint64_t kMostAnswered = 16;
  constexpr int kEnoughResponses = 4;
  const std::optional<uint32_t> count = messages_.latest_msn();
  if (!count || packet.info().is_response()) return false;
  const auto& operations = qp_.flow.operations;
  const bool may_be_repeated =
      position < window_.next &&
      (position != opening_.position ||
       operations[size_t(WorkKind::kRead)] + operations[size_t(WorkKind::kAtomic)] <=
           kMostAnswered);

  // The PSNs of the messages' last packets, from this packet on.
  std::vector<int32_t> ends;
  if (packet.info().has(roce::kLast)) ends.push_back(0);
  int responses = 0;
  bool starts_over = false;
  look_along(qp_.context.ahead, qp_.flow, packet.stamp.time, [&](const Glance& next, Stamp) {
    const int32_t offset = next.psn - packet.psn;
    if (!next.info().is_response()) {
      if (next.info().has(roce::kLast) && offset > (ends.empty() ? 0 : ends.back()))
        ends.push_back(offset);
      return true;
    }
    if (!next.info().has(roce::kAeth)) return true;
    const auto begun = std::ranges::upper_bound(ends, offset - int32_t(next.is_nak()));
    if (offset < 0 || next.msn > begun - ends.begin()) return starts_over = false;
    // Going on, the responder would have counted the messages that are new.
    const auto fresh = std::count_if(ends.begin(), begun,
                                     [&](int32_t end) { return position + end >= window_.next; });
    const bool is_too_low = int64_t{next.msn} + !next.is_ack() < *count + fresh &&
                            (roce::Psn(next.msn) - roce::Psn(*count) <= 0 || next.msn > *count);
    starts_over = starts_over || (is_too_low && (next.is_ack() || !may_be_repeated)) ||
                  (qp_.failed && !next.is_nak() && position + offset >= window_.acknowledged);
    return ++responses < kEnoughResponses;
  });
  return starts_over;
}

}  // namespace softrnic::check
