// Quantities as a person would write them.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "stack/base/bytes.hpp"

namespace softrnic::check {

using Seconds = std::chrono::duration<double>;

/// "1 packet", "2 packets".
std::string plural(uint64_t count, std::string_view noun);
/// Three figures and a unit: "655 ms", "1.97 s".
std::string time_in_words(Seconds time);
/// With a decimal prefix: "10.1 kB", "27.3 Gb/s".
std::string scaled(double value, std::string_view unit);
/// Printable ASCII as it is and other bytes as \xNN, without the zeros that pad the end.
std::string printable(Bytes bytes);

}  // namespace softrnic::check
