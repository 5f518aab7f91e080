// Lends the frames of a memif ring where they lie.
#pragma once

#include "stack/base/counters.hpp"
#include "stack/link/memif/ring_end.hpp"

namespace softrnic::link::memif {

class RingReader : public RingEnd {
 public:
  RingReader() = default;
  explicit RingReader(const std::shared_ptr<const Connection>& connection);

  /// Returns one burst, which is lent until the next call.
  std::span<const Bytes> receive(Counters& counters);
  /// Fetches the ring's index and the next frame side by side, as soon as `latest` has reached this
  /// core. Any sooner, the peer would still be writing them.
  void fetch_behind(Bytes latest) const;

 private:
  static constexpr size_t kBurst = 32;
  /// A longer burst would delay its ACK, and leave the sender waiting.
  static constexpr size_t kBurstBytes = 64 << 10;

  void give_back();
  std::span<const Bytes> join_frame(size_t filled, Counters& counters);

  std::array<Bytes, kBurst> frames_;
  std::vector<uint8_t> joined_;
};

}  // namespace softrnic::link::memif
