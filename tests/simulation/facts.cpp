#include "tests/simulation/facts.hpp"

#include <algorithm>

namespace softrnic::world {

void Facts::add(const Facts& other) {
  for (const auto count : {&Facts::lost, &Facts::late, &Facts::too_late, &Facts::copied,
                           &Facts::resent, &Facts::harmed_before, &Facts::harmed_after,
                           &Facts::disordered, &Facts::missed, &Facts::absent}) {
    this->*count += other.*count;
  }
}

// A corrupt packet is dropped by its receiver, whichever side has shown it.
bool is_harmed_before(const View& view, size_t passage) {
  return view.is_upstream[passage] && view.history->passages()[passage].is_harmed();
}

bool is_harmed_after(const View& view, size_t passage) {
  const Passage& sending = view.history->passages()[passage];
  return view.is_upstream[passage] ? sending.fate.corrupt : sending.is_harmed();
}

bool carries_overtaken_ack(const View& view, size_t passage) {
  const std::deque<Passage>& all = view.history->passages();
  const Passage& late = all[passage];
  if (late.kind != Passage::Kind::kSegment || late.fate.lateness == Duration()) return false;
  return std::ranges::any_of(all, [&](const Passage& other) {
    return other.stream == late.stream && !other.is_lost() && other.arrival() < late.arrival() &&
           other.acknowledged > late.acknowledged;
  });
}

std::map<size_t, Facts> gather_facts(const View& view) {
  const std::deque<Passage>& passages = view.history->passages();
  std::vector<bool> is_shown(passages.size());
  for (const Shot& shot : view.shots)
    is_shown[shot.passage] = is_shown[shot.passage] || !shot.is_damaged;
  std::map<size_t, Facts> all;
  std::map<size_t, Time> next_resend;
  for (size_t index = passages.size(); index-- != 0;) {
    const Passage& passage = passages[index];
    const NetworkFaults::Fate& fate = passage.fate;
    const bool is_late = !passage.is_lost() && fate.lateness != Duration();
    const auto resend = next_resend.find(passage.connection());
    Facts& facts = all[passage.connection()];
    facts.lost += passage.is_lost();
    facts.late += fate.lateness != Duration();
    facts.too_late += is_late && resend != next_resend.end() && resend->second < passage.arrival();
    facts.copied += fate.duplicate_after.has_value();
    facts.resent += passage.is_resend;
    facts.harmed_before += is_harmed_before(view, index);
    facts.harmed_after += is_harmed_after(view, index);
    facts.disordered +=
        view.is_upstream[index] && (fate.lateness != Duration() || fate.duplicate_after);
    facts.missed += view.is_missed[index];
    facts.absent += !is_shown[index];
    if (passage.is_resend) next_resend[passage.connection()] = passage.sent;
  }
  return all;
}

std::vector<Novelty> find_novelty(const View& view) {
  struct Seen {
    std::optional<int64_t> first;
    int64_t end = INT64_MIN;
    std::map<int64_t, int64_t> extents;
  };
  std::map<std::pair<size_t, Passage::Kind>, Seen> streams;
  std::vector<Novelty> all(view.shots.size(), Novelty::kNew);
  for (size_t index = 0; index < view.shots.size(); ++index) {
    const Shot& shot = view.shots[index];
    const Passage& passage = view.passage(shot);
    if (!passage.has_extent() || shot.is_damaged || shot.is_second) continue;
    Seen& seen = streams[{passage.stream, passage.kind}];
    const auto later = seen.extents.upper_bound(passage.begin);
    const bool repeats = later != seen.extents.begin() && std::prev(later)->second > passage.begin;
    if (passage.begin < seen.end) all[index] = repeats ? Novelty::kRepeat : Novelty::kFillsHole;
    seen.first = seen.first.value_or(passage.begin);
    if (passage.begin < seen.first) all[index] = Novelty::kPrecedesAll;
    if (!repeats) seen.extents[passage.begin] = passage.end;
    seen.end = std::max(seen.end, passage.end);
  }
  return all;
}

}  // namespace softrnic::world
