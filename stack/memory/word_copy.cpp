#include "stack/memory/word_copy.hpp"

namespace softrnic::memory {

#if defined(__x86_64__)

[[gnu::naked, gnu::noinline, gnu::aligned(32)]] bool WordCopy::run(uint8_t* /*to*/,
                                                                   const uint8_t* /*from*/,
                                                                   size_t /*size*/) {
  asm(R"(
      xor %eax, %eax
  1:  mov (%rsi, %rax), %rcx
      mov %rcx, (%rdi, %rax)
      add $8, %rax
      cmp %rdx, %rax
      jne 1b
      mov $1, %eax
      ret
      .balign 32)");
}

// `run` leaves the stack alone, so any function can return in its place.
bool WordCopy::catch_fault(ucontext_t& interrupted) {
  constexpr uintptr_t kCodeSize = 32;
  greg_t& instruction = interrupted.uc_mcontext.gregs[REG_RIP];
  if (uintptr_t(instruction) - reinterpret_cast<uintptr_t>(&run) >= kCodeSize) return false;
  instruction = reinterpret_cast<greg_t>(+[] { return false; });
  return true;
}

#else

bool WordCopy::run(uint8_t* /*to*/, const uint8_t* /*from*/, size_t /*size*/) { return false; }
bool WordCopy::catch_fault(ucontext_t& /*interrupted*/) { return false; }

#endif

}  // namespace softrnic::memory
