#include "stack/link/fault_dice.hpp"

namespace softrnic::link {

const FaultDice::Fate& FaultDice::fate() {
  if (fate_) return *fate_;
  const bool drop = chance(spec_.drop);
  const bool reorder = chance(spec_.reorder);
  const bool duplicate = chance(spec_.duplicate);
  Fate fate;
  fate.copies = drop ? 0 : 1 + int{duplicate};
  fate.delay = spec_.delay + (reorder ? kReorderDelay : Duration());
  fate.diverted = fate.copies != 1 || fate.delay != Duration();
  fate.corrupt = chance(spec_.corrupt);
  fate.mark = chance(spec_.ecn);
  fate.faulty = drop || reorder || duplicate || fate.corrupt || fate.mark;
  return fate_.emplace(fate);
}

FaultDice::Fate FaultDice::settle(MutableBytes exposed) {
  const Fate settled = fate();
  fate_.reset();
  if (settled.faulty) counters_.add(Counter::kInjectedFaults);
  if (settled.corrupt && settled.copies > 0 && !exposed.empty()) {
    const uint64_t bit = random_() % (exposed.size() * 8);
    exposed[bit / 8] ^= uint8_t(1U << bit % 8);
  }
  return settled;
}

bool FaultDice::chance(double rate) {
  return rate > 0 && std::bernoulli_distribution(rate)(random_);
}

}  // namespace softrnic::link
