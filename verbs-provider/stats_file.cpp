#include "verbs-provider/stats_file.hpp"

#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "stack/base/error.hpp"

namespace softrnic::provider {

void write_stats_file(const std::string& path, const Counters& counters) {
  nlohmann::ordered_json stats{{"format", 1}, {"pid", getpid()}};
  for (size_t index = 0; index < kCounterNames.size(); ++index) {
    stats["counters"][std::string(kCounterNames[index])] = counters[Counter(index)];
  }
  for (size_t index = 0; index < kDropNames.size(); ++index) {
    stats["drops"][std::string(kDropNames[index])] = counters[Drop(index)];
  }
  std::ofstream file(path);
  if (!(file << stats.dump(2) << '\n' << std::flush)) {
    refuse(EIO, "--stats-file: cannot write {}: {}", path, describe_errno(errno));
  }
}

}  // namespace softrnic::provider
