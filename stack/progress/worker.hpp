// Drives a task: on the program's threads while they call, and on a thread of its own otherwise.
#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "stack/base/biased_mutex.hpp"
#include "stack/base/descriptor.hpp"
#include "stack/base/relaxed.hpp"
#include "stack/base/slowness.hpp"
#include "stack/base/timers.hpp"
#include "stack/memory/gate.hpp"
#include "stack/memory/signal_deferral.hpp"
#include "stack/progress/batching.hpp"
#include "stack/progress/crowding.hpp"
#include "stack/progress/idling.hpp"
#include "stack/progress/reply_wait.hpp"
#include "stack/progress/spare_core.hpp"
#include "stack/progress/takeover.hpp"
#include "stack/progress/task.hpp"

namespace softrnic::progress {

struct Alarm : Timer {
  virtual ~Alarm() = default;
  virtual void on_alarm(Time now) = 0;
};

/// One lock guards the task and every verbs object under it. Unless a method says otherwise, its
/// caller holds that lock.
class Worker {
 public:
  explicit Worker(size_t shard = 0) : shard_(shard) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  size_t shard() const { return shard_; }

  void lock() {
    BiasedMutex* const taken = mutex_;
    taken->lock();
    if (taken != mutex_) [[unlikely]]
      follow_mutex(taken);
    memory::Gate::use_lane(lane_);
    ++entries_;
  }
  void unlock() { mutex().unlock(); }

  BiasedMutex& mutex() const { return *mutex_.get(); }
  BiasedMutex& own_mutex() { return own_mutex_; }
  /// From now on the lock is that mutex. The caller holds it as well as the present one.
  void use_mutex(BiasedMutex& mutex) { mutex_ = &mutex; }

  struct Setup {
    /// The progress thread is pinned to this core, and never sleeps.
    std::optional<unsigned> poll_core;
    /// Each post takes this much longer than usual.
    Duration post_overhead{};
    /// If this is false, the task makes its few system calls `Uninterrupted` itself.
    bool makes_system_calls = true;
  };
  void start(Task& task, const Setup& setup);
  /// The progress thread takes no further turn.
  void retire() { stopping_ = true; }
  /// Ends the progress thread. The caller does not hold the lock.
  void stop();
  /// After `stop`, lets go of the task, so that another may be started.
  void forget_task();
  /// Makes the progress thread look again, as when the task's descriptor has changed.
  void wake_thread();
  /// Something other than a post or a packet may have given the task work.
  void forget_deadline() { deadline_ = kAtOnce; }

  /// The program has found a CQ empty, or has polled one while `wants_poll`. Returns whether any
  /// packet has moved.
  bool poll();
  /// A CQ may never be empty: on iWARP a post may complete as it leaves, and the progress thread
  /// may keep ahead of the program.
  bool wants_poll() const { return batching_.is_streaming() || is_contended_ || awaits_reply(); }
  /// The program had better go on polling than be given its completions.
  bool awaits_reply() const { return reply_wait_.waits(); }
  /// A poll was in vain, so another thread may get the core. The caller has given up the lock.
  void give_way();

  void on_posted(Batching::Post post) {
    const bool is_driven = asleep_until_.get() == kAtOnce && !stopping_ && !is_watched_;
    Time now = kAtOnce;
    if (batching_.holds(post, is_driven, [&now] { return now = Clock::now(); })) return;
    transmit_now(now != kAtOnce ? now : Clock::now());
  }
  /// Whether the latest post waits in a batch that this thread may add to by `join_batch`.
  bool can_offer_batch() const { return batching_.is_holding() && mutex().is_biased(); }
  /// That post must have woken the `queue`.
  void offer_batch(const void* queue) { mutex().leave_mark(queue); }
  /// Calls `post()` and returns true if the batch has room, nothing else has happened since it was
  /// offered, and `can_post()` holds. The post must be none that `is_awaited`. The caller does not
  /// hold the lock.
  bool join_batch(const void* queue, auto can_post, auto post) {
    return mutex().resume<memory::DeferSignals>(queue, [&] {
      if (!batching_.has_room() || !can_post()) return false;
      batching_.hold();
      post();
      return true;
    });
  }
  /// The latest post was a WRITE, to an empty queue.
  void on_lone_write() {
    reply_wait_.on_lone_write(task_->requests_received(), takeover_.last_call());
  }
  /// The program has asked for an event, so it is about to stop polling. Needs no lock.
  void on_armed() {
    if (!program_watches_) on_asleep();
  }
  /// A thread of the program sleeps, and leaves the link to others. Needs no lock.
  void on_asleep();

  struct Sleep {
    Time until = kAtOnce;
    int descriptor = -1;
  };
  /// A thread that must sleep anyway may watch the link for this long, which saves waking two.
  static constexpr Duration kLongestWatch = Idling::kLongestNap * 3 / 4;
  /// Returns what the thread is to wait for without the lock, or nothing if it may not watch.
  std::optional<Sleep> begin_watch();
  void end_watch() {
    is_watched_ = false;
    takeover_.end_call(Clock::now());
  }

  /// Sends what is being held back or batched, as before a QP goes away.
  void flush();
  /// Lets other shards have what this one has sent them.
  void loop_back();
  /// Takes in what has arrived by now. The task must not be running.
  void catch_up(Time now);
  /// Calls the alarm, under the lock, no later than `deadline`.
  void set_alarm(Alarm& alarm, Time deadline);

 private:
  struct Round {
    size_t received = 0;
    size_t sent = 0;
  };

  void follow_mutex(BiasedMutex* taken);
  Round run_round(Time now, bool is_the_threads);
  void exchange(Round& round, Time now);
  size_t transmit(Time now);
  void transmit_now(Time now);
  void wake_thread_if_late(Time now);
  bool program_is_polling(Time looked_at, Duration nap);
  Time sleep_limit(Time now) const;
  void run();
  /// Runs one round on the progress thread. Returns how the thread may sleep afterwards.
  Sleep take_turn(Time now);
  bool may_spin(Time now);
  void sleep_until(Time deadline, int descriptor);

  BiasedMutex own_mutex_;
  Relaxed<BiasedMutex*> mutex_{&own_mutex_};
  size_t shard_;
  memory::Gate::Lane* lane_ = memory::Gate::lane_of(shard_);
  Task* task_ = nullptr;
  /// What the task gave as its next deadline when it last ran.
  Time deadline_ = kAtOnce;
  TimerQueue<Alarm> alarms_;
  bool pinned_ = false;
  bool link_is_polled_ = false;
  bool makes_system_calls_ = true;
  bool is_watched_ = false;
  /// The lock has been taken this often since the progress thread's last turn.
  uint32_t entries_ = 0;
  /// The spinning thread has met the program at the lock since the program last polled.
  bool is_contended_ = false;
  /// The progress thread sleeps on this descriptor.
  int thread_watches_ = -1;
  Batching batching_;
  Idling idling_;
  ReplyWait reply_wait_;

  // The progress thread reads these without the lock, so that it never disturbs a poller.
  Takeover takeover_{slowness()};
  /// kAtOnce unless the thread is waiting for the link.
  Relaxed<Time> asleep_until_;
  std::atomic<bool> napping_{false};
  /// The program has watched the link since it last paused.
  Relaxed<bool> program_watches_;
  Relaxed<bool> stopping_;

  SpareCore spare_core_;
  Crowding crowding_;
  bool spinning_ = false;

  Descriptor wake_up_;
  std::atomic<pid_t> thread_id_{0};
  std::thread thread_;
};

}  // namespace softrnic::progress
