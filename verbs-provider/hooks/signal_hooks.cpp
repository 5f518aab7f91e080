// Once a device is open, puts a trampoline in front of the program's signal handlers, and hides it.
// The trampoline holds a signal back while its thread is in a verb, and catches our own faults in
// registered memory.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "stack/memory/fault_net.hpp"
#include "stack/memory/signal_deferral.hpp"
#include "stack/memory/word_copy.hpp"
#include "verbs-provider/hooks/hook.hpp"

using namespace softrnic;
using namespace softrnic::provider;

namespace {

using Action = struct sigaction;

/// The kernel has the trampoline's value of these flags, and the program's value of all others.
constexpr int kOwnFlags = int(SA_SIGINFO | SA_RESETHAND | SA_ONSTACK);

/// What the program has asked for, where the kernel has the trampoline.
struct Wish {
  std::atomic<sighandler_t> handler;
  std::atomic<int> flags;
};

constinit std::array<Wish, 32> wishes{};
/// The process whose wishes those are, or 0 until a device is open. A child of `vfork` shares
/// them, but has handlers of its own.
constinit std::atomic<pid_t> owner{0};

int next_sigaction(int number, const Action* action, Action* old) {
  return LOOK_UP_ONCE(decltype(&sigaction), next_definition("sigaction"))(number, action, old);
}

bool is_fault(int number) { return number == SIGSEGV || number == SIGBUS; }
bool is_function(sighandler_t handler) { return handler != SIG_DFL && handler != SIG_IGN; }

bool is_wrapped(int number) {
  return owner != 0 &&
         (is_fault(number) || std::ranges::count(memory::kDeferredSignals, number) != 0);
}

void trampoline(int number, siginfo_t* info, void* context);

void install(int number, Action action) {
  if (action.sa_sigaction != trampoline && owner == getpid() &&
      (is_fault(number) || is_function(action.sa_handler))) {
    wishes[size_t(number)].flags = action.sa_flags;
    wishes[size_t(number)].handler = action.sa_handler;
    // Go refuses to run beside a handler that would use a goroutine's stack.
    if (!is_function(action.sa_handler)) action.sa_flags |= SA_ONSTACK;
    action.sa_flags = (action.sa_flags & ~int(SA_RESETHAND)) | SA_SIGINFO;
    action.sa_sigaction = trampoline;
  }
  next_sigaction(number, &action, nullptr);
}

Action as_the_program_set_it(int number) {
  Action action{};
  next_sigaction(number, nullptr, &action);
  if (action.sa_sigaction == trampoline) {
    action.sa_handler = wishes[size_t(number)].handler;
    action.sa_flags = (action.sa_flags & ~kOwnFlags) | (wishes[size_t(number)].flags & kOwnFlags);
  }
  return action;
}

/// A fault happens again when its handler returns, and the kernel does not let it be ignored.
void act_by_default(const siginfo_t& info, bool ignored) {
  const bool recurs =
      info.si_code > 0 && !(info.si_signo == SIGBUS && info.si_code == BUS_MCEERR_AO);
  if (ignored && !recurs) return;
  const Action by_default{};
  next_sigaction(info.si_signo, &by_default, nullptr);
  if (!recurs) memory::queue_to_this_thread(info);
}

void trampoline(int number, siginfo_t* info, void* context) {
  if (is_fault(number) && info->si_code > 0) {
    ucontext_t& interrupted = *static_cast<ucontext_t*>(context);
    if (memory::WordCopy::catch_fault(interrupted)) return;
    memory::FaultNet::catch_fault(*info, interrupted);
  }
  if (memory::DeferSignals::defer(*info)) return;
  Action wished{};
  wished.sa_handler = wishes[size_t(number)].handler;
  if (!is_function(wished.sa_handler)) return act_by_default(*info, wished.sa_handler == SIG_IGN);
  if ((wishes[size_t(number)].flags & int(SA_RESETHAND)) != 0) {
    Action reset = as_the_program_set_it(number);
    reset.sa_handler = SIG_DFL;
    install(number, reset);
  }
  // The kernel, too, passes all three arguments to either kind of handler.
  wished.sa_sigaction(number, info, context);
}

/// The C library's other ways to set a handler do not call `sigaction` where a hook can see it.
sighandler_t set_handler(sighandler_t (*next)(int, sighandler_t), int number,
                         sighandler_t handler) {
  if (!is_wrapped(number)) return next(number, handler);
  const sighandler_t before = as_the_program_set_it(number).sa_handler;
  const sighandler_t result = next(number, handler);
  install(number, as_the_program_set_it(number));
  return result == SIG_ERR || result == SIG_HOLD ? result : before;
}

}  // namespace

void provider::wrap_signal_handlers() {
  pid_t nobody = 0;
  if (!owner.compare_exchange_strong(nobody, getpid())) return;
  pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
  for (int number = 1; number < int(wishes.size()); ++number) {
    if (!is_wrapped(number)) continue;
    // Setting an action that ignores a signal would discard one that is pending.
    const Action action = as_the_program_set_it(number);
    if (is_fault(number) || is_function(action.sa_handler)) install(number, action);
  }
}

HOOK(int, sigaction, (int number, const Action* action, Action* old)) {
  if (!is_wrapped(number)) return next_sigaction(number, action, old);
  const Action before = as_the_program_set_it(number);
  if (action != nullptr) install(number, *action);
  if (old != nullptr) *old = before;
  return 0;
}

#define HANDLER_HOOK(name)                                       \
  HOOK(sighandler_t, name, (int number, sighandler_t handler)) { \
    return set_handler(NEXT_EARLY(name), number, handler);       \
  }

HANDLER_HOOK(signal)
HANDLER_HOOK(bsd_signal)
HANDLER_HOOK(ssignal)
HANDLER_HOOK(sysv_signal)
HANDLER_HOOK(__sysv_signal)
HANDLER_HOOK(sigset)
