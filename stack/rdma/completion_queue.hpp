// A completion queue, with its notifications and its overflow.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <span>

#include "stack/base/ring.hpp"

namespace softrnic::rdma {

class CompletionQueue {
 public:
  struct Events {
    std::function<void()> completion = [] {};
    std::function<void()> overflow = [] {};
  };

  CompletionQueue(int capacity, Events events);

  size_t capacity() const { return entries_.capacity(); }
  bool empty() const { return entries_.empty(); }
  bool overflowed() const { return overflowed_; }

  /// Returns false, now and from then on, if there is no room.
  bool push(const ibv_wc& completion, bool solicited);
  size_t pop(std::span<ibv_wc> completions);
  /// Asks for one `Events::completion`, at the next completion of that kind.
  void arm(bool solicited_only);
  /// Discards the completions of a QP that is being reset or destroyed.
  void forget(uint32_t qp_number);

  /// The work queues that complete here.
  size_t users = 0;

 private:
  enum class Armed : uint8_t { kNo, kSolicited, kAny };

  Ring<ibv_wc> entries_;
  Events events_;
  Armed armed_ = Armed::kNo;
  bool overflowed_ = false;
};

}  // namespace softrnic::rdma
