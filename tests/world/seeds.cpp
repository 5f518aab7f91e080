#include "tests/world/seeds.hpp"

#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "stack/base/log.hpp"
#include "tests/world/world.hpp"

namespace softrnic::world {
namespace {

/// Written beforehand, since a signal handler cannot format.
std::array<char, 48> last_words;
size_t last_words_size = 0;

void name_the_seed(int signal) {
  std::ignore = write(STDOUT_FILENO, last_words.data(), last_words_size);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool run_seed(uint64_t seed, const Campaign& campaign, Tally& tally) {
  last_words_size =
      fmt::format_to_n(last_words.data(), last_words.size(), "seed {}: it crashes\n", seed).size;
  const std::string path = fmt::format("{}/seed-{}.pcap", campaign.directory, seed);
  World world(seed);
  try {
    world.run(tally);
  } catch (const Error& error) {
    world.tape().save(path);
    fmt::print("seed {}: {} (after {:.6f} s and {} frames; see {})\n", seed, error.what(),
               std::chrono::duration<double>(world.age()).count(), world.tape().frames(), path);
    std::fflush(stdout);
    return false;
  }
  if (campaign.keeps_all) world.tape().save(path);
  return true;
}

}  // namespace

bool run_seeds(const Campaign& campaign) {
  set_log_level(campaign.verbose ? LogLevel::kDebug : LogLevel::kOff);
  for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGFPE}) std::signal(signal, name_the_seed);
  // Otherwise each seed gives its memory back to the kernel, and the next one faults it in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);

  Tally tally;
  uint64_t seeds = 0;
  uint64_t failures = 0;
  for (; seeds < campaign.count && failures < campaign.most_failures; ++seeds) {
    if (!run_seed(campaign.first + seeds, campaign, tally)) ++failures;
  }
  fmt::print(
      "{} seeds passed and {} failed: {} connections, of which {} did all their work; {} "
      "sends, {} frames\n",
      seeds - failures, failures, tally.connections, tally.finished, tally.sends, tally.frames);
  return failures == 0;
}

}  // namespace softrnic::world
