#include "tools/check/points/sightings.hpp"

#include "tools/check/limits.hpp"

namespace softrnic::check {
namespace {

/// So many packets may be between two points, and for so long.
constexpr size_t kMostInTransit = 1 << 17;
constexpr Duration kLongestTransit = 2s;

}  // namespace

Sightings::Routes::value_type* Sightings::look_up(const Key& key, const Upcoming& packet) {
  auto found = routes_.find(key);
  if (found == routes_.end()) {
    if (routes_.size() >= 2 * kMostConnections) return nullptr;
    const auto [forth, back] = survey(packet, ahead_);
    const auto& [source, destination, is_tcp] = key;
    found = routes_.emplace(key, Route{forth}).first;
    if (back) routes_.try_emplace({destination, source, is_tcp}, Route{*back});
  }
  if (found->second.places.empty()) found->second.places.push_back({Place(packet.ip)});
  return &*found;
}

// Places beyond the most that are told apart count as the last.
size_t Sightings::number_of_place(Route& route, const Upcoming& packet) {
  const Place place(packet.ip);
  const auto known = std::ranges::find(route.places, place, &KnownPlace::place);
  if (known != route.places.end()) return size_t(known - route.places.begin());
  if (route.places.size() == kMostPlaces) return kMostPlaces - 1;
  // A point that joins late shows packets that no record was kept of.
  const bool joins = route.coverage.is_plain() && survey(packet, ahead_).first.several_places;
  route.coverage.several_places |= joins;
  route.places.push_back({place, joins ? -1 : 0});
  return route.places.size() - 1;
}

uint64_t& Sightings::passed_in_lane(const IpPayload& ip) {
  return passed_[(lane_of(ip) * 31 + ip.flow.destination.gid().back()) % passed_.size()];
}

Sightings::Record& Sightings::record_for(const Route& route, const IpPayload& ip, Stamp stamp) {
  const uint64_t fingerprint = fingerprint_of(ip);
  if (const auto found = records_.find(fingerprint); found != records_.end()) {
    Record& record = found->second;
    const Duration age = stamp.time - record.stamp.time;
    // Where the points look alike, a packet that later ones have passed was lost between them.
    const bool was_lost = !route.coverage.several_places &&
                          record.stamp.frame < passed_in_lane(ip) &&
                          age > route.coverage.queue * 3 / 2;
    if (was_lost || age > kLongestTransit) record = {};
    return record;
  }
  if (ages_.size() == kMostInTransit) {
    records_.erase(ages_.front());
    ages_.pop_front();
  }
  ages_.push_back(fingerprint);
  return records_[fingerprint];
}

Sighting Sightings::compare(Route& route, const IpPayload& ip, Stamp stamp) {
  const size_t number = number_of_place(route, {ip, stamp});
  if (route.coverage.is_plain() || !has_fingerprint(ip)) return Sighting::kFirst;
  const size_t place = route.coverage.several_places ? number : 0;
  Record& record = record_for(route, ip, stamp);
  const bool marked = ip.flow.ecn() == net::Ecn::kCongested;
  const unsigned seen = record.sightings[place]++;
  const unsigned sendings = seen / route.coverage.times;
  // The network may have copied an earlier sending behind the first point.
  const bool is_first_point = route.places[place].lead > 0 && seen % route.coverage.times == 0;
  if (sendings >= record.sendings || is_first_point) {
    ++record.sendings;
    record.leader = uint8_t(place);
    record.marked = marked;
    record.stamp = stamp;
    return route.places[place].lead < 0 ? Sighting::kDownstream : Sighting::kFirst;
  }
  ++route.places[record.leader].lead;
  --route.places[place].lead;
  // Two sendings that look alike can pass for a pair. So the estimate falls slowly, and a pair
  // that is far closer than the queue allows says nothing of the packets before it.
  Duration& queue = route.coverage.queue;
  const Duration transit = stamp.time - record.stamp.time;
  uint64_t& passed = passed_in_lane(ip);
  if (transit >= queue / 2) passed = std::max(passed, record.stamp.frame);
  queue = std::max(transit, queue - queue / 64);
  return marked && !std::exchange(record.marked, true) ? Sighting::kSecondAndMarked
                                                       : Sighting::kSecond;
}

}  // namespace softrnic::check
