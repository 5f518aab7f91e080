// Received bytes that cannot go to the user yet: they follow a gap, or the user has paused.
#pragma once

#include <memory>
#include <vector>

#include "stack/net/tcp/segment.hpp"

namespace softrnic::net::tcp {

/// Room for one receive window, which a connection has only while it holds bytes.
struct ReceiveRing {
  /// Enough for every second segment of the largest window to be missing.
  static constexpr size_t kMostIslands = 512;

  std::unique_ptr<uint8_t[]> bytes;
  /// The runs of bytes beyond the gap, the one that last changed first.
  boost::container::static_vector<Range, kMostIslands> islands;
};

class RingPool {
 public:
  explicit RingPool(size_t largest_window);

  /// A power of two.
  size_t ring_size() const { return ring_size_; }
  std::unique_ptr<ReceiveRing> take();
  void give_back(std::unique_ptr<ReceiveRing> ring);

 private:
  size_t ring_size_;
  boost::container::static_vector<std::unique_ptr<ReceiveRing>, 16> spare_;
};

class Reassembly {
 public:
  explicit Reassembly(RingPool& pool) : pool_(pool) {}

  void start_at(Sequence first) { delivered_ = next_ = first; }
  /// RCV.NXT, not counting a FIN.
  Sequence next() const { return next_; }
  /// The bytes before the gap that the user has not had.
  size_t waiting() const { return size_t(next_ - delivered_); }
  bool empty() const { return ring_ == nullptr; }
  /// In the order in which SACK reports them (RFC 2018 section 4).
  std::span<const Range> islands() const;

  /// Notes bytes that went straight to the user, as they may while this is empty.
  void bypass(size_t size) { start_at(next_ + size); }
  /// Keeps bytes from within the window. False if there are too many islands for one more.
  bool store(Sequence begin, Bytes bytes);

  /// Some of the waiting bytes. They stay valid until `consume`.
  Bytes peek() const;
  void consume(size_t size);

 private:
  size_t offset(Sequence sequence) const {
    return uint32_t(sequence - origin_) & (pool_.ring_size() - 1);
  }

  RingPool& pool_;
  std::unique_ptr<ReceiveRing> ring_;
  /// The number of the ring's first byte. A few bytes thus touch only its first page.
  Sequence origin_;
  Sequence delivered_;
  Sequence next_;
};

}  // namespace softrnic::net::tcp
