// When posts wait, when threads spin or give way, and when a completion waits for a reply.

#include <gmock/gmock.h>

#include "stack/base/turns.hpp"
#include "stack/progress/batching.hpp"
#include "stack/progress/checkups.hpp"
#include "stack/progress/courtesy.hpp"
#include "stack/progress/idling.hpp"
#include "stack/progress/reply_wait.hpp"
#include "stack/progress/takeover.hpp"

namespace softrnic::progress {
namespace {

TEST(Turns, GiveEachReadyMemberOneInOrderAndWakeThoseThatAreDue) {
  struct Member : Timer, Hook<Member> {};
  std::array<Member, 4> members;
  Turns<Member, Member> turns;
  const auto round = [&](size_t most) {
    std::vector<ptrdiff_t> order;
    turns.run_round([&] { return order.size() < most; },
                    [&](Member& member) {
                      order.push_back(&member - members.data());
                      if (order.back() == 1) turns.wake(member);
                      return order.back() == 0 ? Turn::kHasMore : Turn::kDone;
                    });
    return order;
  };
  for (Member& member : std::span(members).first(3)) turns.wake(member);
  turns.wake_by(members[3], Time(1s));
  EXPECT_THAT(round(2), testing::ElementsAre(0, 1));
  turns.wake_due(Time(1s) - 1ns);
  EXPECT_THAT(round(9), testing::ElementsAre(2, 0, 1));
  turns.wake_due(Time(1s));
  EXPECT_THAT(round(9), testing::ElementsAre(0, 1, 3));
}

class Policy : public testing::Test {
 protected:
  /// Posts after a `gap`, and returns whether the post waits.
  bool post(size_t backlog, Duration gap = 1us, bool is_driving = true, bool is_awaited = false) {
    now += gap;
    const bool waits = batching.holds({backlog, is_awaited}, is_driving, [this] { return now; });
    if (!waits) batching.on_sent(now);
    return waits;
  }

  /// Returns how long the thread spins after a packet that has ended this `silence`.
  Duration spin_after(Duration silence) {
    idling.on_traffic(now += silence);
    Duration spin{};
    while (idling.spins(now + spin)) spin += 1us;
    return spin;
  }

  void poll() {
    takeover.begin_poll();
    takeover.end_poll(now += 1us);
  }

  /// The progress thread looks after this `gap`.
  bool program_drives(Duration gap = 1us) {
    takeover.lapses(now += gap, Idling::kShortestNap);
    return takeover.is_complete();
  }

