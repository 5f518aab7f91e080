// What a thread holds while it is in a DPDK driver or its mempool.
#pragma once

#include <mutex>

#include "stack/base/fair_mutex.hpp"
#include "stack/base/uninterrupted.hpp"
#include "stack/link/dpdk/eal.hpp"

namespace softrnic::link {

class DriverCall {
 public:
  explicit DriverCall(progress::FairMutex& mutex) : lock_(mutex) { borrow_lcore(); }

 private:
  /// Many drivers make system calls.
  Uninterrupted uninterrupted_;
  std::lock_guard<progress::FairMutex> lock_;
};

}  // namespace softrnic::link
