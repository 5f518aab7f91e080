// Retransmissions repeat packets too. But they repeat some packets and not others, they answer a
// NAK that is itself not repeated, and they may come after the response.

#include "tools/check/points/survey.hpp"

#include <map>

#include "tools/check/points/glance.hpp"

namespace softrnic::check {
namespace {

/// A bond with a VLAN and a bridge on it shows a packet this often.
constexpr uint8_t kMostTimes = 4;
/// In a short sample, a repeat that takes longer is taken for a timer's.
constexpr Duration kLongestQueue = 8ms;
/// The same goes for a sample that has no responses to tell by.
constexpr Duration kLongestBlindQueue = 20us;

struct Sample {
  uint64_t fingerprint = 0;
  size_t distance = 0;
  const Upcoming* frame = nullptr;
};

/// All sightings in the sample that look alike.
struct Group {
  std::span<const Sample> sightings;
  /// The number of those at the place of the first, which come before the others.
  size_t at_first_place = 0;

  const Upcoming& first() const { return *sightings.front().frame; }
  bool repeats(uint8_t times) const { return at_first_place % times == 0; }
};

using Groups = std::vector<Group>;

/// All CNPs of a QP look alike, and so may the datagrams of a sender that does not count them.
bool is_numbered(const IpPayload& ip) {
  const std::optional<Glance> packet = glance_at(ip);
  return !packet || (packet->opcode != roce::Opcode::kCnp &&
                     (service_of(packet->opcode) != roce::Service::kUd ||
                      packet->psn != roce::Psn(0) || packet->is_management()));
}

/// Bare ACKs also repeat where nothing else does, as when each answers a probe too.
bool is_bare_ack(const IpPayload& ip) {
  if (ip.kind == IpPayload::Kind::kTcp) return !has_tcp_data(ip);
  const std::optional<Glance> packet = glance_at(ip);
  return packet && packet->is_ack();
}

/// Returns the groups in the order of their first sightings.
Groups group(std::vector<Sample>& samples) {
  std::ranges::stable_sort(samples, {}, &Sample::fingerprint);
  Groups groups;
  for (auto begin = samples.begin(); begin != samples.end();) {
    const auto end = std::find_if(begin, samples.end(), [&](const Sample& sample) {
      return sample.fingerprint != begin->fingerprint;
    });
    const Place place(begin->frame->ip);
    const auto elsewhere = std::stable_partition(
        begin, end, [&](const Sample& sample) { return Place(sample.frame->ip) == place; });
    groups.push_back({{begin, end}, size_t(elsewhere - begin)});
    begin = end;
  }
  std::ranges::sort(groups, {}, [](const Group& one) { return one.sightings.front().distance; });
  return groups;
}

// A bond or a router that spreads packets over several links shows only a resend at two places.
bool has_several_places(const Groups& groups) {
  const auto is_shared = [](const Group& one) {
    return one.at_first_place != one.sightings.size();
  };
  const auto shared = std::ranges::find_if(groups, is_shared);
  if (shared == groups.end()) return false;
  const Place one(shared->first().ip);
  const Place other(std::ranges::find_if(shared->sightings, [&](const Sample& sample) {
                      return Place(sample.frame->ip) != one;
                    })->frame->ip);
  const auto count_at = [&](const Place& place) {
    return std::ranges::count_if(groups, [&](const Group& candidate) {
      return std::ranges::any_of(candidate.sightings, [&](const Sample& sample) {
        return Place(sample.frame->ip) == place;
      });
    });
  };
  return 2 * std::ranges::count_if(groups, is_shared) >= std::min(count_at(one), count_at(other));
}

class Judge {
 public:
  /// The sample is drawn from so many `frames`.
  Judge(const Groups& forth, const Groups& back, size_t frames)
      : ways_{forth, back}, frames_(frames) {
    for (const Groups& way : ways_) {
      for (const Group& one : way) {
        const std::optional<Glance> packet = glance_at(one.first().ip);
        has_handshake_ = has_handshake_ || (packet && packet->is_management());
        if (!packet || !packet->info().is_response()) continue;
        answers_.try_emplace(packet->psn.value(), one.sightings.front().distance);
        if (packet->is_nak()) naks_.push_back(one);
      }
    }
  }

  Coverage coverage(size_t way) const {
    Coverage found{has_several_places(ways_[way])};
    for (uint8_t times = kMostTimes; times > 1 && found.times == 1; --times) {
      if (is_flawless(times) || is_sustained(way, times)) found.times = times;
    }
    std::vector<Duration> queues;
    for (const Group& one : ways_[way]) {
      if (one.sightings.size() > 1)
        queues.push_back(one.sightings[1].frame->stamp.time - one.first().stamp.time);
    }
    std::ranges::sort(queues);
    if (!queues.empty())
      found.queue = std::clamp(queues[queues.size() / 2], Duration(), Duration(1s));
    return found;
  }

 private:
  /// Whether the capture may go on behind the sample, which can also end at a number of bytes.
  bool is_cut_short() const { return frames_ > kMostLookahead / 16; }

  /// Whether a request is answered before it has been seen so often.
  bool is_answered_early(const Group& one, uint8_t times) const {
    const std::optional<Glance> packet = glance_at(one.first().ip);
    if (!packet || packet->info().is_response() || one.at_first_place < times) return false;
    const auto answer = answers_.find(packet->psn.value());
    return answer != answers_.end() && answer->second > one.sightings.front().distance &&
           answer->second < one.sightings[times - 1].distance;
  }

