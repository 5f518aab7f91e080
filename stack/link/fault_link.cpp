#include "stack/link/fault_link.hpp"

#include <utility>

namespace softrnic::link {
namespace {

constexpr uint8_t kCongestionExperienced = 3;

}  // namespace

// A packet that leaves on time is built in the inner link, and keeps its batching. Any other is
// built here for IPv4 ID 0, which it is sure to get when it follows a flush.
std::optional<net::Outgoing> FaultLink::reserve(const net::Flow& flow, size_t size, Time now) {
  if (!send_due(now) || held_.size() >= kMaxHeldPackets) return std::nullopt;
  if (!fate_) {
    fate_ = {chance(spec_.drop), chance(spec_.reorder), chance(spec_.duplicate),
             chance(spec_.corrupt), chance(spec_.ecn)};
  }
  now_ = now;
  diverted_.flow = flow;
  if (fate_->mark) diverted_.flow.traffic_class |= kCongestionExperienced;
  std::optional<net::Outgoing> room;
  if (is_diverted(*fate_)) {
    diverted_.payload.resize(size);
    room = {diverted_.payload};
  } else {
    room = inner_->reserve(diverted_.flow, size, now);
  }
  if (room) reserved_ = room->payload;
  return room;
}

void FaultLink::commit() {
  const Fate fate = std::exchange(fate_, std::nullopt).value_or(Fate());
  if (fate.drop || fate.reorder || fate.duplicate || fate.corrupt || fate.mark) {
    counters_.add(Counter::kInjectedFaults);
  }
  if (fate.drop) return;
  if (fate.corrupt) {
    const uint64_t bit = random_() % (reserved_.size() * 8);
    reserved_[bit / 8] ^= uint8_t(1U << bit % 8);
  }
  if (!is_diverted(fate)) return inner_->commit();
  const Time due = now_ + spec_.delay + (fate.reorder ? kReorderDelay : Duration());
  held_.emplace(due, diverted_);
  if (fate.duplicate) held_.emplace(due, diverted_);
}

void FaultLink::flush(Time now) {
  retry_ = send_due(now) ? kAtOnce : now + kRetryPause;
  inner_->flush(now);
}

Time FaultLink::next_deadline() const {
  return std::min(inner_->next_deadline(),
                  held_.empty() ? kNever : std::max(held_.begin()->first, retry_));
}

bool FaultLink::chance(double rate) {
  return rate > 0 && std::bernoulli_distribution(rate)(random_);
}

bool FaultLink::is_diverted(const Fate& fate) const {
  return fate.drop || fate.reorder || fate.duplicate || spec_.delay != Duration();
}

bool FaultLink::send_due(Time now) {
  for (; !held_.empty() && held_.begin()->first <= now; held_.erase(held_.begin())) {
    const Held& packet = held_.begin()->second;
    inner_->flush(now);
    const auto room = inner_->reserve(packet.flow, packet.payload.size(), now);
    if (!room) return false;
    Writer(room->payload).bytes(packet.payload);
    inner_->commit();
  }
  return true;
}

}  // namespace softrnic::link
