// Records, ACKs, windows and recovery from loss.

#include <gmock/gmock.h>

#include "tests/tcp/script.hpp"

namespace softrnic::net::tcp {
namespace {

using Sending = Script;
using Receiving = Script;
using Recovery = Script;

/// Full segments that begin at these thousands.
Lines full(std::initializer_list<int> thousands) {
  Lines lines;
  for (const int k : thousands) {
    lines.push_back(fmt::format(". {}:{} ack 1", 1000 * k + 1, 1000 * k + 1001));
  }
  return lines;
}

TEST_F(Sending, StartsASegmentWithEachRecordAndPacksWholeOnes) {
  establish();
  for (const size_t size : {400, 400, 400, 1500, 100}) ASSERT_TRUE(user.write(size));
  user.stream->flush(now);
  const Lines aligned{". 1:801 ack 1", ". 801:1201 ack 1", ". 1201:2201 ack 1", ". 2201:2701 ack 1",
                      ". 2701:2801 ack 1"};
  EXPECT_EQ(sent(), aligned);
  EXPECT_EQ(user.stream->backlog(), 2800);
  feed({.ack = 901});
  EXPECT_EQ(user.stream->backlog(), 1900);
  wait();
  EXPECT_EQ(wait(), "200ms . 801:1201 ack 1") << "a retransmission keeps the alignment";
}

TEST_F(Sending, SendsARunAtOnceAndPushesOnlyWhatFollowsIt) {
  establish();
  ASSERT_TRUE(user.write(1000));
  EXPECT_EQ(user.write_run(1000, 2, now), 2);
  EXPECT_EQ(last.sequence - origin, 2001);
  EXPECT_FALSE(last.has(kPsh));
  write(1000);
  EXPECT_EQ(sent(), full({0, 1, 2, 3}));
  EXPECT_TRUE(last.has(kPsh));
  EXPECT_EQ(user.stream->backlog(), 4000);
}

TEST_F(Sending, PushesWhatIsAheadOfARunThatNeverBegins) {
  establish();
  ASSERT_TRUE(user.write(100));
  user.abandons_at = 100;
  EXPECT_EQ(user.write_run(1000, 2, now), 0);
  user.stream->flush(now);
  EXPECT_EQ(sent(), Lines{". 1:101 ack 1"});
  EXPECT_TRUE(last.has(kPsh));
}

TEST_F(Sending, SendsARunAtOnceToAPeerWithoutTimestamps) {
  offer.timestamps.reset();
  establish();
  EXPECT_EQ(user.write_run(1000, 2, now), 2);
  EXPECT_EQ(last.sequence - origin, 1001);
  EXPECT_FALSE(last.timestamps);
}

TEST_F(Sending, QueuesWhatThePeersWindowDoesNotTakeOfARun) {
  establish(2500);
  EXPECT_EQ(user.write_run(1000, 20, now), 2);
  EXPECT_EQ(user.write_run(1000, 20, now), 5);
  EXPECT_EQ(user.write_run(1000, 20, now), 0);
  user.stream->flush(now);
  EXPECT_EQ(sent(), full({0, 1}));
  feed({.ack = 2001, .window = 2500});
  EXPECT_EQ(sent(), full({2, 3}));
}

TEST_F(Sending, KeepsTheRecordOfARunAtWhichTheLinkPushesBack) {
  establish();
  room = 1;
  EXPECT_EQ(user.write_run(1000, 5, now), 2);
  user.stream->flush(now);
  room = SIZE_MAX;
  EXPECT_EQ(sent(), full({0, 1}));
}

TEST_F(Sending, EndsARunAtAnAbandonedRecordAndStillRepairsALoss) {
  establish();
  user.abandons_at = 1000;
  EXPECT_EQ(user.write_run(1000, 5, now), 1);
  user.stream->flush(now);
  EXPECT_EQ(sent(), full({0}));
  EXPECT_THAT(wait(), testing::EndsWith(". 1:1001 ack 1"));
}

TEST_F(Sending, ForgetsAReservationThatIsNotCommitted) {
  establish();
  user.stream->reserve(700)[0] = 0xff;
  write(10);
  EXPECT_EQ(sent(), Lines{". 1:11 ack 1"});
}

TEST_F(Sending, PushesBackWhenAWindowIsQueuedUntilAnAckComes) {
  establish();
  write(1000, 8);
  EXPECT_FALSE(user.write(1));
  feed({.ack = 1001});
  EXPECT_TRUE(user.writable);
}

TEST_F(Sending, TakesOnlyAFewSegmentsMoreThanThePeersWindow) {
  establish(1000);
  write(1000, 5);
  EXPECT_FALSE(user.write(1000));
  feed({.ack = 1001, .window = 1000});
  EXPECT_TRUE(user.writable);
  EXPECT_TRUE(user.write(1000));
}

TEST_F(Sending, TakesOnlyAFewSegmentsWhileTheLinkPushesBack) {
  establish();
  room = 0;
  write(1000);
  write(1000, 3);
  EXPECT_FALSE(user.write(1000));
}

TEST_F(Sending, WaitsForRoomInTheLink) {
  establish();
  room = 1;
  write(1000, 3);
  EXPECT_EQ(sent(), full({0}));
  EXPECT_EQ(tcp.next_deadline(), now + Endpoint::kStallPause);
  room = 9;
  EXPECT_EQ(sent(), full({1, 2}));
  EXPECT_EQ(counters[Counter::kRetransmittedPackets], 0);
}

TEST_F(Sending, GrowsItsFirstWindowByUpToEightSegmentsForAnAck) {
  Congestion congestion(1000);
  congestion.on_acknowledged(3000, 10000);
  EXPECT_EQ(congestion.window(), 13000);
  congestion.on_acknowledged(13000, 13000);
  EXPECT_EQ(congestion.window(), 21000);
}

/// The first connection has stalled the link, and a second one has a long record.
class StalledLink : public Script {
 protected:
  void SetUp() override {
    establish();
    first.adopt(std::move(user.stream));
    ++peer.source_port;
    ++peer.destination_port;
    establish();
    room = 0;
    ASSERT_TRUE(first.write(1000));
    first.stream->flush(now);
  }

