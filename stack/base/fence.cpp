#include "stack/base/fence.hpp"

#include <linux/membarrier.h>

#include <ctime>

#include "stack/base/linux.hpp"
#include "stack/base/relaxed.hpp"

namespace softrnic {
namespace {

constinit Relaxed<bool> is_prepared;

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

void prepare_fences() { is_prepared = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED); }

bool are_fences_prepared() { return is_prepared; }

bool fence_all_threads() {
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return true;
  prepare_fences();
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return true;
  // A store reaches the other cores long before this.
  for (const Time end = Clock::now() + 1ms; Clock::now() < end;) doze(1ms);
  return false;
}

void doze(Duration length) {
  const timespec time{0, length / 1ns};
  syscall(SYS_nanosleep, &time, nullptr);
}

}  // namespace softrnic
