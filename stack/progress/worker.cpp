#include "stack/progress/worker.hpp"

#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "stack/base/error.hpp"
#include "stack/base/linux.hpp"
#include "stack/base/log.hpp"
#include "stack/base/poll.hpp"
#include "stack/base/thread.hpp"
#include "stack/base/uninterrupted.hpp"
#include "stack/progress/checkups.hpp"
#include "stack/progress/courtesy.hpp"
#include "stack/progress/priority.hpp"

namespace softrnic::progress {
namespace {

/// A peer that never stops must not keep a shard catching up.
constexpr int kMostRoundsToCatchUp = 256;

[[gnu::tls_model("initial-exec")]] constinit thread_local Courtesy courtesy;
[[gnu::tls_model("initial-exec")]] constinit thread_local long preemptions = 0;

/// Returns when the thread has its core back.
Time offer_core(Time now) {
  sched_yield();
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  const Time end = Clock::now();
  courtesy.on_offered(now, end, std::exchange(preemptions, usage.ru_nivcsw) != usage.ru_nivcsw);
  return end;
}

}  // namespace

void Worker::start(Task& task, const Setup& setup) {
  const std::optional<unsigned>& poll_core = setup.poll_core;
  wake_up_ = Descriptor(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd"));
  pinned_ = poll_core.has_value();
  stopping_ = false;
  thread_id_ = 0;
  link_is_polled_ = task.descriptor() < 0;
  thread_ = start_thread("softrnic", [this] { run(); });
  task_ = &task;
  deadline_ = kAtOnce;
  makes_system_calls_ = setup.makes_system_calls;
  batching_ = Batching(link_is_polled_, setup.post_overhead);
  if (!poll_core) {
    thread_id_.wait(0);
    return set_progress_thread(shard_, thread_id_);
  }
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(*poll_core, &core);
  if (const int error = pthread_setaffinity_np(thread_.native_handle(), sizeof core, &core)) {
    log(LogLevel::kError, "--poll-core {}: cannot pin the progress thread: {}", *poll_core,
        describe_errno(error));
  }
}

void Worker::stop() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  wake_thread();
  thread_.join();
  set_progress_thread(shard_, 0);
}

void Worker::forget_task() {
  task_ = nullptr;
  wake_up_ = {};
}

// On any thread.

// The shard has been tied to another while the thread was waiting.
[[gnu::cold, gnu::noinline]] void Worker::follow_mutex(BiasedMutex* taken) {
  for (; taken != mutex_; taken->lock()) std::exchange(taken, mutex_)->unlock();
}

Worker::Round Worker::run_round(Time now, bool is_the_threads) {
  while (Alarm* const due = alarms_.pop_due(now)) due->on_alarm(now);
  Round round;
  if (batching_.on_poll()) {
    round.sent = transmit(now);
    // Only a program that streams its posts gains more from the bias than others lose by it.
    if (!is_the_threads) mutex().request_bias();
  }
  exchange(round, now);
  // A polled link is due at once if the task has answered itself.
  if (link_is_polled_ && deadline_ == kAtOnce) exchange(round, now);
  if (reply_wait_.is_watching())
    reply_wait_.on_round(task_->requests_received(), is_the_threads, now);
  return round;
}

void Worker::exchange(Round& round, Time now) {
  const size_t received = task_->receive(now);
  round.received += received;
  if (received != 0 || deadline_ <= now) round.sent += transmit(now);
}

size_t Worker::transmit(Time now) {
  const size_t packets = task_->transmit(now);
  deadline_ = task_->next_deadline();
  return packets;
}

void Worker::catch_up(Time now) {
  for (int round = 0; task_ != nullptr && round < kMostRoundsToCatchUp; ++round) {
    if (task_->receive(now) == 0) return;
    transmit(now);
  }
}

void Worker::set_alarm(Alarm& alarm, Time deadline) {
  alarms_.wake_by(alarm, deadline);
  if (deadline < asleep_until_.get()) wake_thread();
}

Time Worker::sleep_limit(Time now) const {
  const Time deadline = std::min(deadline_, alarms_.next_deadline());
  if (!link_is_polled_ && task_->descriptor() >= 0) return deadline;
  return std::min(deadline, now + idling_.nap(now));
}

[[gnu::noinline]] void Worker::wake_thread() {
  const Uninterrupted uninterrupted;
  asleep_until_ = kAtOnce;
  eventfd_write(wake_up_.get(), 1);
}

// On the program's threads.

[[gnu::flatten, gnu::noinline]] bool Worker::poll() try {
  if (task_ == nullptr) return false;
  const Uninterrupted uninterrupted(makes_system_calls_);
  Time now = Clock::now();
  takeover_.begin_poll();
  is_contended_ = false;
  const auto [received, sent] = run_round(now, false);
  // A poll that has handled a message and its ACK was brief, and the reply should not wait for the
  // clock.
  if (received + sent > 3) now = Clock::now();
  if (received + sent != 0) {
    idling_.on_traffic(now);
    courtesy.on_work(now);
  }
  takeover_.end_poll(now);
  // Left waiting on the link, the thread would be woken by every packet.
  if (takeover_.is_complete() && asleep_until_.get() != kAtOnce) wake_thread();
  wake_thread_if_late(now);
  return received + sent != 0;
} catch (const std::exception&) {
  takeover_.end_poll(Clock::now());
  throw;
}

[[gnu::noinline]] void Worker::give_way() {
  const Time now = takeover_.last_poll();
  // Another thread may have begun a poll meanwhile.
  if (!courtesy.offers(now) || now == kNever) return;
  takeover_.begin_call();
  takeover_.end_call(offer_core(now));
}

std::optional<Worker::Sleep> Worker::begin_watch() {
  if (task_ == nullptr || pinned_ || is_watched_ || task_->descriptor() < 0) return std::nullopt;
  const Time now = Clock::now();
  task_->release_held();
  deadline_ = task_->next_deadline();
  if (batching_.on_poll() || deadline_ <= now) transmit(now);
  is_watched_ = true;
  program_watches_ = true;
  takeover_.begin_watch(now);
  if (asleep_until_.get() != kAtOnce) wake_thread();
  return Sleep{std::min(deadline_, alarms_.next_deadline()), task_->descriptor()};
}

void Worker::on_asleep() {
  program_watches_ = false;
  takeover_.on_asleep();
  if (napping_.exchange(false)) wake_thread();
}

void Worker::flush() {
  if (task_ == nullptr) return;
  task_->release_held();
  transmit_now(Clock::now());
}

void Worker::loop_back() {
  if (task_ != nullptr) task_->loop_back(Clock::now());
}

[[gnu::noinline]] void Worker::transmit_now(Time now) {
  const Uninterrupted uninterrupted(makes_system_calls_);
  takeover_.begin_call();
  if (const size_t sent = transmit(now); sent != 0) {
    if (sent > 1 || makes_system_calls_) now = Clock::now();
    idling_.on_traffic(now);
    courtesy.on_work(now);
  }
  batching_.on_sent(now);
  takeover_.end_call(now);
  wake_thread_if_late(now);
}

void Worker::wake_thread_if_late(Time now) {
  const Time asleep_until = asleep_until_;
  if (asleep_until == kAtOnce) return;
  if (sleep_limit(now) < asleep_until || task_->descriptor() != thread_watches_) wake_thread();
}

// On the progress thread.

void Worker::run() {
  thread_id_ = thread_id();
  thread_id_.notify_one();
  prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0);  // Valgrind checks all five arguments.
  Checkups checkups(slowness());
  for (Time nap_end = kNever; !stopping_;) {
    const Time now = Clock::now();
    if (!program_is_polling(std::min(now, std::exchange(nap_end, kNever)), checkups.interval())) {
      checkups.restart();
      const Sleep sleep = take_turn(now);
      if (sleep.until != kAtOnce) {
        sleep_until(sleep.until, sleep.descriptor);
      } else if (!pinned_ && spare_core_.is_confined() && courtesy.offers(now)) {
        offer_core(now);
      }
      asleep_until_ = kAtOnce;
    } else if (pinned_) {
      while (Clock::now() < now + Takeover::kPause / 4) {
      }
    } else {
      napping_ = true;
      if (takeover_.has_begun()) sleep_until(nap_end = now + checkups.interval(), -1);
      napping_ = false;
      checkups.on_look([this] { return spare_core_.time_taken_from_program(); });
    }
  }
}

