#include "stack/memory/gate.hpp"

#include <linux/membarrier.h>
#include <pthread.h>

#include <memory>

#include "stack/base/fair_mutex.hpp"
#include "stack/base/linux.hpp"

namespace softrnic::memory {
namespace {

alignas(64) constinit progress::FairMutex gate_mutex;

/// Unlike the C library's sleeps, this is no cancellation point.
void doze(Duration length) {
  const timespec time{0, length / 1ns};
  syscall(SYS_nanosleep, &time, nullptr);
}

/// Makes each running thread of the process pass a full fence.
bool fence_all_threads() {
  const auto membarrier = [](int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; };
  // Registering takes milliseconds, which a program that leaves its regions alone is spared.
  return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) ||
         (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
          membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED));
}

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
  if (!fence_all_threads()) {
    copies_.stay_stopped = true;
    // A store reaches the other cores long before this.
    for (const Time end = Clock::now() + 1ms; Clock::now() < end;) doze(1ms);
  }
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
