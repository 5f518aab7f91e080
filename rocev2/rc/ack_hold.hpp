// Decides when an ACK should wait for the program's reply and leave just ahead of it.
#pragma once

#include <algorithm>

#include "stack/base/time.hpp"

namespace softrnic::roce {

/// In a ping-pong, holding halves the sends, and lets the peer take the reply from the same poll
/// that completes its request. Any other traffic gets its ACKs at once.
class AckHold {
 public:
  static constexpr Duration kLongest = 50us;

  void on_message(Time now) {
    if (!replied_) prompt_replies_ = 0;
    replied_ = false;
    released_ = false;
    arrival_ = now;
  }

  /// The times are multiplied by the machine's `slowness`.
  void on_own_request(Time now, int slowness) {
    longest_ = slowness * kLongest;
    if (replied_ || now > arrival_ + kLeeway * longest_) return;
    replied_ = true;
    if (is_trusted()) replies_to_trust_ = kLeastReplies;
    prompt_replies_ = std::min(prompt_replies_ + 1, replies_to_trust_);
  }

  /// The QP has had a turn, in which any ACK that was due has left.
  void on_turn(Time now) {
    if (!expects_reply() || now < until()) return;
    prompt_replies_ = 0;
    replies_to_trust_ = std::min(2 * replies_to_trust_, kMostReplies);
  }

  /// The ACK for the latest message is not to wait.
  void release() { released_ = true; }

  Time until() const { return expects_reply() ? arrival_ + longest_ : kAtOnce; }

 private:
  /// An ACK that leaves alone delays the reply by the time of its own send, and that can be longer
  /// than a hold. So a reply may be this much later, and only a wait in vain counts against it.
  static constexpr int kLeeway = 4;
  static constexpr int kLeastReplies = 2;
  static constexpr int kMostReplies = 256;

  bool is_trusted() const { return prompt_replies_ == replies_to_trust_; }
  bool expects_reply() const { return is_trusted() && !replied_ && !released_; }

  Time arrival_;
  Duration longest_ = kLongest;
  int prompt_replies_ = 0;
  int replies_to_trust_ = kLeastReplies;
  bool replied_ = true;
  bool released_ = false;
};

}  // namespace softrnic::roce
