// The memory that two memif ends share, and the ring for each direction in it.
#pragma once

#include <span>
#include <vector>

#include "stack/base/bytes.hpp"
#include "stack/base/descriptor.hpp"
#include "stack/link/memif/protocol.hpp"

namespace softrnic::link::memif {

struct Ring {
  RingHeader* header = nullptr;
  std::span<Slot> slots;
  Descriptor wake_up;
};

class Connection {
 public:
  explicit Connection(bool as_client) : is_client(as_client) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Each throws if the memory is not there.
  void add_region(const Descriptor& file, uint64_t size);
  Ring& add_ring(const AddRing& place, Descriptor wake_up);

  std::span<const MutableBytes> regions() const { return regions_; }

  const bool is_client;
  /// Such a peer always polls, and its buffers have one size. Neither end then needs the ring's
  /// flags or an empty slot's length, each of which would cost a cache miss.
  bool peer_is_softrnic = false;
  /// This is 0 if only a slot can tell the size of its buffer.
  uint32_t buffer_size = 0;
  Ring to_server;
  Ring to_client;

 private:
  std::vector<MutableBytes> regions_;
};

/// Returns nothing unless that much lies at the offset, within one of the regions.
inline MutableBytes find_in(std::span<const MutableBytes> regions, size_t region, size_t offset,
                            size_t size) {
  if (region >= regions.size() || offset + size > regions[region].size()) return {};
  return regions[region].subspan(offset, size);
}

}  // namespace softrnic::link::memif
