// Opening, closing, ports, and segments that a connection must not believe.

#include <set>

#include "stack/net/tcp/socket.hpp"
#include "tests/tcp/script.hpp"

namespace softrnic::net::tcp {
namespace {

using Ends = std::vector<int>;
using Opening = Script;
using Closing = Script;
using Guard = Script;
using Ports = Script;

TEST_F(Opening, OffersEveryOptionAndConnects) {
  connect();
  user.stream->set_traffic_class(0x6a);
  EXPECT_EQ(sent(), Lines{"S 0"});
  EXPECT_EQ(last.mss, 1012);
  EXPECT_TRUE(last.sack_permitted && last.window_scale && last.timestamps);
  EXPECT_EQ(last_flow.traffic_class, 0x68);
  feed({kSyn | kAck, 0});
  EXPECT_EQ(sent(), Lines{". 1 ack 1"});
  EXPECT_EQ(last.window, 8000);
  EXPECT_TRUE(user.connected);
  EXPECT_EQ(user.stream->segment_size(), 1000);
  EXPECT_EQ(user.stream->local().to_string(), "192.0.2.1:80");
}

TEST_F(Opening, AnswersWithOnlyTheOptionsThatThePeerOffered) {
  offer = {};
  listen();
  feed({kSyn, 0});
  EXPECT_EQ(sent(), Lines{"S 0 ack 1"});
  EXPECT_FALSE(last.sack_permitted || last.window_scale || last.timestamps);
  feed({.size = 10});
  sent();
  EXPECT_EQ(user.received, 10);
  EXPECT_EQ(user.stream->segment_size(), 536);
}

TEST_F(Opening, RepeatsItsAnswerToARepeatedSyn) {
  listen();
  feed({kSyn, 0});
  sent();
  feed({kSyn, 0});
  EXPECT_EQ(sent(), Lines{"S 0 ack 1"});
  EXPECT_EQ(wait(), "1000ms S 0 ack 1");
}

TEST_F(Opening, MeetsAPeerThatOpensAtTheSameTime) {
  connect();
  sent();
  feed({kSyn, 0});
  EXPECT_EQ(sent(), Lines{"S 0 ack 1"});
  feed({kSyn | kAck, 0});
  EXPECT_EQ(sent(), Lines{". 1 ack 1"});
  feed({});
  EXPECT_TRUE(user.connected);
}

TEST_F(Opening, BacksOffAndGivesUpAfterThreeMinutes) {
  connect();
  sent();
  for (const int seconds : {1, 2, 4, 8, 16, 32, 60}) {
    EXPECT_EQ(wait(), fmt::format("{}000ms S 0", seconds));
  }
  EXPECT_EQ(wait(), "60s nothing");
  EXPECT_EQ(user.ends, Ends{ETIMEDOUT});
  EXPECT_EQ(tcp.connections(), 0);
}

TEST_F(Opening, IsRefusedOnlyByAResetThatAcknowledgesItsSyn) {
  connect();
  sent();
  feed({kRst, 0});
  feed({kRst | kAck, 0, 0, 2});
  feed({kSyn | kAck, 0, 0, 7});
  EXPECT_EQ(sent(), Lines{"R 7"});
  EXPECT_EQ(user.ends, Ends{});
  feed({kRst | kAck, 0});
  EXPECT_EQ(user.ends, Ends{ECONNREFUSED});
}

TEST_F(Opening, EndsOnAnIcmpErrorThatQuotesItsSyn) {
  connect();
  sent();
  EXPECT_EQ(report(EHOSTUNREACH, 1), Drop::kUnexpectedResponse);
  report(ENETUNREACH, 0);
  EXPECT_EQ(user.ends, Ends{}) << "users hear only from receive and notify";
  sent();
  EXPECT_EQ(user.ends, Ends{ENETUNREACH});
}

TEST_F(Opening, ResetsWhatComesToAClosedPortAtABoundedRate) {
  EXPECT_EQ(feed({kSyn, 0}), Drop::kClosedPort);
  feed({.ack = 9});
  feed({kRst});
  EXPECT_EQ(sent(), (Lines{"R 0 ack 1", "R 9"}));
  for (int count = 0; count < 5000; ++count) feed({kSyn, 0});
  EXPECT_EQ(sent().size(), Output::kResetsPerSecond - 2);
}

TEST_F(Opening, BoundsTheBacklogAndRecyclesItsOldestEntry) {
  listen();
  for (int count = 0; count < Socket::kLeastBacklog; ++count, ++peer.source_port) feed({kSyn, 0});
  EXPECT_EQ(feed({kSyn, 0}), Drop::kBacklogFull);
  now += 1s;
  EXPECT_EQ(feed({kSyn, 0}), std::nullopt);
  EXPECT_EQ(tcp.connections(), Socket::kLeastBacklog);
  listener.reset();
  EXPECT_EQ(sent().size(), Socket::kLeastBacklog);
  EXPECT_TRUE(last.has(kRst));
  EXPECT_EQ(tcp.connections(), 0);
}

TEST_F(Opening, SpreadsInitialNumbersByPortAndAdvancesThemWithTime) {
  listen();
  std::set<uint32_t> top_bytes;
  for (int count = 0; count < 64; ++count) {
    ++peer.source_port;
    feed({kSyn, 0});
    sent();
    top_bytes.insert(origin.value() >> 24);
  }
  EXPECT_GT(top_bytes.size(), 48);
  const Sequence before = origin;
  feed({kRst});
  now += 4ms;
  feed({kSyn, 0});
  sent();
  EXPECT_EQ(origin - before, 1000);
}

TEST_F(Closing, SendsItsFinBehindTheDataAndWaitsAMinute) {
  establish();
  write(10);
  user.stream->finish();
  EXPECT_EQ(sent(), (Lines{". 1:11 ack 1", "F 11 ack 1"}));
  EXPECT_TRUE(tcp.has_unacknowledged());
  feed({.size = 5, .ack = 12});
  feed({kFin | kAck, 6, 0, 12});
  EXPECT_EQ(sent(), Lines{". 12 ack 7"});
  EXPECT_FALSE(tcp.has_unacknowledged());
  EXPECT_EQ(user.received, 5);
  EXPECT_EQ(user.ends, Ends{0});

  now += 50s;
  feed({kRst, 7});
  feed({kFin | kAck, 6, 0, 12});
  EXPECT_EQ(sent(), Lines{". 12 ack 7"});
  EXPECT_EQ(wait(), "60s nothing");
  EXPECT_EQ(tcp.connections(), 0);
}

TEST_F(Closing, GoesOnSendingAfterThePeersFin) {
  establish();
  feed({kFin | kAck});
  write(10);
  user.stream.reset();
  EXPECT_EQ(sent(), (Lines{". 1:11 ack 2", "F 11 ack 2"}));
  feed({.sequence = 2, .ack = 12});
  sent();
  EXPECT_EQ(tcp.connections(), 0);
}

TEST_F(Closing, CrossesFinsWithThePeer) {
  establish();
  user.stream->finish();
  sent();
  feed({kFin | kAck});
  EXPECT_EQ(sent(), Lines{". 2 ack 2"});
  feed({.sequence = 2, .ack = 2});
  EXPECT_EQ(wait(), "60s nothing");
}

TEST_F(Closing, HoldsAFinThatComesAheadOfAGapOrDuringAPause) {
  establish();
  user.stream->pause(true);
  feed({kFin | kAck, 11, 10});
  feed({.size = 10});
  EXPECT_EQ(sent(), (Lines{". 1 ack 1 [11:21]", ". 1 ack 22"}));
  EXPECT_EQ(user.ends, Ends{});
  user.stream->pause(false);
  sent();
  EXPECT_EQ(user.received, 20);
  feed({kRst, 22});
  EXPECT_EQ(user.ends, (Ends{0, ECONNRESET}));
}

TEST_F(Closing, ResetsOnAbortAndTellsTheUserNothing) {
  establish();
  user.stream->abort();
  EXPECT_EQ(sent(), Lines{"R 1 ack 1"});
  EXPECT_EQ(feed({.size = 1}), Drop::kClosedPort);
  EXPECT_EQ(user.ends, Ends{});
}

TEST_F(Closing, ResetsWhenDataWillNeverBeRead) {
  establish();
  user.stream.reset();
  sent();
  feed({.size = 1});
  EXPECT_EQ(sent(), Lines{"R 2 ack 1"});
}

TEST_F(Closing, DoesNotWaitForEverForAFinThatNobodyWants) {
  establish();
  user.stream.reset();
  sent();
  feed({.ack = 2});
  now += Connection::kLinger;
  sent();
  EXPECT_EQ(tcp.connections(), 0);
}

TEST_F(Closing, LetsANewerSynEndTimeWait) {
  listen();
  feed({kSyn, 0});
  sent();
  feed({});
  user.stream.reset();
  sent();
  feed({kFin | kAck, 1, 0, 2});
  sent();
  feed({kSyn, 0});
  EXPECT_EQ(sent(), Lines{". 2 ack 2"});
  ++peer_clock;
  feed({kSyn, 0});
  EXPECT_EQ(sent(), Lines{"S 0 ack 1"});
}

TEST_F(Closing, ProbesASilentPeerAndThenGivesUp) {
  establish();
  EXPECT_EQ(wait(), "30000ms . 0 ack 1");
  feed({});
  EXPECT_EQ(wait(), "30000ms . 0 ack 1");
  for (int probe = 1; probe < 6; ++probe) EXPECT_EQ(wait(), "5000ms . 0 ack 1");
  EXPECT_EQ(wait(), "5000ms R 1 ack 1");
  EXPECT_EQ(user.ends, Ends{ETIMEDOUT});
}

TEST_F(Guard, ChallengesAResetThatIsOnlyInTheWindow) {
  establish();
  feed({kRst, 9000});
  feed({kRst, 0});
  EXPECT_EQ(sent(), Lines{});
  feed({kRst, 2});
  EXPECT_EQ(sent(), Lines{". 1 ack 1"});
  EXPECT_EQ(user.ends, Ends{});
  feed({kRst, 1});
  EXPECT_EQ(user.ends, Ends{ECONNRESET});
}

TEST_F(Guard, ChallengesSynsAtABoundedRate) {
  establish();
  for (int count = 0; count < 100; ++count) EXPECT_EQ(feed({kSyn, 1}), Drop::kWrongState);
  EXPECT_EQ(sent(), Lines(Connection::kChallengesPerSecond, ". 1 ack 1"));
}

TEST_F(Guard, TakesNoDataUnderAnImplausibleAck) {
  establish();
  for (const int64_t ack : {2LL, -60000LL, 1LL << 31, (1LL << 31) + 1}) {
    EXPECT_EQ(feed({.size = 1, .ack = ack}), Drop::kUnexpectedResponse);
  }
  EXPECT_EQ(user.received, 0);
  feed({.size = 1, .ack = -59999});
  EXPECT_EQ(user.received, 1);
}

TEST_F(Guard, DropsDataWithAnOldTimestampOrNone) {
  establish();
  --peer_clock;
  EXPECT_EQ(feed({.size = 1}), Drop::kOutOfSequence);
  EXPECT_EQ(sent(), Lines{". 1 ack 1"});
  offer.timestamps.reset();
  EXPECT_EQ(feed({.size = 1}), Drop::kBadTcpHeader);
  EXPECT_EQ(user.received, 0);
}

TEST_F(Guard, DropsASegmentWithAWrongChecksum) {
  establish();
  feed({.size = 1});
  packet.back() ^= 1;
  Datagram datagram{.flow = peer, .payload = packet};
  EXPECT_EQ(tcp.receive(datagram, now), Drop::kBadChecksum);
}

TEST_F(Guard, KeepsTheStreamIntactUnderRandomSegments) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto near = [&random](size_t centre) { return int64_t(centre + random() % 6000) - 2000; };
    user.stream.reset();
    user = {};
    ++peer.source_port;
    offer.sack_permitted = seed % 2 == 0;
    establish();
    for (int step = 0; step < 200 && user.ends.empty(); ++step) {
      const int64_t ack = near(user.sent - random() % 8000);
      feed({uint8_t(random() % 50 == 0 ? random() : kAck),
            near(user.received),
            random() % 3 * 700,
            ack,
            uint16_t(random() % 4 * 900),
            {{near(size_t(ack)), near(size_t(ack))}}});
      if (user.write(1 + random() % 1500)) user.stream->flush(now);
      user.stream->pause(random() % 4 == 0);
      now += random() % 100 * 1ms;
      sent();
    }
    ASSERT_EQ(user.wrong, 0) << "seed " << seed;
    user.stream->abort();
    sent();
  }
}

