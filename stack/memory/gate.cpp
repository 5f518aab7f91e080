#include "stack/memory/gate.hpp"

#include <pthread.h>

#include <memory>

#include "stack/base/fair_mutex.hpp"
#include "stack/base/fence.hpp"

namespace softrnic::memory {
namespace {

alignas(64) constinit progress::FairMutex gate_mutex;

}  // namespace

Gate::Gate() {
  if (outermost_) gate_mutex.lock();
}

Gate::~Gate() {
  if (!outermost_) return;
  if (copies_.stopped && !copies_.stay_stopped) copies_.stopped = false;
  gate_mutex.unlock();
  own_.is_inside = false;
}

// After the fence, a copy either shows as running or has seen that it is stopped.
void Gate::stop_copies() {
  if (copies_.stopped.exchange(true)) return;
  if (!fence_all_threads()) copies_.stay_stopped = true;
  for (const Lane& lane : lanes_) {
    while (lane.running) doze(1us);
  }
}

void Gate::await_other_lanes() {
  if (!copies_.has_several_lanes) return;
  const Gate gate;
  stop_copies();
}

void Gate::reset_in_child() {
  std::construct_at(&gate_mutex);
  for (Lane& lane : lanes_) lane.running = false;
  after_fork();
}

}  // namespace softrnic::memory
