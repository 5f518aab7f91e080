// Lets a rare path pay for the memory fences that a frequent one leaves out.
#pragma once

#include "stack/base/time.hpp"

namespace softrnic {

/// This takes milliseconds once the process has a second thread, and no time before.
void prepare_fences();
bool are_fences_prepared();

/// Returns when each running thread of the process has passed a full fence. If the kernel cannot
/// make them, that takes a millisecond, and the result is false.
bool fence_all_threads();

/// Unlike the C library's sleeps, this is no cancellation point. It is for less than a second.
void doze(Duration length);

}  // namespace softrnic
