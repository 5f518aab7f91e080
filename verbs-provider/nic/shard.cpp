#include "verbs-provider/nic/shard.hpp"

#include "stack/base/error.hpp"
#include "stack/progress/slow_task.hpp"
#include "verbs-provider/nic/backend.hpp"
#include "verbs-provider/nic/misplacing_task.hpp"

namespace softrnic::provider {

struct Shard::Running {
  Running(std::unique_ptr<Backend> opened, const Settings& settings) : backend(std::move(opened)) {
    if (settings.timer_stretch != 1)
      task = &slow.emplace(*task, settings.timer_stretch, Clock::now());
    if (settings.fault && settings.fault->misplace != Duration())
      task = &misplacing.emplace(*task, settings.fault->misplace);
  }

  std::unique_ptr<Backend> backend;
  std::optional<progress::SlowTask> slow;
  std::optional<MisplacingTask> misplacing;
  progress::Task* task = &backend->task();
};

Shard::Shard(size_t index) : tied_shards_(1U << index), worker_(index) {}

Shard::~Shard() = default;

void Shard::refuse_inherited() {
  refuse(EIO, "the device had queues before a fork; open it again in the child");
}

Backend& Shard::backend() const { return *running_->backend; }

void Shard::start(std::unique_ptr<Backend> backend, const Settings& settings) {
  auto running = std::make_unique<Running>(std::move(backend), settings);
  constexpr Duration kSanitizersOverhead = 1700ns;
  const bool is_observed = settings.sanitize || !settings.trace.empty() ||
                           !settings.capture.empty() || !settings.flight_recorder.empty();
  worker_.start(*running->task,
                {.poll_core = settings.poll_core(index()),
                 .post_overhead = settings.sanitize ? kSanitizersOverhead : Duration(),
                 .makes_system_calls = !settings.dpdk || is_observed});
  running_ = std::move(running);
}

void Shard::close() {
  worker_.forget_task();
  worker_.use_mutex(worker_.own_mutex());
  running_.reset();
  next_tied_ = this;
  tied_shards_ = 1U << index();
}

// The lock of the lowest shard serves, so that locks are still taken in rising order.
void Shard::tie_to(Shard& other) {
  if ((tied_shards_ & other.tied_shards_) != 0) return;
  log(LogLevel::kInfo, "shards {} and {} now share a lock, since one object is used on both",
      index(), other.index());
  const bool is_lower = std::countr_zero(tied_shards_) < std::countr_zero(other.tied_shards_);
  progress::BiasedMutex& mutex = (is_lower ? *this : other).worker_.mutex();
  const uint32_t all = tied_shards_ | other.tied_shards_;
  std::swap(next_tied_, other.next_tied_);
  Shard* each = this;
  do {
    each->worker_.use_mutex(mutex);
    each->tied_shards_ = all;
    each = each->next_tied_;
  } while (each != this);
}

}  // namespace softrnic::provider
