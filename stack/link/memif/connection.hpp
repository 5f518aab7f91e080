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
  /// A client gives the size of its buffers, and a server 0.
  explicit Connection(uint32_t buffer_size) : own_buffer_size(buffer_size) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Each throws if the memory is not there.
  void add_region(const Descriptor& file, uint64_t size);
  Ring& add_ring(const AddRing& place, Descriptor wake_up);

  bool is_client() const { return own_buffer_size != 0; }
  std::span<const MutableBytes> regions() const { return regions_; }

  const uint32_t own_buffer_size;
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
