// The rooms that a link has reserved for packets of one flow and size.
#pragma once

#include "rocev2/wire/icrc.hpp"

namespace softrnic::roce {

class PacketBatch {
 public:
  /// The batch begins with the packet that has the index `first` in its run.
  PacketBatch(std::span<const net::Room> rooms, size_t size, uint32_t first, const IcrcPrefix& icrc)
      : rooms_(rooms), size_(size), first_(first), icrc_(icrc) {}

  /// `build(packet, index, crc)` writes all but the ICRC, perhaps through the running CRC, or
  /// returns false to end the run. Returns how many packets are ready.
  template <typename Build>
  uint32_t fill(Build build) const {
    return size_ >= RunningCrc::kLeastPayload ? fill_long(build) : fill_short(build);
  }

 private:
  template <typename Build>
  uint32_t fill_long(Build& build) const {
    uint32_t used = 0;
    for (; used != rooms_.size(); ++used) {
      const MutableBytes packet(rooms_[used].payload, size_);
      RunningCrc crc = icrc_.begin(packet, rooms_[used].ip_id);
      if (!build(packet, first_ + used, &crc)) break;
      IcrcPrefix::seal(packet, crc);
    }
    return used;
  }

  template <typename Build>
  uint32_t fill_short(Build& build) const {
    uint32_t used = 0;
    while (used != rooms_.size() && build({rooms_[used].payload, size_}, first_ + used, nullptr))
      ++used;
    // The CRC of a packet that had only just been written would wait for its stores.
    icrc_.seal_all(rooms_.first(used), size_);
    return used;
  }

  std::span<const net::Room> rooms_;
  size_t size_;
  uint32_t first_;
  const IcrcPrefix& icrc_;
};

}  // namespace softrnic::roce
