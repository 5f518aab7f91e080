// Follows the requests that one QP sends and the responses to them, as a bystander can.
#pragma once

#include "tools/check/roce/message_tracker.hpp"
#include "tools/check/roce/packet_rules.hpp"
#include "tools/check/roce/retry_tracker.hpp"

namespace softrnic::check {

/// A request packet that is absent stays a hole until the ends show what became of it: they recover
/// what the network has lost, and acknowledge what only the capture has missed.
class Exchange {
 public:
  Exchange(RoceContext& context, Flow& flow) : qp_{context, flow}, window_(context.outstanding) {}

  /// Takes the values that the CM has settled.
  void connect(roce::Psn first, uint32_t mtu, Duration ack_timeout);
  void disconnect() { qp_.disconnected = true; }
  /// Responses are judged only while `*candidates`, the QPs that they could be meant for, is 1.
  void set_candidates(const uint32_t* candidates) { qp_.candidates = candidates; }

  Arrival on_request(const RocePacket& packet);
  /// The flow must have an opposite by now.
  Arrival on_response(const RocePacket& packet);
  /// Takes the ACK of a flow whose PSNs match no requests, of which there have been `count` alike.
  void on_stray_ack(const RocePacket& packet, uint32_t count) {
    retries_.on_stray_ack(packet, count);
  }
  /// `hears_peer` says that the capture has any packet from the responder's host to ours.
  void finish(bool hears_peer);

  /// Takes a sound request that counts as a second sighting.
  void on_second_sighting(const RocePacket& packet);
  /// Notes a request that repeats the one before it.
  void on_copy() { ++unanswered_repeats_; }
  /// Whether a request that came twice accounts for one more response that does.
  bool explains_repeat() { return unanswered_repeats_ != 0 && unanswered_repeats_-- != 0; }
  bool is_unanswered() const { return retries_.is_unanswered(); }

  /// Whether a request with this PSN awaits its response.
  bool awaits(roce::Psn psn) const { return window_.awaits(psn); }
  /// Whether the packet is better explained by a new connection with the same QP number.
  bool is_restart(const RocePacket& packet) const;

 private:
  /// A response that acknowledges a request which the capture has not shown.
  struct EarlyAck {
    Stamp stamp;
    int64_t position = 0;
    int64_t sent = 0;
    std::string_view label;
    /// Whether to believe the ACK if no request follows, and if requests go on below it.
    bool credible_alone = false;
    bool credible_despite_requests = false;
  };

  struct LatestRequest {
    Stamp stamp;
    /// Whether the packet may be a super-packet, whose other packets the snap length hides.
    bool may_hide_more = false;
  };

  /// What follows a packet that comes behind later ones.
  struct Sequel {
    /// The next packets repeat later ones, so the requester has gone back.
    bool repeats = false;
    /// The responder has yet to ask for the packet.
    bool nak = false;
    /// The packet comes again, and after this time does so at the head of the repeats.
    bool returns = false;
    std::optional<Duration> resend;
  };

  bool has_requests() const { return latest_.stamp.frame != 0; }
  bool may_have_missed() const {
    return latest_.may_hide_more || qp_.context.unusable_since(latest_.stamp.frame);
  }

  bool reopens(const RocePacket& packet, int64_t position, Duration silence) const;
  bool responder_starts_over(const RocePacket& packet, int64_t position) const;

  bool check_starting_psn(const RocePacket& packet);
  void correct_psn_jump(int64_t position);
  void admit(const RocePacket& packet, int64_t position);
  Arrival on_old_request(const RocePacket& packet, int64_t position);
  Arrival classify_repeat(const RocePacket& packet, int64_t position, const SeenRequest* original);
  /// The packet is the first sighting of a position that later ones have passed.
  Arrival classify_filler(const RocePacket& packet, int64_t position);
  bool may_be_a_timers(int64_t position) const;
  Sequel look_behind(const RocePacket& packet, int64_t position);

  void on_acknowledgement(const RocePacket& packet, int64_t position);
  bool lacks_first(const RocePacket& packet, int64_t position) const;
  /// These two take READ responses and atomic ACKs.
  Arrival on_data_response(const RocePacket& packet, int64_t position);
  Arrival on_old_data_response(const RocePacket& packet, int64_t position);
  /// Acknowledges all before `end`. If not all of that is sent, notes an early ACK and fails.
  bool acknowledge(const RocePacket& packet, int64_t end);
  void test_early_ack(const RocePacket& request, int64_t position);
  void settle_early_ack(bool believed);
  void retire(Stamp stamp, bool answered = true);
  void report_hole_before(const SeenRequest& request, bool answered);
  void report_capture_gap(Stamp stamp, int64_t begin, int64_t end);

  RequesterQp qp_;
  RequestWindow window_;
  PacketRules rules_{qp_, window_};
  MessageTracker messages_{qp_, window_};
  MissingResponses missing_{qp_, window_};
  RetryTracker retries_{qp_, window_, missing_};
  /// The first request that the capture shows.
  SeenRequest opening_;
  LatestRequest latest_;
  uint64_t unanswered_repeats_ = 0;
  std::optional<EarlyAck> early_ack_;
  /// The position from which a READ has been asked for again, until its response comes.
  std::optional<int64_t> resumed_read_;
  /// That position lies within the READ.
  bool resumes_part_way_ = false;
  /// The responder has answered such a request with First or Only, as rxe never does.
  bool resumes_with_first_ = false;
  Duration latest_response_time_{};
  int64_t latest_response_ = 0;
};

}  // namespace softrnic::check
