#include "stack/link/memif/connection.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include "stack/base/error.hpp"

namespace softrnic::link::memif {

Connection::~Connection() {
  for (const MutableBytes region : regions_) munmap(region.data(), region.size());
}

// A zero-copy client's files have no seal against shrinking, so none is asked for.
void Connection::add_region(const Descriptor& file, uint64_t size) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || size > uint64_t(status.st_size)) {
    refuse(EPROTO, "region {} has no file of {} bytes", regions_.size(), size);
  }
  regions_.reserve(regions_.size() + 1);
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  checked(start == MAP_FAILED ? -1 : 0, "map a region");
  regions_.emplace_back(static_cast<uint8_t*>(start), size);
}

Ring& Connection::add_ring(const AddRing& place, Descriptor wake_up) {
  if (place.index != 0) refuse(EPROTO, "there is only one queue each way");
  if (place.order > kMostRingOrder) refuse(EPROTO, "a ring is too long");
  const size_t count = size_t{1} << place.order;
  const MutableBytes memory =
      find_in(regions_, place.region, place.offset, sizeof(RingHeader) + count * sizeof(Slot));
  if (memory.empty() || place.offset % alignof(Slot) != 0 || place.private_header_size != 0) {
    refuse(EPROTO, "a ring does not lie in a region as it should");
  }
  auto* const header = reinterpret_cast<RingHeader*>(memory.data());
  Ring& ring = (place.flags & AddRing::kToServer) != 0 ? to_server : to_client;
  return ring = {header, {reinterpret_cast<Slot*>(header + 1), count}, std::move(wake_up)};
}

}  // namespace softrnic::link::memif
