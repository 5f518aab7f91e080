#include "stack/base/counters.hpp"

#include "stack/base/log.hpp"

namespace softrnic {

void Counters::drop(Drop reason, uint64_t packets) {
  drops_[size_t(reason)] += packets;
  log(LogLevel::kDebug, "dropped {} packet(s): {}", packets, kDropNames[size_t(reason)]);
}

}  // namespace softrnic
