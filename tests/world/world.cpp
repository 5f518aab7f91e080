#include "tests/world/world.hpp"

#include "tests/world/require.hpp"

namespace softrnic::world {
namespace {

constexpr Duration kLongestRun = 1h;
constexpr size_t kMostRounds = 1'000'000;
constexpr size_t kMostConversations = 6;
constexpr uint16_t kFirstPort = 7000;
/// A QP is used again only when its old packets have left the network, as time-wait ensures.
constexpr Duration kTimeWait = 2 * Weather::kMostLateness;

}  // namespace

// A few connections stay within one host.
World::World(uint64_t seed, Tape& tape)
    : dice_(seed),
      site_(Site::draw(dice_, seed % 2 == 0)),
      size_(dice_.pick({2U, 2U, 3U})),
      tape_(tape) {
  while (hosts_.size() < size_) hosts_.push_back(Host::draw(dice_, site_, wire_, hosts_.size()));
  for (uint32_t count = dice_.pick({1U, 1U, 2U, 4U}); count > 0; --count) {
    const size_t from = dice_.below(size_);
    const size_t to = dice_.one_in(20) ? from : (from + 1 + dice_.below(size_ - 1)) % size_;
    couples_.emplace_back(new Couple{{dice_, site_, *hosts_[from]},
                                     {dice_, site_, *hosts_[to]},
                                     !site_.roce || !dice_.one_in(3)});
  }
}

void World::run(Tally& tally) {
  for (size_t rounds = 0; agenda_.advance(); ++rounds) {
    require(rounds < kMostRounds && age() < kLongestRun, "the run does not end");
    run_round();
  }
  for (const Conversation& conversation : conversations_) {
    tally.sends += conversation.verify();
    tally.finished += conversation.is_finished() ? 1 : 0;
  }
  for (const auto& host : hosts_) {
    require(host->connections() == 0, "host {} keeps a connection for ever", host->number + 1);
  }
  tape_.judge();
  tally.connections += conversations_.size();
  tally.frames += tape_.frames();
}

// A host runs only when a frame has come or it has asked to, so a missing deadline is a hang.
void World::run_round() {
  const Time now = agenda_.now();
  std::array<bool, 3> woken{};
  for (const auto& host : hosts_) {
    woken.at(host->number) = deadline_of(*host) <= now;
    if (woken.at(host->number)) host->task().receive(now);
  }
  run_programs();
  for (const auto& host : hosts_) {
    if (woken.at(host->number) || deadline_of(*host) <= now) host->task().transmit(now);
  }
  run_programs();
  for (const auto& host : hosts_) agenda_.wake_by(deadline_of(*host));
}

void World::run_programs() {
  for (const auto& couple : couples_) {
    start_if_due(*couple);
    couple->latest->run();
  }
}

void World::start_if_due(Couple& couple) {
  if (couple.next_start == kNever && couple.latest->is_over() && couple.by_cm &&
      couple.active.is_reusable() && couple.passive.is_reusable()) {
    couple.next_start = agenda_.now() + kTimeWait;
  }
  if (conversations_.size() == kMostConversations || !agenda_.has_come(couple.next_start)) return;
  couple.next_start = kNever;
  couple.latest =
      &conversations_.emplace_back(dice_, site_, agenda_, weather_, couple.active, couple.passive,
                                   kFirstPort + conversations_.size(), couple.by_cm);
}

Time World::deadline_of(Host& host) const {
  return std::min(host.task().next_deadline(), wire_.next_arrival(host.number));
}

}  // namespace softrnic::world
