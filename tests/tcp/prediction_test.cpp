// Header prediction is a short cut: a connection does just the same without it.

#include "tests/tcp/script.hpp"

namespace softrnic::net::tcp {
namespace {

/// A peer that mostly sends what is expected of it.
class RandomPeer final : public Script {
 public:
  RandomPeer(uint32_t seed, bool is_predictable) : random_(seed) {
    establish();
    defeats_prediction = !is_predictable;
  }

  /// Returns all that the peer and the user can see of one step.
  std::string step() {
    now += std::chrono::microseconds(below(rare() ? 300'000 : 300));
    peer_clock += rare() ? uint32_t(-1) : uint32_t(below(3));
    if (below(3) == 0 && user.write(size_t(1 + below(1500)))) user.stream->flush(now);
    if (rare()) user.stream->pause(below(4) == 0);
    const std::optional<Drop> drop = feed(next_segment());
    const Lines lines = below(2) == 0 ? sent() : Lines();
    furthest_ = std::max<int64_t>(furthest_, last.sequence - origin);
    const Timestamps clocks = last.timestamps.value_or(Timestamps());
    return fmt::format(
        "{}; drop {}, window {}, echo {}, deadline {}; got {}, {} wrong, backlog {}, {}, ends {}",
        lines, drop ? int(*drop) : -1, last.window, clocks.echo,
        tcp.next_deadline().time_since_epoch().count(), user.received, user.wrong,
        user.stream->backlog(), user.writable, user.ends);
  }
  size_t received() const { return user.received; }

 private:
  void TestBody() override {}

  int64_t below(int64_t limit) { return int64_t(random_() % uint64_t(limit)); }
  bool rare() { return below(40) == 0; }

  In next_segment() {
    In in{.sequence = std::max<int64_t>(sequence_, last.acknowledgment - kPeerOrigin)};
    if (rare()) in.sequence = last.acknowledgment - kPeerOrigin;
    in.size = below(2) == 0 ? 0 : size_t(below(1001));
    sequence_ = in.sequence + int64_t(in.size);
    if (rare()) in.sequence = std::max<int64_t>(1, in.sequence + below(4000) - 2000);
    if (below(2) == 0) acknowledged_ += below(furthest_ - acknowledged_ + 1);
    if (below(4) == 0) acknowledged_ = furthest_;
    in.ack = acknowledged_ + (rare() ? below(4000) - 2000 : 0);
    if (rare()) in.window = uint16_t(below(3) * 500);
    if (rare()) in.sack.emplace_back(acknowledged_ + 1, furthest_);
    return in;
  }

  std::mt19937 random_;
  int64_t sequence_ = 1;
  int64_t acknowledged_ = 1;
  int64_t furthest_ = 1;
};

TEST(HeaderPrediction, ChangesNothingThatThePeerOrTheUserSees) {
  size_t received = 0;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    RandomPeer predicted(seed, true);
    RandomPeer unpredicted(seed, false);
    for (int step = 0; step < 200; ++step)
      ASSERT_EQ(predicted.step(), unpredicted.step()) << "seed " << seed << ", step " << step;
    received += predicted.received();
  }
  EXPECT_GT(received, 1'000'000);
}

}  // namespace
}  // namespace softrnic::net::tcp
