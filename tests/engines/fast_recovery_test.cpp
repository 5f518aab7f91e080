// Keeping packets behind a gap, selective resending and the early timer.

#include <set>

#include "rocev2/rc/early_timer.hpp"
#include "tests/support/simulation.hpp"

namespace softrnic::test {
namespace {

class FastRecovery : public RcPair {
 protected:
  static constexpr uint32_t kMtu = 1024;
  static constexpr uint32_t kPackets = 256;
  static constexpr Duration kTimeout = 4096ns * (1 << 14);

  /// Runs one WRITE, and loses these of its packets, once for each time that they are listed.
  /// Returns how many packets were sent again.
  uint64_t write_losing(std::multiset<uint32_t> lost, uint32_t packets = kPackets) {
    const uint64_t before = a.counters[Counter::kRetransmittedPackets];
    lose = [this, lost, first = Psn(next_psn)](const Seen& packet) mutable {
      return packet.from == &a && !lost.extract(uint32_t(packet.psn - first)).empty();
    };
    next_psn += packets;
    std::fill_n(b.memory.begin(), packets * kMtu, 0);
    const Time start = network.now();
    a.post(work(IBV_WR_RDMA_WRITE, packets * kMtu));
    run();
    took = sent_by(b).back().time - start;
    EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded()));
    EXPECT_TRUE(same(a.bytes(0, packets * kMtu), b.bytes(0, packets * kMtu)));
    return a.counters[Counter::kRetransmittedPackets] - before;
  }

  /// `run` would let the memory of the loss fade.
  void run() { network.run_for(3 * kTimeout); }

  void connect_and_learn() {
    connect();
    EXPECT_GT(write_losing({3}), 100);
  }

  uint32_t next_psn = 0;
  Duration took{};
};

TEST_F(FastRecovery, SendsOnlyTheMissingPacketsOnceThePeerIsSeenToKeepTheRest) {
  connect_and_learn();
  EXPECT_EQ(write_losing({5, 40, 41 + 60}), 3);
  EXPECT_EQ(b.counters[Drop::kOutOfSequence], 0);
}

TEST_F(FastRecovery, AlwaysGoesBackForAPeerThatKeepsNothing) {
  b.engine.recovers_fast = false;
  connect_and_learn();
  EXPECT_GT(write_losing({5}), 100);
  EXPECT_EQ(b.counters[Counter::kReorderedPackets], 0);
  const auto sent = sent_by(a);
  for (size_t index = 1; index < sent.size(); ++index) {
    EXPECT_LE(sent[index].psn - sent[index - 1].psn, 1);
  }
}

TEST_F(FastRecovery, GoesBackForARunOfLostPackets) {
  connect_and_learn();
  write_losing({5, 6, 7, 8, 9, 10, 11, 12, 13, 14});
  EXPECT_EQ(a.counters[Counter::kSequenceNaksReceived], 1 + 2);
  EXPECT_LT(took, 100us);
}

TEST_F(FastRecovery, MendsALostTailOrALostResendLongBeforeTheTimeOut) {
  connect_and_learn();
  write_losing({}, 1);
  EXPECT_LE(write_losing({7}, 8), 2);
  EXPECT_LT(took, 1ms);
  write_losing({2, 2}, 8);
  EXPECT_LT(took, 1ms);
  EXPECT_EQ(a.counters[Counter::kTimeouts], 0);
}

TEST_F(FastRecovery, TheEarlyTimerFollowsARoundTripThatHasGrown) {
  roce::EarlyTimer timer;
  Time now = network.now();
  int spurious = 0;
  for (uint64_t number = 0; number < 50; ++number) {
    const Time answered = now + (number < 10 ? 10us : 5000us);
    timer.on_sent(number, now);
    for (timer.start(now); timer.deadline() < answered; ++spurious) {
      timer.on_resent();
      timer.back_off(timer.deadline());
    }
    timer.on_acknowledged_before(number + 1, now = answered);
  }
  EXPECT_THAT(spurious, testing::AllOf(testing::Gt(0), testing::Lt(10)));
}

