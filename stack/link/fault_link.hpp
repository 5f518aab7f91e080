// Drops, reorders, duplicates, corrupts, marks and delays what is sent on another link.
#pragma once

#include <map>
#include <memory>
#include <random>
#include <vector>

#include "stack/base/counters.hpp"
#include "stack/link/fault_spec.hpp"
#include "stack/link/link.hpp"

namespace softrnic::link {

class FaultLink final : public Link {
 public:
  /// A reordered packet is overtaken by whatever is sent within this time.
  static constexpr Duration kReorderDelay = 100us;
  static constexpr size_t kMaxHeldPackets = 16384;

  FaultLink(std::unique_ptr<Link> inner, const FaultSpec& spec, Counters& counters)
      : inner_(std::move(inner)), spec_(spec), counters_(counters), random_(spec.seed) {}

  net::LinkProperties properties() const override { return inner_->properties(); }
  size_t receive(net::DatagramReceiver& receiver, Time now) override {
    return inner_->receive(receiver, now);
  }
  int descriptor() const override { return inner_->descriptor(); }

  std::optional<net::Outgoing> reserve(const net::Flow& flow, size_t size, Time now) override;
  void commit() override;
  void flush(Time now) override;
  Time next_deadline() const override;

 private:
  struct Held {
    net::Flow flow;
    std::vector<uint8_t> payload;
  };

  /// What will become of the next packet. It is drawn once, however often the link pushes back.
  struct Fate {
    bool drop = false;
    bool reorder = false;
    bool duplicate = false;
    bool corrupt = false;
    bool mark = false;
  };

  bool chance(double rate);
  bool is_diverted(const Fate& fate) const;
  bool send_due(Time now);

  std::unique_ptr<Link> inner_;
  FaultSpec spec_;
  Counters& counters_;
  std::mt19937_64 random_;
  std::optional<Fate> fate_;
  MutableBytes reserved_;
  Held diverted_;
  Time now_;
  std::multimap<Time, Held> held_;
  Time retry_ = kAtOnce;
};

}  // namespace softrnic::link
