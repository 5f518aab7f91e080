// Turns a SIGSEGV or SIGBUS in the program's memory into a copy that has failed.
#pragma once

#include <pthread.h>
#include <ucontext.h>

#include <atomic>
#include <csetjmp>
#include <csignal>

#include "stack/memory/range.hpp"

// GCC's own pair saves three words, and costs a third of the C library's. A sanitizer cannot follow
// it.
#if defined(__x86_64__) && !defined(__clang__) && !defined(SOFTRNIC_SANITIZED)
#define SOFTRNIC_SAVE_PLACE(buffer) __builtin_setjmp(buffer)
#define SOFTRNIC_RESUME(buffer) __builtin_longjmp(buffer, 1)
#else
#define SOFTRNIC_SAVE_PLACE(buffer) sigsetjmp(buffer, 0)
#define SOFTRNIC_RESUME(buffer) siglongjmp(buffer, 1)
#endif

namespace softrnic::memory {

class FaultNet {
 public:
  /// Calls `touch(bytes, offset)` on the range's bytes, and returns false if it faults there. It is
  /// then abandoned, so it must own nothing.
  template <typename Touch>
  static bool run(Range range, const Touch& touch, size_t offset = 0) {
    return run_at(range.data(), range.size(), touch, offset);
  }

  /// The handler of both signals calls this. It returns only if the fault is not one of `run`'s.
  [[gnu::noinline]] static void catch_fault(const siginfo_t& info, const ucontext_t& interrupted) {
    FaultNet* const net = current_.load(std::memory_order_relaxed);
    const auto address = reinterpret_cast<uintptr_t>(info.si_addr);
    if (net == nullptr || !net->range_.pages().contains(address)) return;
    spread(nullptr);
    pthread_sigmask(SIG_SETMASK, &interrupted.uc_sigmask, nullptr);
    SOFTRNIC_RESUME(net->resume_);
  }

 private:
  explicit FaultNet(Range range) : range_(range) {}

  // Beside `sigsetjmp`, GCC would pass a `Range` through memory, which stalls the processor.
  template <typename Touch>
  [[gnu::noinline]] static bool run_at(uint8_t* data, size_t size, Touch touch, size_t offset) {
    FaultNet net(Range::of(data, size));
    if (SOFTRNIC_SAVE_PLACE(net.resume_) != 0) return false;
    spread(&net);
    touch(std::span(net.range_.data(), net.range_.size()), offset);
    spread(nullptr);
    return true;
  }

  static void spread(FaultNet* net) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    current_.store(net, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local std::atomic<FaultNet*>
      current_{nullptr};
  Range range_;
  sigjmp_buf resume_;
};

}  // namespace softrnic::memory
