// The request packets of one QP that await acknowledgement, in PSN order.
#pragma once

#include <fmt/format.h>

#include <boost/container/deque.hpp>

#include "rocev2/qp/path.hpp"
#include "tools/check/flow.hpp"
#include "tools/check/limits.hpp"
#include "tools/check/roce/decode.hpp"

namespace softrnic::check {

struct SeenRequest {
  int64_t position = 0;
  Stamp first;
  Stamp latest;
  roce::RemoteRange remote;
  uint32_t size = 0;
  /// The bytes that remain of a WRITE after this packet.
  std::optional<uint32_t> write_left;
  uint16_t ip_id = 0;
  roce::Opcode opcode{};
  /// A faulty packet has broken a rule, so nothing is concluded from it.
  bool faulty = false;
  bool resent = false;
  /// Whether later packets came before the first sighting.
  bool filled_hole = false;
  /// Whether the packet has been counted as lost.
  bool blamed = false;
  bool asks_for_ack = false;
  /// How often the capture has shown it sent, up to 255.
  uint8_t sendings = 1;
  /// Whether a hole before this packet has a known cause.
  bool hole_excused = false;

  const roce::OpcodeInfo& info() const { return roce::info_of(opcode); }
  bool ends_message() const {
    return info().has(roce::kLast) || info().operation == roce::Operation::kReserved;
  }
  std::optional<WorkKind> kind() const {
    using enum roce::Operation;
    const roce::Operation operation = info().operation == kAtomicWrite ? kAtomic : info().operation;
    if (operation < kSend || operation > kAtomic) return std::nullopt;
    return WorkKind(int(operation) - int(kSend));
  }
  std::string_view noun() const {
    const auto work = kind();
    return work ? kWorkNouns[size_t(*work)] : "request";
  }
};

/// A position is a PSN that does not wrap, counted from `origin`.
class RequestWindow {
 public:
  explicit RequestWindow(size_t& outstanding_in_all) : share_(outstanding_in_all) {}

  int64_t locate(roce::Psn psn) const { return next + (psn - psn_at(next)); }
  roce::Psn psn_at(int64_t position) const { return origin + uint64_t(position); }
  std::string describe_psns(int64_t begin, int64_t end) const {
    if (end - begin <= 1) return fmt::format("PSN {}", psn_at(begin).value());
    return fmt::format("PSNs {} to {}", psn_at(begin).value(), psn_at(end - 1).value());
  }

  /// A READ takes a PSN for each response, so its end is a range until the MTU is known.
  int64_t end_of(const SeenRequest& request) const { return end_at_mtu(request, kMostMtu); }
  int64_t latest_end_of(const SeenRequest& request) const { return end_at_mtu(request, kLeastMtu); }
  int64_t retired_end() const { return retired ? end_of(*retired) : 0; }
  int64_t latest_retired_end() const { return retired ? latest_end_of(*retired) : 0; }

  /// Returns the first outstanding request that lies after `position`.
  boost::container::deque<SeenRequest>::iterator after(int64_t position) {
    if (outstanding.empty() || outstanding.back().position <= position) return outstanding.end();
    return std::upper_bound(outstanding.begin(), outstanding.end(), position,
                            [](int64_t value, const auto& one) { return value < one.position; });
  }

  SeenRequest* find(int64_t position) {
    const auto later = after(position);
    if (later == outstanding.begin()) return nullptr;
    return position < end_of(*std::prev(later)) ? &*std::prev(later) : nullptr;
  }

  /// Whether a known request has begun before the position, and reaches to it.
  bool is_within_request(int64_t position) {
    if (const SeenRequest* const request = find(position)) return request->position != position;
    return retired && retired->position < position && position < retired_end();
  }

  /// Returns the request that ends at `position`, or null if it is missing or faulty.
  const SeenRequest* predecessor(int64_t position) {
    const bool is_next = !outstanding.empty() && end_of(outstanding.back()) == position;
    const SeenRequest* const before = is_next ? &outstanding.back() : find(position - 1);
    if (before != nullptr) return before->faulty ? nullptr : before;
    return retired && !retired->faulty && end_of(*retired) == position ? &*retired : nullptr;
  }

  bool awaits(roce::Psn psn) const {
    if (outstanding.empty()) return false;
    const int64_t position = locate(psn);
    return position >= outstanding.front().position && position < latest_end_of(outstanding.back());
  }

  void insert(const SeenRequest& request) {
    if (request.position > next) holes_end = request.position;
    outstanding.insert(after(request.position), request);
    next = std::max(next, end_of(request));
    share_.set(outstanding.size());
  }

  void retire_oldest() {
    retired = outstanding.front();
    outstanding.pop_front();
    share_.set(outstanding.size());
  }

  /// UC has no ACKs, and a capture may lack them. Keeping a few lets late packets find their place.
  bool is_full(roce::Service service) const {
    return outstanding.size() > (service == roce::Service::kRc ? kMostOutstanding : 64) ||
           share_.total() > kMostOutstandingInAll;
  }

  roce::Psn origin;
  /// The path MTU is 0 until the CM or a full packet shows it.
  uint32_t mtu = 0;
  boost::container::deque<SeenRequest> outstanding;
  /// The latest request to have left `outstanding`.
  std::optional<SeenRequest> retired;
  /// These positions follow the highest that is sent, that is acknowledged, and that is skipped.
  int64_t next = 0;
  int64_t acknowledged = 0;
  int64_t holes_end = 0;

 private:
  int64_t end_at_mtu(const SeenRequest& request, uint32_t assumed) const {
    if (request.info().operation != roce::Operation::kRead) return request.position + 1;
    const roce::Path path{.mtu = mtu != 0 ? mtu : assumed};
    return request.position + path.packets(request.remote.length);
  }

  LimitShare share_;
};

}  // namespace softrnic::check