TEST_F(Ports, AreSharedOnlyByConsentAndNeverWithAListener) {
  const auto bind = [this](const char* address, bool reuse, bool v6_only = false) {
    return tcp.bind({{ip(address), 80}, reuse, v6_only});
  };
  const auto first = bind("192.0.2.1", true);
  EXPECT_EQ(errno_of([&] { bind("0.0.0.0", false); }), EADDRINUSE);
  EXPECT_EQ(errno_of([&] { bind("::", false); }), EADDRINUSE);
  EXPECT_EQ(errno_of([&] { bind("::", false, true); }), 0);
  EXPECT_EQ(errno_of([&] { bind("192.0.2.9", false); }), EADDRNOTAVAIL);
  const auto second = bind("::", true);
  first->listen(0, user.acceptor());
  EXPECT_EQ(errno_of([&] { second->listen(0, user.acceptor()); }), EADDRINUSE);
  EXPECT_EQ(errno_of([&] { bind("192.0.2.1", true); }), EADDRINUSE);
}

TEST_F(Ports, StayTakenUntilTheConnectionHasEnded) {
  establish();
  user.stream.reset();
  EXPECT_EQ(errno_of([&] { listen(); }), EADDRINUSE);
  feed({kRst});
  EXPECT_EQ(errno_of([&] { listen(); }), 0);
}

TEST_F(Ports, RunOutWithAnError) {
  std::vector<std::unique_ptr<Stream>> streams;
  EXPECT_EQ(errno_of([&] {
              while (true) streams.push_back(tcp.bind({}));
            }),
            EADDRINUSE);
  EXPECT_EQ(streams.size(), 65536 - PortTable::kFirstEphemeral);
}

}  // namespace
}  // namespace softrnic::net::tcp
