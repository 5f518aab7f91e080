// Bounds the packets that wait at UD and UC QPs for a receive, and says when the link may pause.
#pragma once

#include <cstddef>

#include "stack/base/time.hpp"

namespace softrnic::roce {

/// A full backlog either stops the link from being read, which makes a local sender wait, or drops
/// what comes, as hardware does. A pause also holds up every other QP. So it lasts only while all
/// of them are behind too, or else briefly, for a program that is waiting for a core.
class Backlogs {
 public:
  static constexpr size_t kMostPerQp = 4 << 20;
  static constexpr size_t kMostInAll = 32 << 20;
  static constexpr Duration kBriefPause = 8ms;

  /// One QP's share.
  class Account {
    friend class Backlogs;
    bool is_full() const { return bytes_ >= kMostPerQp; }

    size_t bytes_ = 0;
    /// A QP gets one brief pause, until its backlog has drained.
    bool has_paused_ = false;
  };

  /// Returns false if the packet must be dropped. The batch that begins a pause is kept whole.
  bool add(Account& account, size_t size, Time now) {
    const bool was_full = account.is_full();
    if ((was_full || bytes_ >= kMostInAll) && !may_pause_) return false;
    if (account.bytes_ == 0) ++qps_behind_;
    account.bytes_ += size;
    bytes_ += size;
    if (was_full || !account.is_full()) return true;
    ++qps_full_;
    if (!account.has_paused_) {
      account.has_paused_ = may_pause_ = true;
      brief_pause_end_ = now + kBriefPause;
    }
    return true;
  }

  void remove(Account& account, size_t size) {
    const bool was_full = account.is_full();
    account.bytes_ -= size;
    bytes_ -= size;
    if (was_full && !account.is_full()) --qps_full_;
    if (account.bytes_ != 0) return;
    --qps_behind_;
    account.has_paused_ = false;
  }

  /// `receivers` counts all that the link brings packets for. A QP that is behind asks for a turn
  /// every few microseconds, so a call in each round ends a pause in time.
  void review(size_t receivers, Time now) {
    may_pause_ = qps_behind_ != 0 && (qps_behind_ == receivers || now < brief_pause_end_);
  }
  bool needs_review() const { return qps_behind_ != 0 || may_pause_; }

  bool pauses_link() const { return may_pause_ && (qps_full_ != 0 || bytes_ >= kMostInAll); }
  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
  size_t qps_behind_ = 0;
  size_t qps_full_ = 0;
  bool may_pause_ = false;
  Time brief_pause_end_ = kAtOnce;
};

}  // namespace softrnic::roce
