#include "stack/rdma/completion_queue.hpp"

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::rdma {
namespace {

size_t checked_capacity(int capacity) {
  if (capacity < 1 || size_t(capacity) > kMaxCqEntries) {
    refuse(EINVAL, "cqe is {}; it must be from 1 to {}", capacity, kMaxCqEntries);
  }
  return size_t(capacity);
}

}  // namespace

// Like hardware, it has room to spare: programs often ask for a few entries too few.
CompletionQueue::CompletionQueue(int capacity, Events events)
    : entries_(std::min<size_t>(std::bit_ceil(checked_capacity(capacity) + 1) - 1, kMaxCqEntries)),
      events_(std::move(events)) {}

bool CompletionQueue::push(const ibv_wc& completion, bool solicited) {
  if (overflowed_) return false;
  if (entries_.full()) {
    overflowed_ = true;
    log(LogLevel::kWarn, "a CQ of {} entries overflowed; poll it more often or make it larger",
        entries_.capacity());
    events_.overflow();
    return false;
  }
  entries_.push(completion);
  const bool urgent = solicited || completion.status != IBV_WC_SUCCESS;
  if (armed_ == Armed::kAny || (armed_ == Armed::kSolicited && urgent)) {
    armed_ = Armed::kNo;
    events_.completion();
  }
  return true;
}

size_t CompletionQueue::pop(std::span<ibv_wc> completions) {
  const size_t count = std::min(completions.size(), entries_.size());
  for (ibv_wc& completion : completions.first(count)) {
    completion = entries_.front();
    entries_.pop();
  }
  return count;
}

void CompletionQueue::arm(bool solicited_only) {
  armed_ = std::max(armed_, solicited_only ? Armed::kSolicited : Armed::kAny);
}

void CompletionQueue::forget(uint32_t qp_number) {
  entries_.erase_if([&](const ibv_wc& completion) { return completion.qp_num == qp_number; });
}

}  // namespace softrnic::rdma
