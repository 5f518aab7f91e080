// sabotage HOST TOKEN LIBRARY_DIRECTORY: gives a right device one defect after another, and prints
// what each case that should find it says. The line begins with "found" if it does, and if the
// device, right again, then passes another case.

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

void try_case(Bench& bench, Stage& stage, const Defect& defect, const Case& one, const Case& next) {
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
  stage = {};
  bench.set_patience(kPatiences.back());
  const bool spoilt = Runner(bench, "").run(next).verdict != Verdict::kPass;
  const char* const outcome = spoilt ? "spoilt" : found ? "found" : "missed";
  fmt::print("{}\t{}\t{}\t{}\n", outcome, one.name, defect.name, result.detail);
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
  const std::string transport = iwarp ? "iwarp" : "roce";
  const Case next = select_cases({transport + ".responder.read.after-write"}).front();
  for (const Defect& defect : iwarp ? iwarp_defects() : roce_defects()) {
    std::vector<std::string> filters = split_list(defect.cases, " ");
    // The brackets make each a pattern for a whole name.
    for (std::string& filter : filters) filter.insert(0, transport + "[.]");
    for (const Case& one : select_cases(filters)) try_case(*bench, stage, defect, one, next);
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
