// The JSON that `--stats-file` writes.
#pragma once

#include <string>

#include "stack/base/counters.hpp"

namespace softrnic::provider {

void write_stats_file(const std::string& path, const Counters& counters);

}  // namespace softrnic::provider
