// Which shard has which TCP connection, where several shards share a host's addresses.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <mutex>

#include "stack/base/fair_mutex.hpp"

namespace softrnic::net::tcp {

/// A connection's ports and addresses. The ports come first, since they tell most apart.
struct Key {
  uint64_t ports;
  uint64_t remote_low;
  uint64_t remote_high;
  uint64_t local_low;
  uint64_t local_high;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implicit 0 for a pointer.
  auto operator<=>(const Key&) const = default;
};

/// Thread-safe. The first shard has the listeners, and every connection that is not entered here.
class Directory {
 public:
  size_t shard_of(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = shards_.find(key);
    return found != shards_.end() ? found->second : 0;
  }

  void enter(const Key& key, size_t shard) {
    if (shard == 0) return;
    const std::lock_guard lock(mutex_);
    shards_[key] = shard;
  }

  void remove(const Key& key, size_t shard) {
    if (shard == 0) return;
    const std::lock_guard lock(mutex_);
    const auto found = shards_.find(key);
    if (found != shards_.end() && found->second == shard) shards_.erase(found);
  }

 private:
  progress::FairMutex mutex_;
  std::map<Key, size_t> shards_;
};

}  // namespace softrnic::net::tcp
