// A way to the wire for whole Ethernet frames.
#pragma once

#include <span>

#include "stack/base/bytes.hpp"
#include "stack/base/time.hpp"

namespace softrnic::link {

class FramePort {
 public:
  virtual ~FramePort() = default;

  /// The frames that the port can queue on receive.
  virtual size_t capacity() const = 0;

  /// One burst of frames, lent until the next call.
  virtual std::span<const Bytes> receive(Time now) = 0;

  /// Empty when the port pushes back. A reservation that is not committed lapses with the next.
  virtual MutableBytes reserve(size_t size) = 0;
  virtual void commit() = 0;
  /// Gives up the reserved frame, which a capture still shows as sent.
  virtual void lose() {}
  /// Returns false if committed frames are still waiting for room.
  virtual bool flush() = 0;

  /// A port that holds frames back is told the time before each `flush`. It returns when it wants
  /// to be told next.
  virtual Time on_time(Time /*now*/) { return kNever; }
};

}  // namespace softrnic::link
