#include "stack/net/tcp/reassembly.hpp"

#include <bit>

namespace softrnic::net::tcp {

RingPool::RingPool(size_t largest_window) : ring_size_(std::bit_ceil(largest_window)) {}

std::unique_ptr<ReceiveRing> RingPool::take() {
  if (spare_.empty()) {
    auto ring = std::make_unique<ReceiveRing>();
    ring->bytes = std::make_unique_for_overwrite<uint8_t[]>(ring_size_);
    return ring;
  }
  auto ring = std::move(spare_.back());
  spare_.pop_back();
  return ring;
}

void RingPool::give_back(std::unique_ptr<ReceiveRing> ring) {
  if (spare_.size() < spare_.capacity()) spare_.push_back(std::move(ring));
}

std::span<const Range> Reassembly::islands() const {
  if (empty()) return {};
  return {ring_->islands.data(), ring_->islands.size()};
}

[[gnu::noinline]] bool Reassembly::store(Sequence begin, Bytes bytes) {
  if (empty()) {
    ring_ = pool_->take();
    origin_ = next_;
  }
  auto& islands = ring_->islands;
  Range joined{begin, begin + bytes.size()};
  const auto absorb = [&joined](const Range& island) {
    if (island.end < joined.begin || island.begin > joined.end) return false;
    joined = {std::min(joined.begin, island.begin), std::max(joined.end, island.end)};
    return true;
  };
  islands.erase(std::remove_if(islands.begin(), islands.end(), absorb), islands.end());
  if (joined.begin == next_) {
    next_ = joined.end;
  } else if (islands.size() < islands.capacity()) {
    islands.insert(islands.begin(), joined);
  } else {
    return false;
  }

  const size_t before_wrap = std::min(bytes.size(), pool_->ring_size() - offset(begin));
  std::copy_n(bytes.data(), before_wrap, ring_->bytes.get() + offset(begin));
  std::copy_n(bytes.data() + before_wrap, bytes.size() - before_wrap, ring_->bytes.get());
  return true;
}

Bytes Reassembly::peek() const {
  return {ring_->bytes.get() + offset(delivered_),
          std::min(waiting(), pool_->ring_size() - offset(delivered_))};
}

void Reassembly::consume(size_t size) {
  delivered_ += size;
  if (waiting() == 0 && ring_->islands.empty()) pool_->give_back(std::move(ring_));
}

}  // namespace softrnic::net::tcp
