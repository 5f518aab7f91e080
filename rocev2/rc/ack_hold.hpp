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
    if (replied_ || now > arrival_ + longest_) return;
    replied_ = true;
    prompt_replies_ = std::min(prompt_replies_ + 1, kRepliesToTrust);
  }

  /// The ACK for the latest message is not to wait.
  void release() { released_ = true; }

  Time until() const {
    const bool expects_reply = prompt_replies_ == kRepliesToTrust && !replied_ && !released_;
    return expects_reply ? arrival_ + longest_ : kAtOnce;
  }

 private:
  static constexpr int kRepliesToTrust = 2;

  Time arrival_;
  Duration longest_ = kLongest;
  int prompt_replies_ = 0;
  bool replied_ = true;
  bool released_ = false;
};

}  // namespace softrnic::roce
