// Follows the requests that one QP sends and the responses to them, as a bystander can.
#pragma once

#include <boost/container/deque.hpp>

#include "tools/check/ledger.hpp"
#include "tools/check/roce/decode.hpp"
#include "tools/check/roce/msn_window.hpp"

namespace softrnic::check {

enum class Novelty : uint8_t { kNew, kLate, kResent, kCopy };

/// A second sighting within this time is a mirror's or the network's copy: no timer is so quick.
inline constexpr Duration kCopyWindow = 1ms;

/// What all exchanges of a capture have in common.
struct RoceContext {
  Ledger& ledger;
  size_t outstanding = 0;
  /// The latest frame with a packet too damaged or too short to follow. It may explain a gap in
  /// any connection, since its QP number is not to be trusted.
  uint64_t unusable_frame = 0;
  /// A retry has come after a time-out, rather than when its RNR NAK asked for it.
  bool may_have_lost_nak = false;

  bool unusable_since(uint64_t frame) const { return unusable_frame >= std::max(frame, 1UL); }
};

/// A position is a PSN that does not wrap, counted from the first. A packet that is absent stays
/// a hole until the ends show what became of it: they recover what the network has lost, and
/// acknowledge what only the capture has missed.
///
/// requests.cpp and responses.cpp each have one half.
class Exchange {
 public:
  Exchange(RoceContext& context, Lane& lane);

  /// What the CM has settled.
  void connect(roce::Psn first, uint32_t mtu, Duration ack_timeout);
  void disconnect() { disconnected_ = true; }
  /// Responses count against the requests only while `*rivals`, the number of QPs that they could
  /// be meant for, is 1.
  void set_rivals(const uint32_t* rivals) { rivals_ = rivals; }
  bool pairing_is_sure() const { return rivals_ == nullptr || *rivals_ <= 1; }

  Novelty on_request(const RocePacket& packet);
  /// Only once the lane has an opposite.
  Novelty on_response(const RocePacket& packet);
  void finish();

  bool has_requests() const { return latest_frame_ != 0; }
  /// Whether a request with this PSN awaits its response.
  bool awaits(roce::Psn psn) const;
  /// Whether the packet is better explained by a new connection with the same QP number.
  bool is_restart(const RocePacket& packet) const;

 private:
  struct Request {
    int64_t position = 0;
    Stamp first;
    Stamp latest;
    roce::RemoteRange remote;
    uint32_t size = 0;
    /// What remains of a WRITE after this packet.
    std::optional<uint32_t> write_left;
    uint16_t ip_id = 0;
    roce::Opcode opcode{};
    /// It broke a rule, so nothing is concluded from it.
    bool faulty = false;
    bool resent = false;
    /// A hole before it has a known cause.
    bool hole_excused = false;

    const roce::OpcodeInfo& info() const { return roce::info_of(opcode); }
    bool fetches() const { return info().is_answered(); }
  };

  /// Responses from `begin` up to `end` that a later one has passed over.
  struct Unanswered {
    int64_t begin = 0;
    int64_t end = 0;
    Stamp noticed;
    Duration asked{};
    bool asked_again = false;
    bool excused = false;
  };

  /// A response to a request that the capture has not shown.
  struct Claim {
    Stamp stamp;
    int64_t position = 0;
    int64_t sent = 0;
    std::string_view label;
    /// Whether to believe it if nothing more is heard, or if the requester goes on below it.
    bool stands_alone = false;
    bool stands_against_requests = false;
  };

  /// A NAK that the requester has yet to act on.
  struct Nak {
    Stamp stamp;
    int64_t position = 0;
    std::optional<Duration> rnr_wait;
  };

  int64_t locate(roce::Psn psn) const { return next_ + (psn - psn_at(next_)); }
  roce::Psn psn_at(int64_t position) const { return origin_ + uint64_t(position); }
  std::string psns(int64_t begin, int64_t end) const;
  /// A READ takes a PSN for each response. Until the MTU is known, these two differ.
  int64_t end_of(const Request& request) const;
  int64_t latest_end_of(const Request& request) const;
  /// The first that lies after `position`.
  boost::container::deque<Request>::iterator after(int64_t position);
  Request* find(int64_t position);
  const Request* predecessor(int64_t position);
  bool saw_unusable() const { return context_.unusable_since(latest_frame_); }
  bool has_lost() const;