  Time now = Time() + 1h;
  Batching batching;
  Idling idling;
  Courtesy courtesy;
  ReplyWait reply;
  Takeover takeover;
};

TEST_F(Policy, AnExchangeLeavesAtOnceAndAStreamInBatches) {
  for (size_t backlog = 0; backlog < Batching::kPostsInAStream; ++backlog)
    EXPECT_FALSE(post(backlog));
  size_t batch = 1;
  while (post(Batching::kPostsInAStream)) ++batch;
  EXPECT_EQ(batch, Batching::kLongestBatch);
  EXPECT_FALSE(batching.on_poll());
}

TEST_F(Policy, APostJoinsABatchJustWhereItWouldBeHeld) {
  ASSERT_TRUE(post(100));
  for (bool is_held = true; is_held; batching.hold()) {
    is_held = Batching(batching).holds({100}, true, [] { return Time(); });
    ASSERT_EQ(batching.has_room(), is_held);
  }
  EXPECT_TRUE(batching.on_poll());
  EXPECT_FALSE(batching.is_holding());
}

TEST_F(Policy, APostWaitsOnlyIfSomebodyWillSendIt) {
  EXPECT_FALSE(post(100, 1us, false));
  EXPECT_TRUE(post(100));
  EXPECT_TRUE(batching.on_poll());
}

TEST_F(Policy, RapidPostsAreAStreamEvenIfEachCompletesAsItLeaves) {
  post(0);
  for (size_t count = 1; count < Batching::kPostsInAStream; ++count) EXPECT_FALSE(post(0, 100ns));
  EXPECT_TRUE(post(0, 100ns));
  EXPECT_TRUE(batching.is_streaming());
}

TEST_F(Policy, PostsThatTheSanitizerSlowsAreStillAStream) {
  for (const bool is_sanitized : {false, true}) {
    batching = Batching(false, is_sanitized ? 2us : 0us);
    for (size_t count = 0; count < Batching::kPostsInAStream; ++count) post(0, 1us);
    EXPECT_EQ(post(0, 1us), is_sanitized);
  }
}

TEST_F(Policy, OneLongRunOfPostsHoldsBackOnlyTheNextRun) {
  for (size_t backlog = 0; backlog < 32; ++backlog) post(backlog);
  batching.on_poll();
  EXPECT_TRUE(post(0));
  EXPECT_TRUE(batching.on_poll());
  EXPECT_FALSE(post(0));
}

TEST_F(Policy, LonePacketsEndTheSpinningAndABurstBringsItBack) {
  // As in an RNR wait: a retry, and its NAK soon after.
  for (int retry = 0; retry < 10; ++retry) {
    spin_after(5ms);
    spin_after(10us);
  }
  EXPECT_LE(spin_after(5ms), Idling::kShortestSpin);
  for (int packet = 0; packet < 7; ++packet) spin_after(10us);
  EXPECT_EQ(spin_after(10us), Idling::kLongestSpin);
}

TEST_F(Policy, APollerIsInChargeUntilItPauses) {
  for (uint32_t calls = 0; calls < Takeover::kCalls; ++calls) {
    EXPECT_FALSE(program_drives());
    poll();
  }
  EXPECT_TRUE(program_drives());
  takeover.begin_call();
  EXPECT_TRUE(program_drives(10 * Takeover::kPause));
  takeover.end_call(now);
  EXPECT_FALSE(program_drives(2 * Takeover::kPause));
}

TEST_F(Policy, ALongPollIsNoPause) {
  for (uint32_t call = 0; call < Takeover::kCalls; ++call) poll();
  takeover.begin_poll();
  EXPECT_TRUE(program_drives(5 * Takeover::kLongestWithoutPoll));
  takeover.end_poll(now);
  EXPECT_TRUE(program_drives());
}

TEST_F(Policy, AProgramThatKeepsWaitingForTheLockTakesOverIfItAlsoPolls) {
  const auto contend = [this] {
    for (uint32_t turn = 0; turn < Takeover::kCalls; ++turn) {
      takeover.on_contention(now += 3 * Takeover::kPause);
      program_drives();
    }
    return program_drives();
  };
  EXPECT_FALSE(contend());
  poll();
  EXPECT_TRUE(contend());
  now += Takeover::kLongestWithoutPoll;
  EXPECT_FALSE(contend());
}

TEST(Checkups, GrowRareWhileTheProgramPollsAndRarerIfTheyAreCostly) {
  Checkups checkups;
  Duration cpu_time = 1s;
  const auto settle = [&](Duration cost) {
    for (int look = 0; look < 40; ++look) checkups.on_look([&] { return cpu_time += cost; });
    return checkups.interval();
  };
  EXPECT_EQ(settle(5us), Idling::kLongestNap);
  EXPECT_EQ(settle(40us), 4ms);
  EXPECT_EQ(settle(1ms), Checkups::kLongestInterval);
  EXPECT_EQ(settle(0us), Idling::kLongestNap);
  checkups.restart();
  EXPECT_EQ(checkups.interval(), Idling::kShortestNap);
}

TEST_F(Policy, NapsGrowWithTheSilence) {
  idling.on_traffic(now);
  EXPECT_EQ(idling.nap(now), Idling::kShortestNap);
  EXPECT_EQ(idling.nap(now + 1s), Idling::kLongestNap);
}

TEST_F(Policy, OffersOfTheCoreGrowRareUntilOneIsTaken) {
  courtesy.on_work(now);
  EXPECT_FALSE(courtesy.offers(now + Courtesy::kLeastPatience / 2));
  EXPECT_TRUE(courtesy.offers(now + Courtesy::kLeastPatience));
  for (int offer = 0; offer < 10; ++offer) courtesy.on_offered(now, now, false);
  EXPECT_FALSE(courtesy.offers(now + Courtesy::kMostPatience / 2));

  courtesy.on_offered(now, now + 5us, true);
  courtesy.on_work(now + 6us);
  EXPECT_TRUE(courtesy.offers(now + 6us));
}

TEST_F(Policy, APollerKeepsHalfOfTheCoreBesideAThreadThatComputes) {
  courtesy.on_offered(now, now + 3ms, true);
  EXPECT_FALSE(courtesy.offers(now + 5ms));
  EXPECT_TRUE(courtesy.offers(now + 6ms));
}

TEST_F(Policy, AWriteWaitsForItsReplyOnlyWhileRepliesKeepComing) {
  uint64_t requests = 0;
  const auto exchange = [&] {
    reply.on_lone_write(requests, now += 1ms);
    reply.on_round(requests, false, now + 5us);
    const bool waits = reply.waits();
    reply.on_round(++requests, !waits, now + 30us);
    EXPECT_FALSE(reply.waits());
    return waits;
  };
  EXPECT_THAT((std::array{exchange(), exchange(), exchange(), exchange()}),
              testing::ElementsAre(false, false, true, true));

  reply.on_lone_write(requests, now);
  reply.on_round(requests, false, now + ReplyWait::kLongest / 2);
  EXPECT_TRUE(reply.waits());
  reply.on_round(requests, false, now + ReplyWait::kLongest);
  EXPECT_FALSE(reply.waits());
  EXPECT_THAT((std::array{exchange(), exchange(), exchange(), exchange(), exchange()}),
              testing::ElementsAre(false, false, false, false, true));
}

}  // namespace
}  // namespace softrnic::progress
