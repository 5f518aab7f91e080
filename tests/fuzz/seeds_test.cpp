// Every target's seeds, and a fixed set of their mutations, without libFuzzer.

#include "tests/fuzz/in_child.hpp"
#include "tests/fuzz/mutator.hpp"

namespace softrnic::fuzz {
namespace {

constexpr size_t kMutants = 200;

size_t flip_a_bit(uint8_t* data, size_t size, size_t /*most*/) {
  static std::minstd_rand random;
  if (size != 0) data[random() % size] ^= uint8_t(1 << random() % 8);
  return size;
}

void play_mutants(const Target& target, const std::vector<Script>& seeds) {
  std::minstd_rand random;
  for (size_t count = 0; count < kMutants; ++count) {
    Script script = seeds[count % seeds.size()];
    for (int change = 0; change < 5; ++change) mutate(script, random, flip_a_bit);
    target.play(script);
  }
}

class Seeds : public testing::TestWithParam<const Target*> {};

TEST_P(Seeds, GetWorkDoneAndBreakNoInvariant) {
  const Target& target = *GetParam();
  in_child(target, [&] {
    const std::vector<Script> seeds = target.seeds();
    for (size_t index = 0; index < seeds.size(); ++index) {
      require(target.play(Script::parse(seeds[index].bytes())) != 0,
              fmt::format("seed {} gets work done", index + 1));
    }
    // With sockets, a mutant would wait for events that never come.
    if (target.transport == nullptr) play_mutants(target, seeds);
  });
}

INSTANTIATE_TEST_SUITE_P(, Seeds, testing::ValuesIn(kTargets),
                         [](const auto& each) { return std::string(each.param->name); });

}  // namespace
}  // namespace softrnic::fuzz