  template <typename... Args>
  bool violate(Topic rule, Lane* lane, const RocePacket& packet, fmt::format_string<Args...> format,
               Args&&... args) {
    if (packet.icrc != RocePacket::Icrc::kWrong) {
      ledger_.note(rule, lane, packet.stamp, format, std::forward<Args>(args)...);
    }
    return false;
  }

  // Requests. A check returns whether the packet has passed it.
  bool check_start(const RocePacket& packet);
  void pull_back_stray(int64_t position);
  void admit(const RocePacket& packet, int64_t position);
  bool check_order(const RocePacket& packet, const Request* before);
  bool check_size(const RocePacket& packet, Lane* lane);
  bool check_write(const RocePacket& packet, const Request* before, Request& request);
  void check_repeat(const RocePacket& packet, const Request& original);
  Novelty on_old_request(const RocePacket& packet, int64_t position);
  Novelty classify_rewind(const RocePacket& packet, int64_t position, const Request* original);
  void explain_rewind(const RocePacket& packet, int64_t position, const Request* original);
  void end_rnr_wait(const RocePacket& packet, const Nak& nak, const Request* original);

  // Responses.
  void on_ack(const RocePacket& packet, int64_t position);
  void on_sequence_nak(const RocePacket& packet, int64_t position);
  void on_rnr_nak(const RocePacket& packet, int64_t position);
  void on_error_nak(const RocePacket& packet, int64_t position);
  Novelty on_fetched(const RocePacket& packet, int64_t position);
  Novelty on_old_fetched(const RocePacket& packet, int64_t position);
  void check_fetched(const RocePacket& packet, int64_t position, const Request& request);
  void check_msn(const RocePacket& packet);
  /// Acknowledges all before `end`, or returns false and leaves a claim if that is not all sent.
  bool acknowledge(const RocePacket& packet, int64_t end);
  void test_claim(const RocePacket& request, int64_t position);
  void settle_claim(bool believed);
  void retire(Stamp stamp, bool answered = true);
  void report_hole(const Request& next, bool answered);
  void report_capture_gap(Stamp stamp, int64_t begin, int64_t end);
  void miss_responses(const Request& request, int64_t end, Stamp stamp);
  void settle(const Unanswered& responses, bool decided);
  void report_silence();

  RoceContext& context_;
  Ledger& ledger_;
  Lane& lane_;
  const uint32_t* rivals_ = nullptr;
  bool connected_ = false;
  bool disconnected_ = false;
  bool failed_ = false;
  roce::Psn origin_;
  uint32_t mtu_ = 0;
  /// A size that differed from the MTU. If it comes twice in a row, it is the MTU.
  uint32_t odd_mtu_ = 0;
  /// A shorter silence is no time-out. This is half of the shortest one in common use.
  Duration least_timeout_ = 8ms;
  bool retried_early_ = false;

  /// In order of position.
  boost::container::deque<Request> outstanding_;
  Share share_;
  std::optional<Request> retired_;
  /// Each is the position after the highest of its kind.
  int64_t next_ = 0;
  int64_t acknowledged_ = 0;
  int64_t answered_ = 0;
  int64_t holes_end_ = 0;

  /// The latest request packet.
  uint64_t latest_frame_ = 0;
  Duration latest_time_{};
  int64_t latest_position_ = 0;
  Novelty latest_novelty_ = Novelty::kNew;
  /// It may have been a super-packet, whose other packets the snap length hides.
  bool hides_more_ = false;
  /// When the requester's timer was last restarted.
  Duration timer_start_{};
  uint32_t tries_ = 0;
  bool answered_ever_ = false;

  std::optional<Nak> nak_;
  std::optional<Claim> claim_;
  std::vector<Unanswered> unanswered_;
  std::optional<int64_t> resumed_read_;
  uint64_t latest_response_frame_ = 0;
  /// A sequence NAK for a PSN far from all that were sent.
  std::optional<Nak> alien_nak_;

  MsnWindow msn_;
  uint64_t messages_sent_ = 0;
  uint64_t messages_retired_ = 0;
  /// The first packet of the oldest message, and the latest key that the responder has honoured.
  std::optional<Request> message_start_;
  std::optional<uint32_t> good_rkey_;
};

}  // namespace softrnic::check
