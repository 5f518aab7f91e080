// The words of the `port` target's scripts.
#pragma once

#include <cstdint>

namespace softrnic::fuzz {

/// The first byte of a step. The second is a member, whose slot is one higher.
enum class PortMove : uint8_t {
  /// The bytes of a `broker::Request`.
  kRequest,
  /// A flag to leave the lengths unrepaired, and a frame from the member.
  kSend,
  /// The same, from the wire.
  kArrive,
  /// An offset into the member's shared memory, and what it writes there.
  kScribble,
  /// The member dies, and another takes its slot.
  kDie,
  /// Lets 2^n microseconds pass.
  kWait,
  /// The link starts or stops pushing back.
  kBlock,
  kCount
};

}  // namespace softrnic::fuzz
