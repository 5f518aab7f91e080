// Runs a range of seeds, and reports on them.
#pragma once

#include <cstdint>
#include <string>

namespace softrnic::world {

struct Campaign {
  uint64_t first = 0;
  uint64_t count = 1;
  uint64_t most_failures = 1;
  /// Where a failing seed leaves its pcap.
  std::string directory = ".";
  /// So does one that passes.
  bool keeps_all = false;
  bool verbose = false;
};

/// Returns whether all have passed.
bool run_seeds(const Campaign& campaign);

}  // namespace softrnic::world