  test::PatternUser first;
};

TEST_F(StalledLink, TakesAShortRecordButNoLongOne) {
  EXPECT_FALSE(user.write(1500));
  EXPECT_TRUE(user.write(100));
}

TEST_F(StalledLink, CallsTheConnectionThatWaitsOnceItHasRoom) {
  ASSERT_FALSE(user.write(1500));
  first.stream->abort();
  room = 9;
  sent();
  EXPECT_TRUE(user.writable);
  write(1500);
  EXPECT_EQ(sent(), (Lines{". 1:1001 ack 1", ". 1001:1501 ack 1"}));
}

TEST_F(StalledLink, CallsTheConnectionThatWaitsThoughAnotherKeepsItStalled) {
  ASSERT_FALSE(user.write(1500));
  now += Endpoint::kLongestLinkWait;
  EXPECT_EQ(sent(), Lines{});
  EXPECT_TRUE(user.writable);
  EXPECT_TRUE(user.write(1500));
}

TEST_F(Sending, ScalesThePeersWindowButNotThatOfItsSyn) {
  offer.window_scale = 4;
  establish(1000);
  write(1000, 4);
  EXPECT_EQ(sent(), full({0}));
  feed({.ack = 1001, .window = 2500 / 16});
  EXPECT_EQ(sent(), full({1, 2}));
}

TEST_F(Sending, ProbesAClosedWindowForAsLongAsThePeerAnswers) {
  establish(0);
  write(1000);
  for (const int wait_ms : {200, 400, 800, 1600, 3200, 6400}) {
    EXPECT_EQ(wait(), fmt::format("{}ms . 0 ack 1", wait_ms));
  }
  for (int probe = 0; probe < 30; ++probe) {
    feed({.window = 0});
    ASSERT_EQ(wait(), "10000ms . 0 ack 1");
  }
  feed({});
  EXPECT_EQ(sent(), full({0}));
}

TEST_F(Sending, CutsARecordForANarrowWindowOnlyAfterAWait) {
  establish();
  feed({.window = 300});
  write(1000);
  EXPECT_EQ(wait(), "200ms . 1:301 ack 1");
}

TEST_F(Sending, FollowsThePathMtuDownToTheLeastThatIsLegal) {
  establish();
  write(1000);
  sent();
  report(EMSGSIZE, 1001, 800);
  EXPECT_EQ(sent(), Lines{});
  report(EMSGSIZE, 1, 852);
  EXPECT_EQ(sent(), (Lines{". 1:801 ack 1", ". 801:1001 ack 1"}));
  report(EMSGSIZE, 1, 68);
  EXPECT_EQ(user.stream->segment_size(), 576 - 52);
}

TEST_F(Receiving, LendsBytesInOrderStraightFromThePacket) {
  establish();
  feed({.size = 100});
  EXPECT_EQ(user.lent.data(), &packet[packet.size() - 100]);
}

TEST_F(Receiving, AcknowledgesEachBurstOnceWithAReplyOrAtItsEnd) {
  establish();
  feed({.size = 10});
  write(5);
  EXPECT_EQ(sent(), Lines{". 1:6 ack 11"});
  feed({.sequence = 11, .size = 10, .ack = 6});
  feed({.sequence = 21, .size = 10, .ack = 6});
  EXPECT_EQ(sent(), Lines{". 6 ack 31"});
  feed({.sequence = 31, .size = 10, .ack = 6});
  EXPECT_EQ(sent(), Lines{". 6 ack 41"});
}

TEST_F(Receiving, EchoesTheTimestampOfTheOldestSegmentThatItAcknowledges) {
  establish();
  for (const int sequence : {1, 11}) {
    ++peer_clock;
    feed({.sequence = sequence, .size = 10});
  }
  sent();
  EXPECT_EQ(last.timestamps.value_or(Timestamps()).echo, 101);
}

TEST_F(Receiving, ReportsIslandsNewestFirstAndJoinsThem) {
  establish();
  for (const int sequence : {11, 31, 51, 71, 21}) feed({.sequence = sequence, .size = 10});
  feed({.size = 15});
  EXPECT_EQ(sent(), (Lines{". 1 ack 1 [11:21]", ". 1 ack 1 [31:41] [11:21]",
                           ". 1 ack 1 [51:61] [31:41] [11:21]", ". 1 ack 1 [71:81] [51:61] [31:41]",
                           ". 1 ack 1 [11:41] [71:81] [51:61]", ". 1 ack 41 [71:81] [51:61]"}));
  EXPECT_EQ(user.received, 40);
  EXPECT_EQ(user.wrong, 0);
}

TEST_F(Receiving, ReportsADuplicateOnce) {
  establish();
  feed({.size = 10});
  feed({.size = 10});
  feed({.sequence = 6, .size = 10});
  EXPECT_EQ(sent(), (Lines{". 1 ack 11 [1:11]", ". 1 ack 16"}));
  EXPECT_EQ(user.received, 15);
}

TEST_F(Receiving, BoundsTheIslandsThatItKeeps) {
  establish();
  for (size_t island = 0; island < ReceiveRing::kMostIslands; ++island) {
    ASSERT_EQ(feed({.sequence = int64_t(2 + 2 * island), .size = 1}), std::nullopt);
  }
  EXPECT_EQ(feed({.sequence = 7000, .size = 1}), Drop::kOutOfSequence);
  feed({.size = 1});
  EXPECT_EQ(user.received, 2);
}

TEST_F(Receiving, ClosesItsWindowWhilePausedAndThenOpensItWhole) {
  establish();
  user.stream->pause(true);
  for (int count = 0; count < 9; ++count) feed({.sequence = 1 + 900 * count, .size = 900});
  EXPECT_EQ(sent(), Lines{". 1 ack 8001"});
  EXPECT_EQ(last.window, 0);
  user.stream->pause(false);
  EXPECT_EQ(user.received, 0);
  EXPECT_EQ(wait(), "0ms . 1 ack 8001");
  EXPECT_EQ(last.window, 8000);
  EXPECT_EQ(user.received, 8000);
  EXPECT_EQ(user.wrong, 0);
}

TEST_F(Recovery, ResendsAHoleBehindThreeSacksAndHalvesTheWindow) {
  establish();
  write(1000, 8);
  sent();
  now += 1ms;
  feed({.sack = {{1001, 3001}}});
  EXPECT_EQ(sent(), Lines{});
  feed({.sack = {{1001, 4001}}});
  EXPECT_EQ(sent(), full({0}));
  feed({.ack = 8001});
  write(1000, 8);
  EXPECT_EQ(sent(), full({8, 9, 10, 11}));
  feed({.ack = 12001});
  write(1000, 4);
  EXPECT_EQ(sent(), full({12, 13, 14, 15, 16})) << "one more for each window";
}

TEST_F(Recovery, AllowsAQuarterOfARoundTripForReordering) {
  establish();
  write(1000, 2);
  sent();
  now += 1ms;
  feed({.sack = {{1001, 2001}}});
  EXPECT_EQ(wait(), "250us . 1:1001 ack 1");
}

TEST_F(Recovery, NoticesThatARetransmissionWasLostToo) {
  establish();
  write(1000, 5);
  sent();
  now += 1ms;
  feed({.sack = {{1001, 5001}}});
  write(1000);
  EXPECT_EQ(sent(), full({0, 5}));
  now += 1ms;
  feed({.sack = {{1001, 6001}}});
  EXPECT_EQ(sent(), full({0}));
  EXPECT_EQ(counters[Counter::kTimeouts], 0);
}

TEST_F(Recovery, ProbesTheTailAndThenTimesOutWithBackOff) {
  establish();
  write(1000, 3);
  sent();
  EXPECT_EQ(wait(), "4ms . 2001:3001 ack 1");
  for (int wait_ms = 200; wait_ms < 30000; wait_ms *= 2) {
    EXPECT_EQ(wait(), fmt::format("{}ms . 1:1001 ack 1", wait_ms));
  }
  report(EHOSTUNREACH, 1);
  EXPECT_EQ(user.ends.size(), 0);
  EXPECT_EQ(wait(), "51200ms R 3001 ack 1");
  EXPECT_EQ(user.ends, std::vector{EHOSTUNREACH});
}

TEST_F(Recovery, StartsSlowlyAfterATimeOutAndForgetsWhatWasSacked) {
  establish();
  write(1000, 8);
  sent();
  feed({.sack = {{1, 8001}}});
  EXPECT_EQ(wait(), "200ms . 1:1001 ack 1");
  feed({.ack = 1001});
  EXPECT_EQ(sent(), full({1, 2}));
  feed({.ack = 3001});
  EXPECT_EQ(sent(), full({3, 4, 5}));
}

TEST_F(Recovery, CountsDuplicateAcksWhenThePeerHasNoSack) {
  offer.sack_permitted = false;
  establish();
  write(1000, 6);
  sent();
  feed({});
  feed({});
  EXPECT_EQ(sent(), Lines{});
  feed({});
  EXPECT_EQ(sent(), full({0}));
  feed({.ack = 2001});
  EXPECT_EQ(sent(), full({2})) << "a partial ACK shows the next hole";
}

TEST_F(Recovery, KeepsItsWindowWhenAProbeWasNeedless) {
  establish();
  write(1000);
  sent();
  wait();
  feed({.ack = 1001, .sack = {{1, 1001}}});
  write(1000);
  feed({.ack = 2001});
  sent();
  write(1000, 8);
  EXPECT_EQ(sent().size(), 8);
}

}  // namespace
}  // namespace softrnic::net::tcp
