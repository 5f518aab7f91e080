// Version 2.0 of the memif protocol: its control messages, and its rings in shared memory.
//
// Every number is in host order. The client makes the memory and owns all the buffers.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "stack/base/relaxed.hpp"

namespace softrnic::link::memif {

inline constexpr uint16_t kVersion = 0x0200;
inline constexpr uint8_t kMostRingOrder = 14;
inline constexpr size_t kMostRegions = 256;
inline constexpr size_t kSecretSize = 24;

/// Each message is a type and a body, padded to this size, on a `SOCK_SEQPACKET` socket.
inline constexpr size_t kMessageSize = 128;

using Name = std::array<char, 32>;

#pragma pack(push, 1)

struct Ack {
  static constexpr uint16_t kType = 1;
};

struct Hello {
  static constexpr uint16_t kType = 2;
  Name program;
  uint16_t least_version;
  uint16_t most_version;
  uint16_t last_region;
  uint16_t last_ring_to_client;
  uint16_t last_ring_to_server;
  uint8_t most_ring_order;
};

struct Init {
  static constexpr uint16_t kType = 3;
  static constexpr uint8_t kEthernet = 0;
  uint16_t version;
  uint32_t id;
  uint8_t mode;
  std::array<char, kSecretSize> secret;
  Name program;
};

/// The region's file comes with the message.
struct AddRegion {
  static constexpr uint16_t kType = 4;
  uint16_t index;
  uint64_t size;
};

/// An eventfd comes with the message, by which the ring's writer may wake its reader.
struct AddRing {
  static constexpr uint16_t kType = 5;
  static constexpr uint16_t kToServer = 1;
  uint16_t flags;
  uint16_t index;
  uint16_t region;
  uint32_t offset;
  /// The ring has two to the power of this many slots.
  uint8_t order;
  uint16_t private_header_size;
};

struct Connect {
  static constexpr uint16_t kType = 6;
  Name interface;
};

struct Connected {
  static constexpr uint16_t kType = 7;
  Name interface;
};

struct Disconnect {
  static constexpr uint16_t kType = 8;
  uint32_t code;
  std::array<char, 96> reason;
};

#pragma pack(pop)

/// DPDK lays a ring out by the cache line that its generic build assumes.
#ifdef __aarch64__
inline constexpr size_t kRingLine = 128;
#else
inline constexpr size_t kRingLine = 64;
#endif

/// The slots follow. The client advances the head, and the server the tail.
struct RingHeader {
  static constexpr uint32_t kCookie = 0x3e31f20;
  static constexpr uint16_t kReaderPolls = 1;

  uint32_t cookie;
  Relaxed<uint16_t> flags;
  std::atomic<uint16_t> head;
  std::array<uint8_t, kRingLine - 8> rest_of_first_line;
  std::atomic<uint16_t> tail;
  std::array<uint8_t, kRingLine - 2> rest_of_second_line;
};

struct Slot {
  /// The frame goes on in the next slot.
  static constexpr uint16_t kContinues = 1;

  Relaxed<uint16_t> flags;
  Relaxed<uint16_t> region;
  /// In a slot that the client offers to the server, this is the size of the empty buffer.
  Relaxed<uint32_t> length;
  Relaxed<uint32_t> offset;
  uint32_t metadata;
};

}  // namespace softrnic::link::memif
