#include "tests/world/end.hpp"

#include "stack/base/log.hpp"
#include "tests/world/require.hpp"

namespace softrnic::world {
namespace {

/// How long a RoCE program with nothing left to send waits to hear that its peer has gone.
constexpr Duration kLoneliness = 20s;

}  // namespace

End::End(const Setting& setting, Queues& queues, Lane& out, Lane& in, bool active)
    : setting_(setting),
      queues_(queues),
      out_(out),
      in_(in),
      handshake_(setting.agenda, setting.causes, queues, setting.terms, active),
      manner_(setting.dice.pick({Manner::kDisconnect, Manner::kDisconnect, Manner::kFail,
                                 Manner::kReset, Manner::kReset, Manner::kDestroyQpFirst,
                                 Manner::kDestroyIdFirst})),
      mishap_after_(setting.dice.below(out.length() + 1)),
      mishap_delay_(setting.dice.up_to(mishap_after_ == 0 ? 30ms : 1ms)) {
  if (!setting.dice.one_in(5)) return;
  mishap_ = setting.dice.pick({Mishap::kLeave, Mishap::kLeave, Mishap::kLeave, Mishap::kLoseLocal,
                               Mishap::kLoseTarget, Mishap::kLoseReceives, Mishap::kDrain});
}

void End::poll() {
  handshake_.take_events();
  while (const auto completion = queues_.poll()) {
    Lane::is_receive(*completion) ? in_.on_receive(*completion) : out_.on_send(*completion);
  }
  for (const ibv_event_type event : queues_.take_events()) on_event(event);
}

void End::on_event(ibv_event_type event) {
  if (event == IBV_EVENT_SQ_DRAINED) {
    has_drained_ = true;
  } else if (event == IBV_EVENT_QP_ACCESS_ERR || event == IBV_EVENT_QP_REQ_ERR) {
    setting_.causes.explain_refusal("a QP reports a bad request");
  } else if (event == IBV_EVENT_QP_FATAL) {
    if (!is_finished()) setting_.causes.explain("a QP reports a fatal error");
  } else {
    require(event == IBV_EVENT_QP_LAST_WQE_REACHED && queues_.shares_receives(),
            "a QP reports event {}", unsigned(event));
  }
}

void End::act(const End& peer) {
  if (stage_ == Stage::kDisconnecting && handshake_.has_ended()) vanish();
  if (stage_ != Stage::kWorking) return;
  if (has_reason_to_leave(peer)) return leave();
  in_.post_receives(setting_.agenda);
  handshake_.act();
  if (std::exchange(has_drained_, false)) queues_.move_to(IBV_QPS_RTS);
  if (handshake_.is_connected()) out_.post_sends(setting_.agenda);
  meet_mishap();
}

void End::meet_mishap() {
  if (mishap_ == Mishap::kNone || out_.posted() < mishap_after_) return;
  mishap_at_ = std::min(mishap_at_, setting_.agenda.now() + mishap_delay_);
  if (!setting_.agenda.has_come(mishap_at_)) return;
  const Mishap mishap = std::exchange(mishap_, Mishap::kNone);
  log(LogLevel::kInfo, "QP {:#x} meets mishap {}", queues_.qp().number(), unsigned(mishap));
  if (mishap == Mishap::kLeave) {
    setting_.causes.add_ending();
    leave();
  } else if (mishap == Mishap::kDrain) {
    if (setting_.site.roce && queues_.qp().state() == IBV_QPS_RTS) queues_.move_to(IBV_QPS_SQD);
  } else {
    setting_.causes.add_misuse();
    Buffer& lost = mishap == Mishap::kLoseLocal    ? out_.local_buffer()
                   : mishap == Mishap::kLoseTarget ? in_.target_buffer()
                                                   : in_.receive_buffer();
    lost.deregister();
  }
}

bool End::has_reason_to_leave(const End& peer) {
  if (handshake_.has_ended() || queues_.qp().state() == IBV_QPS_ERR) {
    if (!is_finished()) setting_.causes.explain("the connection ends with work left");
    return true;
  }
  // A program that only sends need not wait: what has completed must still arrive.
  if (is_finished() && (peer.is_finished() || in_.length() == 0)) return true;
  if (peer.left_at_ == kNever) return false;
  if (handshake_.is_unasked()) return true;

  // TCP always tells of a peer that has gone. The IB CM may lose its only DREQ.
  if (!setting_.site.roce || !handshake_.is_connected() || !out_.has_sent_all() ||
      !setting_.agenda.has_come(peer.left_at_ + kLoneliness)) {
    return false;
  }
  require(!setting_.terms.by_cm || setting_.causes.has_lost_frames_since(peer.left_at_),
          "the CM does not tell that the peer has gone");
  return true;
}

void End::leave() {
  log(LogLevel::kInfo, "QP {:#x} leaves in manner {}", queues_.qp().number(), unsigned(manner_));
  left_at_ = setting_.agenda.now();
  if (manner_ == Manner::kDestroyIdFirst) handshake_.destroy_ids();
  if (manner_ == Manner::kDisconnect || manner_ == Manner::kFail) queues_.move_to(IBV_QPS_ERR);
  poll();
  const bool flushed = queues_.qp().state() == IBV_QPS_ERR;
  out_.stop_sending(flushed);
  in_.stop_receiving(flushed);
  if (manner_ == Manner::kReset) queues_.move_to(IBV_QPS_RESET);
  if (manner_ >= Manner::kDestroyQpFirst) queues_.destroy_qp();
  if (manner_ != Manner::kDisconnect || !handshake_.disconnect()) return vanish();
  stage_ = Stage::kDisconnecting;
  setting_.agenda.wake_by(kAtOnce);
}

void End::vanish() {
  handshake_.destroy_ids();
  stage_ = Stage::kGone;
  setting_.agenda.wake_by(kAtOnce);
}

}  // namespace softrnic::world
