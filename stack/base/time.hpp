// Time as engines see it: a value that is handed to them, real or virtual.
#pragma once

#include <chrono>

namespace softrnic {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Time = Clock::time_point;

/// The deadline of something that is already due.
inline constexpr Time kAtOnce{};
/// The deadline of something that is not pending.
inline constexpr Time kNever = Time::max();

}  // namespace softrnic
