// Decides whether the program drives its shard, or the progress thread does.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "stack/base/relaxed.hpp"
#include "stack/base/time.hpp"

namespace softrnic::progress {

/// The program takes over after a few calls in a row, and stays in charge until it pauses. The
/// progress thread asks without the lock, so that it never disturbs a poller.
class Takeover {
 public:
  static constexpr uint32_t kCalls = 8;
  static constexpr Duration kPause = 20us;
  /// Posts keep a poller in charge between its polls, but they receive nothing.
  static constexpr Duration kLongestWithoutPoll = 1ms;

  /// Both times are multiplied by the machine's `slowness`.
  explicit Takeover(int slowness = 1) : slowness_(slowness) {}

  /// The program is inside a call that drives the shard, from the one to the other.
  void begin_call() { last_call_ = kNever; }
  void end_call(Time now) { last_call_ = now; }
  Time last_call() const { return last_call_; }
  Time last_poll() const { return last_poll_; }

  /// However long a poll takes, as one that sends a burst on a slow machine does, it is no pause.
  void begin_poll() {
    count(1);
    last_poll_ = kNever;
    begin_call();
  }
  void end_poll(Time now) {
    last_poll_ = now;
    end_call(now);
  }
  /// A thread of the program sleeps on the link, and so takes over at once.
  void begin_watch(Time now) {
    count(kCalls);
    last_poll_ = now;
    begin_call();
  }
  /// The spinning thread has found that the program took the lock between two of its turns. Such a
  /// program waits for the lock at each call, and may never find its CQ empty.
  void on_contention(Time now) {
    count(1);
    if (last_call() < now) end_call(now);
  }
  void on_asleep() { calls_.store(0); }
  bool has_begun() const { return calls_.load() != 0; }
  bool is_complete() const { return calls_.load(std::memory_order_relaxed) == kCalls; }

  /// Ends the takeover if the program has paused, and says so. Waking may itself have held the
  /// program up, above all on its own core. So a look counts from when it was due, and a program
  /// gets more time the longer the thread's `nap` has grown.
  bool lapses(Time looked_at, Duration nap) {
    if (last_call() >= looked_at - std::max(slowness_ * kPause, nap / 4) &&
        last_poll() >= looked_at - slowness_ * kLongestWithoutPoll) {
      return false;
    }
    calls_.store(0, std::memory_order_relaxed);
    return true;
  }

 private:
  void count(uint32_t calls) {
    calls_.store(std::min(calls_.load(std::memory_order_relaxed) + calls, kCalls),
                 std::memory_order_relaxed);
  }

  int slowness_;
  Relaxed<Time> last_call_;
  Relaxed<Time> last_poll_;
  std::atomic<uint32_t> calls_{0};
};

}  // namespace softrnic::progress
