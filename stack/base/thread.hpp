// Threads that behave as guests in someone else's process.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace softrnic {

/// Starts a named thread that takes none of the program's signals, nor do threads that it starts.
template <typename Body>
std::thread start_thread(const char* name, Body body) {
  struct BlockSignals {
    BlockSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &saved);
    }
    ~BlockSignals() { pthread_sigmask(SIG_SETMASK, &saved, nullptr); }
    sigset_t saved{};
  };
  const BlockSignals blocked;
  return std::thread([name, body = std::move(body)]() mutable {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace softrnic
