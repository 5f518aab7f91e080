// sabotage HOST TOKEN LIBRARY_DIRECTORY: gives a right device one defect after another, and prints
// what each case that should find it says. The line begins with "found" if it does.

#include "stack/base/text.hpp"
#include "tests/probe/taps.hpp"
#include "tools/probe/iwarp/bench.hpp"
#include "tools/probe/roce/bench.hpp"
#include "tools/probe/runner.hpp"
#include "verbs-provider/wire.hpp"

namespace softrnic::probe::test {
namespace {

/// Many defects show as silence, so it is short at first. A busy machine gets longer tries.
constexpr std::array<Duration, 4> kPatiences{300ms, 1s, 3s, 10s};

void try_case(Bench& bench, Stage& stage, const Defect& defect, const Case& one) {
  Result result;
  bool found = false;
  for (const Duration patience : kPatiences) {
    stage = {defect};
    bench.set_patience(patience);
    result = Runner(bench, "").run(one);
    found =
        result.verdict == Verdict::kFail && result.detail.find(defect.symptom) != std::string::npos;
    if (found) break;
  }
  fmt::print("{}\t{}\t{}\t{}\n", found ? "found" : "missed", one.name, defect.name, result.detail);
}

void sabotage(const std::string& host, const std::string& token, const std::string& libraries) {
  Stage stage;
  Channel channel = Channel::connect(host);
  const auto control = tap(channel, stage);
  Setting setting{greet(channel, token, ""), control.get()};
  const auto settings = provider::Settings::from_environment();
  setting.locate(settings, {});
  Counters counters;
  provider::Wire wire(settings, libraries, counters);
  const bool iwarp = setting.device.iwarp;
  std::unique_ptr<Bench> bench;
  if (iwarp) {
    bench = std::make_unique<on_iwarp::IwarpBench>(setting, tap(wire.open_streams(), stage));
  } else {
    auto link = tap(wire.open_datagrams(), stage);
    bench = std::make_unique<on_roce::RoceBench>(setting, std::move(link), wire.registry());
  }
  for (const Defect& defect : iwarp ? iwarp_defects() : roce_defects()) {
    std::vector<std::string> filters = split_list(defect.cases, " ");
    // The brackets make each a pattern for a whole name.
    for (std::string& filter : filters) filter.insert(0, iwarp ? "iwarp[.]" : "roce[.]");
    for (const Case& one : select_cases(filters)) try_case(*bench, stage, defect, one);
  }
}

}  // namespace
}  // namespace softrnic::probe::test

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  softrnic::probe::test::sabotage(argv[1], argv[2], argv[3]);
  return 0;
} catch (const std::exception& error) {
  fputs(error.what(), stderr);
  return 2;
}
