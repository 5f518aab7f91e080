#include "stack/base/biased_mutex.hpp"

#include <algorithm>
#include <utility>

#include "stack/base/fence.hpp"

namespace softrnic::progress {

bool BiasedMutex::try_lock_for(Duration limit) {
  if (!plain_.try_lock_for(limit)) return false;
  if (!is_biased() || revoke(Clock::now() + limit)) return true;
  plain_.unlock();
  return false;
}

[[gnu::noinline]] void BiasedMutex::count_request() {
  const void* const self = __builtin_thread_pointer();
  if (std::exchange(requester_, self) != self) requests_ = 0;
  if (++requests_ < requests_needed_) return;
  requests_ = 0;
  auto* const owner = std::ranges::find_if(
      owners_, [self](const Owner& each) { return each.thread == self || each.thread == nullptr; });
  if (owner == owners_.end() || !are_fences_prepared()) return;
  if (owner->thread == nullptr) owner->thread = self;
  owner->mark = nullptr;
  owner->is_inside = true;
  owner->is_revoked = false;
  biased_since_ = Clock::now();
  owner_ = owner;
  plain_.unlock();
}

// After the fence, the owner either shows as inside or has seen that its bias is revoked.
[[gnu::noinline]] bool BiasedMutex::revoke(Time end) {
  constexpr Duration kSpin = 10us;
  constexpr uint32_t kMostRequests = 1 << 20;
  const Uninterrupted uninterrupted;
  Owner& owner = *owner_;
  owner.is_revoked = true;
  fence_all_threads();
  const Time start = Clock::now();
  for (Time now = start; owner.is_inside; now = Clock::now()) {
    if (now >= end) return false;
    if (now >= start + kSpin) doze(std::min<Duration>(now - start, 1ms));
  }
  owner_ = nullptr;
  requests_needed_ = start < biased_since_ + kWorthwhile
                         ? std::min(2 * requests_needed_, kMostRequests)
                         : kLeastRequests;
  return true;
}

}  // namespace softrnic::progress
