// The finished Ethernet, IP and UDP headers of the datagrams that connections have sent lately.
#pragma once

#include <array>
#include <cstring>

#include "stack/net/datagram.hpp"

namespace softrnic::link {

/// An entry serves one flow and size. A newcomer replaces the entry that it collides with.
class HeaderCache {
 public:
  class alignas(128) Entry {
   public:
    bool is_looped() const { return is_looped_; }
    size_t header_size() const { return size_; }

    /// Returns the rest of the frame. A copy of a constant size needs no call, and what it writes
    /// beyond the headers is written over.
    MutableBytes write(MutableBytes frame) const {
      const size_t size = size_;
      std::memcpy(frame.data(), bytes_.data(), kShort);
      if (size > kShort) std::memcpy(&frame[kShort], &bytes_[kShort], kLong - kShort);
      return frame.subspan(size);
    }
    /// The same for a run, whose usual headers stay in registers.
    void write_all(std::span<uint8_t* const> frames, std::span<net::Room> rooms) const {
      const size_t size = size_;
      std::array<uint8_t, kShort> front;
      std::memcpy(front.data(), bytes_.data(), kShort);
      auto room = rooms.begin();
#pragma GCC unroll 4
      for (uint8_t* const frame : frames) {
        std::memcpy(frame, front.data(), kShort);
        room->payload = frame + size;
        room++->ip_id = 0;
      }
      if (size <= kShort) return;
      for (uint8_t* const frame : frames)
        std::memcpy(frame + kShort, &bytes_[kShort], kLong - kShort);
    }

   private:
    friend class HeaderCache;

    uint64_t key_ = 0;
    Time expiry_ = kAtOnce;
    uint32_t size_ = 0;
    bool is_looped_ = false;
    std::array<uint8_t, 72> bytes_{};
  };

  const Entry* find(net::FlowId flow, size_t payload_size, Time now) const {
    const Entry& entry = entries_[index_of(flow, payload_size)];
    return entry.key_ == key_of(flow, payload_size) && now < entry.expiry_ ? &entry : nullptr;
  }

  void learn(net::FlowId flow, Bytes frame, size_t payload_size, bool is_looped, Time expiry) {
    const size_t size = frame.size() - payload_size;
    if (frame.size() < (size > kShort ? kLong : kShort)) return;
    Entry& entry = entries_[index_of(flow, payload_size)];
    entry.key_ = key_of(flow, payload_size);
    entry.expiry_ = expiry;
    entry.size_ = uint32_t(size);
    entry.is_looped_ = is_looped;
    Writer(entry.bytes_).bytes(frame.first(size));
  }

  void clear() {
    for (Entry& entry : entries_) entry.expiry_ = kAtOnce;
  }

 private:
  /// These hold the headers under IPv4 and under IPv6, with a VLAN tag.
  static constexpr size_t kShort = 48;
  static constexpr size_t kLong = sizeof Entry::bytes_;
  static constexpr size_t kEntries = 128;

  static uint64_t key_of(net::FlowId flow, size_t size) { return uint64_t(flow) << 16 | size; }
  /// IDs count up, and one flow's sizes differ by a few words.
  static size_t index_of(net::FlowId flow, size_t size) {
    return (9 * uint64_t(flow) + size / 4) % kEntries;
  }

  std::array<Entry, kEntries> entries_;
};

}  // namespace softrnic::link
