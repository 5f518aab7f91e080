// A TCP socket's hold on its port.
#pragma once

#include <bit>
#include <mutex>
#include <vector>

#include "stack/base/fair_mutex.hpp"
#include "stack/base/rarely.hpp"
#include "stack/base/relaxed.hpp"
#include "stack/net/port_table.hpp"

namespace softrnic::net::tcp {

struct Listener;

/// The claims of one endpoint share this.
class PortSpace {
 public:
  explicit PortSpace(PortTable ports) : table(std::move(ports)) {}

  void release(uint32_t id) {
    table.release(id);
    listeners_by_id.erase(id);
  }

  /// Makes sure that one more `release_later` cannot fail.
  void expect_departure() {
    const std::lock_guard lock(mutex_);
    departed_.reserve(std::bit_ceil(departed_.size() + ++away_));
  }

  /// This is for a claim that has gone to another shard, and ends under that shard's lock.
  void release_later(uint32_t id) {
    const std::lock_guard lock(mutex_);
    departed_.push_back(id);
    --away_;
    has_departed_ = true;
  }

  void release_departed() {
    if (!has_departed_) return;
    rarely([this] {
      const std::lock_guard lock(mutex_);
      for (const uint32_t id : departed_) release(id);
      departed_.clear();
      has_departed_ = false;
    });
  }

  PortTable table;
  std::map<uint32_t, Listener*> listeners_by_id;
  uint32_t last_id = 0;

 private:
  progress::FairMutex mutex_;
  size_t away_ = 0;
  std::vector<uint32_t> departed_;
  Relaxed<bool> has_departed_;
};

class PortClaim {
 public:
  /// Port 0 asks for any free one. Throws if the name is taken.
  PortClaim(PortSpace& ports, const Binding& binding)
      : ports_(ports), id_(++ports.last_id), binding_(binding) {
    binding_.name.port = ports_.table.claim(id_, 0, binding_);
  }
  PortClaim(const PortClaim&) = delete;
  PortClaim& operator=(const PortClaim&) = delete;
  ~PortClaim() { has_left_shard_ ? ports_.release_later(id_) : ports_.release(id_); }

  void leave_shard() {
    if (!has_left_shard_) ports_.expect_departure();
    has_left_shard_ = true;
  }

  const Binding& binding() const { return binding_; }
  /// Throws if another socket listens there. The listener must outlive the claim.
  void listen(Listener& listener) {
    ports_.listeners_by_id[id_] = &listener;
    ports_.table.listen(id_);
  }

 private:
  PortSpace& ports_;
  uint32_t id_;
  Binding binding_;
  bool has_left_shard_ = false;
};

}  // namespace softrnic::net::tcp