TEST_F(FastRecovery, TheEarlyTimerMeasuresAtOnceOnlyAfterAResend) {
  roce::EarlyTimer timer;
  const Time now = network.now();
  const auto wait_after = [&](uint64_t number, Duration round_trip) {
    timer.on_sent(number, now);
    timer.on_acknowledged_before(number + 1, now + round_trip);
    timer.start(now);
    return timer.deadline() - now;
  };
  const Duration first = wait_after(0, 1ms);
  EXPECT_EQ(wait_after(1, 10ms), first);
  timer.on_resent();
  const Duration second = wait_after(2, 10ms);
  EXPECT_GT(second, first);
  EXPECT_GT(wait_after(10, 100ms), second);
}

TEST_F(FastRecovery, WaitsForTheTimeOutOnAPathWithoutRecentLoss) {
  connect_and_learn();
  network.run_for(roce::Peer::kLossMemory);
  write_losing({0}, 1);
  EXPECT_GE(took, kTimeout);
}

TEST_F(FastRecovery, EarlyResendsSpendNoRetries) {
  a.attributes.retry_cnt = 1;
  connect_and_learn();
  lose = [](const Seen&) { return true; };
  a.post(work(IBV_WR_RDMA_WRITE, 8));
  network.run_for(2 * kTimeout - 1us);
  EXPECT_THAT(a.completions(), testing::IsEmpty());
  EXPECT_THAT(a.counters[Counter::kEarlyTimeouts], testing::AllOf(testing::Gt(3), testing::Lt(12)));
  network.run_for(1us);
  EXPECT_THAT(a.completions(), testing::ElementsAre(HasStatus(IBV_WC_RETRY_EXC_ERR)));
}

TEST_F(FastRecovery, SwitchedOffItIsPlainGoBackN) {
  a.engine.recovers_fast = false;
  connect_and_learn();
  EXPECT_GT(write_losing({5}), 50);
  write_losing({0}, 1);
  EXPECT_GE(took, kTimeout);
}

TEST_F(FastRecovery, PlacesNothingBehindAGapBeforeTheGapIsClosed) {
  connect();
  const std::vector<uint8_t> before = b.memory;
  lose = [this](const Seen& packet) { return packet.from == &a && packet.psn == Psn(0); };
  a.post(work(IBV_WR_RDMA_WRITE, 8));
  a.post(work(IBV_WR_RDMA_WRITE, 8, 64, 64));
  network.run_for(1ms);
  EXPECT_EQ(b.counters[Counter::kReorderedPackets], 1);
  EXPECT_TRUE(b.memory == before);
}

TEST_F(FastRecovery, AKeptSendWithoutAReceiveGetsAnRnrNak) {
  connect();
  drop_next(Opcode::kWriteOnly);
  a.post(work(IBV_WR_RDMA_WRITE, 8));
  a.post(work(IBV_WR_SEND, 8));
  network.run_for(100us);
  EXPECT_THAT(sent_by(b).back(), IsAcknowledge(roce::Syndrome::rnr_nak(12), 1));
  b.post_receive({b.sge(64, 8)});
  run();
  EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded(), Succeeded()));
}

TEST(ReorderStore, IsBoundedInReachAndInAll) {
  roce::ReorderPool pool;
  std::deque<roce::ReorderStore> stores;
  roce::Packet packet{{.opcode = Opcode::kWriteMiddle}};
  size_t kept = 0;
  for (int store = 0; store < 5; ++store) {
    stores.emplace_back(&pool);
    for (uint32_t psn = 1000; psn != 0; --psn) {
      packet.psn = Psn(psn);
      kept += stores.back().keep(packet, Psn(0)) ? 1U : 0U;
    }
    EXPECT_EQ(kept, std::min(stores.size() * roce::ReorderStore::kReach,
                             roce::ReorderPool::kMostPackets));
  }
  EXPECT_EQ(stores.front().front().psn, Psn(1));
  stores.pop_front();
  EXPECT_TRUE(stores.back().keep(packet, Psn(0)));
}

}  // namespace
}  // namespace softrnic::test
