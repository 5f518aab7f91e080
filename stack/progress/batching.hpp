// Decides whether a post leaves at once, or waits for more to share its trip through the link.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "stack/base/time.hpp"

namespace softrnic::progress {

/// A few requests, in flight or in quick succession, look like an exchange and leave at once. More
/// look like a stream, whose posts wait for a full batch or for the next poll.
class Batching {
 public:
  static constexpr size_t kPostsInAStream = 4;
  static constexpr Duration kRapidPostGap = 300ns;
  /// On a polled link the gap includes the sending of a lone packet.
  static constexpr Duration kRapidPolledGap = 500ns;
  /// A longer batch would leave the peer idle.
  static constexpr size_t kLongestBatch = 48;

  /// An `overhead` in each post must not make a stream look like an exchange.
  explicit Batching(bool link_is_polled = false, Duration overhead = {})
      : rapid_gap_((link_is_polled ? kRapidPolledGap : kRapidPostGap) + overhead) {}

  struct Post {
    /// The send queue held this many work requests before.
    size_t backlog = 0;
    /// The program will wait for this one, which it has signalled after others that it has not.
    bool is_awaited = false;
  };

  /// Returns whether the post is to wait. That is for a shard that somebody `is_driving` anyway.
  /// `clock` is read only where the counts leave a doubt.
  template <typename ReadClock>
  bool holds(Post post, bool is_driving, ReadClock clock) {
    ++posts_;
    if (is_driving && (waiting_ != 0 || post.backlog >= kPostsInAStream || had_long_run_)) {
      if (++waiting_ < (post.is_awaited ? 2 * kPostsInAStream : kLongestBatch)) return true;
      is_streaming_ = rapid_posts_ >= kPostsInAStream;
      return false;
    }
    rapid_posts_ = clock() < last_sent_ + rapid_gap_ ? std::min(rapid_posts_ + 1, kMostRapidPosts)
                                                     : rapid_posts_ / 2;
    is_streaming_ = rapid_posts_ >= kPostsInAStream;
    waiting_ = is_driving && is_streaming_ ? 1 : 0;
    return waiting_ != 0;
  }

  bool is_holding() const { return waiting_ != 0; }
  /// Where posts are being held: whether `holds` would hold one more that is not awaited, and what
  /// it would do then.
  bool has_room() const { return waiting_ < kLongestBatch - 1; }
  void hold() {
    ++posts_;
    ++waiting_;
  }

  /// What was waiting has left. The gap to the next post counts from `now`.
  void on_sent(Time now) {
    waiting_ = 0;
    last_sent_ = now;
  }

  /// The program polls, or the progress thread runs in its place. Returns whether posts wait.
  bool on_poll() {
    if (posts_ != 0) had_long_run_ = std::exchange(posts_, 0) >= kLongRun;
    is_streaming_ = false;
    return std::exchange(waiting_, 0) != 0;
  }

  /// Whether posts have been rapid since the last poll.
  bool is_streaming() const { return is_streaming_; }

 private:
  static constexpr size_t kMostRapidPosts = 4 * kPostsInAStream;
  /// After this many posts between two polls, the next post is taken to begin as many.
  static constexpr size_t kLongRun = 4 * kPostsInAStream;

  Duration rapid_gap_;
  size_t waiting_ = 0;
  size_t posts_ = 0;
  /// The count rises with each post that closely follows another, and halves with any other.
  size_t rapid_posts_ = 0;
  Time last_sent_;
  bool had_long_run_ = false;
  bool is_streaming_ = false;
};

}  // namespace softrnic::progress