  /// Leaves out the packets at the end that may still have been on their way to the second point.
  std::span<const Group> without_tail(const Groups& groups, uint8_t times) const {
    std::span<const Group> rest = groups;
    while (!rest.empty() && !rest.back().repeats(times) &&
           rest.back().sightings.front().distance > frames_ / 2)
      rest = rest.first(rest.size() - 1);
    return rest;
  }

  /// Whether the sightings of a sending lie far closer together than the sendings do.
  static bool comes_in_clusters(const Group& one, uint8_t times) {
    const auto time = [&](size_t index) { return one.sightings[index].frame->stamp.time; };
    const size_t sightings = one.at_first_place;
    if (sightings < size_t{2} * times) return false;
    const Duration between = (time(times) - time(0)) / 4;
    return time(times - 1) - time(0) < between &&
           time(sightings - 1) - time(sightings - times) < between;
  }

  bool is_flawless(uint8_t times) const {
    constexpr size_t kBeyondChance = 8;
    const bool has_responses = !ways_[1].empty() || !answers_.empty() || has_handshake_;
    const bool is_beyond_chance =
        has_responses && ways_[0].size() + ways_[1].size() >= kBeyondChance;
    const Duration longest = has_responses ? kLongestQueue : kLongestBlindQueue;
    const auto is_close = [&](const Group& one) {
      const Duration queue = one.sightings[times - 1].frame->stamp.time - one.first().stamp.time;
      return (queue < longest && !is_answered_early(one, times)) || comes_in_clusters(one, times);
    };
    return !ways_[0].empty() && std::ranges::all_of(ways_, [&](const Groups& way) {
      const std::span<const Group> settled = is_cut_short() ? without_tail(way, times) : way;
      const bool all_repeat =
          std::ranges::all_of(settled, [&](const Group& one) { return one.repeats(times); });
      if (2 * settled.size() < way.size() || !all_repeat) return false;
      const auto close = size_t(std::ranges::count_if(settled, is_close));
      return (is_beyond_chance ? 2 * close : close) >= settled.size();
    });
  }

  /// Whether nearly all packets repeat, round after round.
  bool keeps_repeating(const Groups& groups, uint8_t times) const {
    constexpr size_t kLeastRounds = 8;
    const std::span<const Group> settled = without_tail(groups, times);
    size_t repeating = 0;
    size_t rounds = 0;
    size_t round_end = 0;
    for (const Group& one : settled) {
      if (!one.repeats(times)) continue;
      ++repeating;
      if (one.sightings.front().distance < round_end) continue;
      ++rounds;
      round_end = one.sightings[times - 1].distance;
    }
    const bool fills_sample = is_cut_short() && 2 * settled.size() >= groups.size() &&
                              settled.size() > kMostLookahead / 16 && rounds > 1;
    return (rounds >= kLeastRounds || fills_sample) && 5 * repeating >= 4 * settled.size() &&
           2 * settled.size() >= groups.size();
  }

  bool is_sustained(size_t way, uint8_t times) const {
    if (!keeps_repeating(ways_[way], times)) return false;
    const auto naks_alone =
        std::ranges::count_if(naks_, [&](const Group& nak) { return !nak.repeats(times); });
    if (2 * size_t(naks_alone) > naks_.size()) return false;
    // Where the clocks of two merged captures differ, a response may come early.
    if (keeps_repeating(ways_[1 - way], times)) return true;
    Groups loaded = ways_[way];
    std::erase_if(loaded, [](const Group& one) { return is_bare_ack(one.first().ip); });
    // QPs that have the same PSNs make a few seem to be answered early.
    const auto early = std::ranges::count_if(
        loaded, [&](const Group& one) { return is_answered_early(one, times); });
    return keeps_repeating(loaded, times) && size_t(early) <= loaded.size() / 8;
  }

  std::array<Groups, 2> ways_;
  size_t frames_;
  bool has_handshake_ = false;
  /// How far ahead the first response with each PSN is.
  std::map<uint32_t, size_t> answers_;
  Groups naks_;
};

}  // namespace

std::pair<Coverage, std::optional<Coverage>> survey(const Upcoming& first, Lookahead& ahead) {
  const net::Flow& hosts = first.ip.flow;
  std::array<std::vector<Sample>, 2> samples;
  size_t distance = 0;
  for (const Upcoming* next = &first; next != nullptr; next = ahead.peek(++distance)) {
    const net::Flow& flow = next->ip.flow;
    const bool forth = flow.source == hosts.source && flow.destination == hosts.destination;
    const bool back = flow.source == hosts.destination && flow.destination == hosts.source;
    if (next->ip.kind != first.ip.kind || (!forth && !back) || !has_fingerprint(next->ip) ||
        !is_numbered(next->ip))
      continue;
    samples[forth ? 0 : 1].push_back({fingerprint_of(next->ip), distance, next});
  }

  const Judge judge(group(samples[0]), group(samples[1]), distance);
  return {judge.coverage(0), samples[1].empty() ? std::nullopt : std::optional(judge.coverage(1))};
}

}  // namespace softrnic::check
