// Where a link's frames are recorded.
#pragma once

#include <chrono>

#include "stack/base/bytes.hpp"

namespace softrnic::link {

/// The time since 1970.
using WallTime = std::chrono::nanoseconds;

inline WallTime wall_time() { return std::chrono::system_clock::now().time_since_epoch(); }

/// It is called on the data path, and never blocks.
class FrameSink {
 public:
  virtual ~FrameSink() = default;

  virtual void write(Bytes frame) = 0;
  /// The link has finished a round.
  virtual void flush() = 0;
};

}  // namespace softrnic::link
