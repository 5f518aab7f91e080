// Decides what `--fault` does to each packet.
#pragma once

#include <optional>
#include <random>

#include "stack/base/bytes.hpp"
#include "stack/base/counters.hpp"
#include "stack/link/fault_spec.hpp"

namespace softrnic::link {

class FaultDice {
 public:
  /// A reordered packet is overtaken by whatever is sent within this time.
  static constexpr Duration kReorderDelay = 100us;
  /// With this many packets waiting for their time, a faulty link pushes back.
  static constexpr size_t kMaxHeldPackets = 16384;

  struct Fate {
    /// It does not simply leave now: `copies` of it, if any, leave after `delay`.
    bool diverted = false;
    int copies = 1;
    Duration delay{};
    bool corrupt = false;
    bool mark = false;
    /// Whether it counts as an injected fault, which a plain delay does not.
    bool faulty = false;
  };

  FaultDice(const FaultSpec& spec, Counters& counters)
      : spec_(spec), counters_(counters), random_(spec.seed) {}

  /// What will become of the next packet. It is drawn once, however often the link pushes back.
  const Fate& fate();
  /// That packet has been committed. If it is to be corrupted, one bit of `exposed` flips.
  Fate settle(MutableBytes exposed);

 private:
  bool chance(double rate);

  FaultSpec spec_;
  Counters& counters_;
  std::mt19937_64 random_;
  std::optional<Fate> fate_;
};

}  // namespace softrnic::link