bool Worker::program_is_polling(Time looked_at, Duration nap) {
  if (takeover_.lapses(looked_at, nap)) program_watches_ = false;
  return takeover_.is_complete();
}

// With one core, whatever answers a packet needs that core, and the kernel wakes us for the next.
bool Worker::may_spin(Time now) {
  return spare_core_.available(now) && !outranks_program() &&
         (link_is_polled_ || !spare_core_.is_confined());
}

Worker::Sleep Worker::take_turn(Time now) try {
  const bool has_spare_core = !pinned_ && may_spin(now);
  const std::lock_guard held(*this);
  if (stopping_) return {};
  // The program may have had the lock meanwhile, and time must not run backwards.
  now = Clock::now();
  deadline_ = task_->next_deadline();
  const auto [received, sent] = run_round(now, true);
  if (received + sent != 0) {
    idling_.on_traffic(now);
    courtesy.on_work(now);
  }
  if (received != 0) crowding_.on_traffic(now);
  if (std::exchange(entries_, 0) > 1 && spinning_) {
    is_contended_ = true;
    takeover_.on_contention(Clock::now());
  }

  const Time limit = sleep_limit(now);
  const bool spins = pinned_ || (has_spare_core && idling_.spins(now));
  if (std::exchange(spinning_, spins) && !spins && idling_.spins_longest()) {
    crowding_.on_spin_in_vain(now);
  }
  if (spins || limit <= now) return {};
  // A polled link gives no sign that more is queued than one burst took.
  if (received > 1 && link_is_polled_) return {};
  asleep_until_ = limit;
  return {limit, thread_watches_ = task_->descriptor()};
} catch (const std::bad_alloc&) {
  log(LogLevel::kError, "out of memory; a packet or an event may be lost");
  return {now + Idling::kLongestNap};
}

void Worker::sleep_until(Time deadline, int descriptor) {
  std::array<pollfd, 2> watched{{{wake_up_.get(), POLLIN, 0}, {descriptor, POLLIN, 0}}};
  poll_until(watched, deadline);
  eventfd_t count = 0;
  if (watched[0].revents != 0) eventfd_read(wake_up_.get(), &count);
}

}  // namespace softrnic::progress
