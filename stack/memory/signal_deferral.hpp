// Makes a program's signal handler wait until its thread holds none of our locks.
//
// Verbs are not async-signal-safe, but many programs stop by calling them from a handler.
#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>

namespace softrnic::memory {

/// These are the signals by which programs are told to stop or to report.
inline constexpr std::array kDeferredSignals{SIGHUP,  SIGINT,  SIGQUIT, SIGALRM,
                                             SIGTERM, SIGUSR1, SIGUSR2};

/// Sends a signal to the calling thread, with the sender and the value that `info` has.
void queue_to_this_thread(const siginfo_t& info);

/// The signals that arrive in this scope are sent again as the outermost one ends. Unless one does
/// arrive, that takes no system call.
class DeferSignals {
 public:
  DeferSignals() { store_depth(depth() + 1); }
  DeferSignals(const DeferSignals&) = delete;
  DeferSignals& operator=(const DeferSignals&) = delete;
  ~DeferSignals() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    set_depth(depth() - 1);
  }

  /// A signal handler calls this. Returns true if the signal has been put off.
  static bool defer(const siginfo_t& info);
  static bool has_pending() { return state_.pending != 0; }
  static bool is_pending(int signal);

 private:
  friend class AllowSignals;

  struct State {
    std::atomic<unsigned> depth;
    /// Each bit stands for an element of `kDeferredSignals`.
    std::atomic<unsigned> pending;
    /// Static TLS is scarce, and these signals fill no more of a `siginfo_t`.
    std::array<std::array<uint8_t, 32>, kDeferredSignals.size()> infos;
  };

  static unsigned depth() { return state_.depth.load(std::memory_order_relaxed); }
  /// Whoever lowers the depth needs a fence before this too.
  static void store_depth(unsigned depth) {
    state_.depth.store(depth, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  static void set_depth(unsigned depth) {
    store_depth(depth);
    if (state_.pending.load(std::memory_order_relaxed) == 0) [[likely]]
      return;
    if (depth == 0) send_pending();
  }
  static void send_pending();

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local State state_{};
};

/// Lets handlers run during a wait that has no bound. The thread must hold none of our locks.
class AllowSignals {
 public:
  AllowSignals() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    DeferSignals::set_depth(0);
  }
  AllowSignals(const AllowSignals&) = delete;
  AllowSignals& operator=(const AllowSignals&) = delete;
  ~AllowSignals() { DeferSignals::set_depth(depth_); }

 private:
  unsigned depth_ = DeferSignals::depth();
};

}  // namespace softrnic::memory
