// The traffic of other targets' scripts, as the frames that a capture would hold.
#pragma once

#include "tests/fuzz/script.hpp"

namespace softrnic::fuzz {

std::vector<Buffer> record_roce(const Script& script);
std::vector<Buffer> record_cm(const Script& script);
std::vector<Buffer> record_iwarp(const Script& script);

}  // namespace softrnic::fuzz
