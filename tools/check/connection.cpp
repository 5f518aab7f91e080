#include "tools/check/connection.hpp"

namespace softrnic::check {

std::vector<const Lane*> first_lanes(const Ledger& ledger) {
  std::vector<const Lane*> lanes;
  for (const Lane& lane : ledger.lanes) {
    if (lane.opposite == nullptr || lane.opposite->index > lane.index) lanes.push_back(&lane);
  }
  return lanes;
}

Connection::Connection(size_t position, const Lane& first_lane)
    : number(position + 1), forth(first_lane), back(forth.opposite), first(forth.first) {
  Duration from = Duration::max();
  Duration until = Duration::min();
  for (const Lane* const lane : {&forth, back}) {
    if (lane == nullptr) continue;
    if (lane->last.frame > last.frame) last = lane->last;
    packets += lane->packets;
    for (size_t work = 0; work < operations.size(); ++work)
      operations[work] += lane->operations[work];
    bytes += lane->bytes;
    from = std::min(from, lane->busy_from);
    until = std::max(until, lane->busy_until);
    rnr_asked += lane->rnr_asked;
    latency.add(lane->latency);
    for (const auto& [topic, counted] : lane->tallies) tallies[topic].add(counted);
  }
  if (from < until) busy = until - from;
}

Tally Connection::tally(Topic topic) const {
  const auto found = tallies.find(topic);
  return found == tallies.end() ? Tally() : found->second;
}

Tally Connection::tally(Level level) const {
  Tally sum;
  for (const auto& [topic, counted] : tallies) {
    if (level_of(topic) == level) sum.add(counted);
  }
  return sum;
}

std::optional<double> Connection::goodput() const {
  if (bytes == 0 || busy == Seconds::zero()) return std::nullopt;
  return double(bytes) * 8 / busy.count();
}

std::string Connection::kind() const {
  constexpr auto kNames = std::to_array<std::string_view>({"RoCEv2", "RoCEv1", "iWARP"});
  return fmt::format("{}{}{}", kNames[size_t(forth.transport)], forth.service.empty() ? "" : " ",
                     forth.service);
}

}  // namespace softrnic::check
