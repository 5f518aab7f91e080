#include "verbs-provider/nic/shards.hpp"

#include <bit>

#include "stack/base/fence.hpp"

namespace softrnic::provider {
namespace {

/// The shards' locks need fences, and the process has only one thread as the library is loaded.
[[gnu::constructor]] void prepare_locks() { prepare_fences(); }

}  // namespace

// The first shard's lock guards the count.
void Shards::lock() {
  for (size_t index = 0; index == 0 || index < count_; ++index)
    shards_[index]->worker().own_mutex().lock();
  on_locked();
}

bool Shards::try_lock_for(Duration limit) {
  for (size_t index = 0; index == 0 || index < count_; ++index) {
    if (shards_[index]->worker().own_mutex().try_lock_for(limit)) continue;
    while (index != 0) shards_[--index]->worker().own_mutex().unlock();
    return false;
  }
  on_locked();
  return true;
}

void Shards::on_locked() {
  memory::Gate::use_lane(memory::Gate::lane_of(0));
  are_all_locked_ = true;
}

void Shards::unlock() {
  are_all_locked_ = false;
  for (const auto& shard : all()) shard->worker().forget_deadline();
  for (size_t index = count_; index-- != 0;) shards_[index]->worker().own_mutex().unlock();
}

void Shards::tell(uint32_t shards, void (progress::Worker::*news)()) const {
  for (; shards != 0; shards &= shards - 1)
    (made(size_t(std::countr_zero(shards))).worker().*news)();
}

std::unique_lock<progress::BiasedMutex> Shards::visit(Shard& from, Shard& other) const {
  progress::BiasedMutex& mutex = other.worker().mutex();
  if (are_all_locked_ || &mutex == &from.worker().mutex()) return {};
  return std::unique_lock(mutex);
}

Shard& Shards::at(size_t index) {
  for (; count_ <= index; ++count_) {
    shards_[count_] = std::make_unique<Shard>(count_);
    shards_[count_]->worker().own_mutex().lock();
    memory::Gate::expect_several_lanes();
  }
  return *shards_[index];
}

void Shards::flush() const {
  for (size_t index = count_; index-- != 0;) {
    shards_[index]->worker().flush();
    if (index != 0) shards_[index]->worker().loop_back();
  }
}

}  // namespace softrnic::provider
