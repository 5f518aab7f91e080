#include "stack/base/descriptor.hpp"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <set>

namespace softrnic {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<int> open;
  uint32_t generation = 0;
};

Registry& registry();

void close_all_in_child() {
  Registry& all = registry();
  for (const int fd : all.open) close(fd);
  all.open.clear();
  ++all.generation;
  all.mutex.unlock();
}

// Never destroyed: a program may use verbs from its own static destructors.
Registry& registry() {
  static Registry* const instance = [] {
    auto* const made = new Registry;
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   close_all_in_child);
    return made;
  }();
  return *instance;
}

}  // namespace

Descriptor::Descriptor(int fd) try : fd_(fd), generation_(fork_generation()) {
  const std::lock_guard lock(registry().mutex);
  registry().open.insert(fd);
} catch (const std::bad_alloc&) {
  close(fd);
  throw;
}

Descriptor::~Descriptor() {
  if (fd_ < 0 || generation_ != fork_generation()) return;
  const std::lock_guard lock(registry().mutex);
  registry().open.erase(fd_);
  close(fd_);
}

uint32_t fork_generation() { return registry().generation; }

}  // namespace softrnic
