// Loss, time-outs and receivers that are not ready.

#include "tests/support/simulation.hpp"

namespace softrnic::test {
namespace {

using enum Opcode;
using roce::NakCode;
using roce::Syndrome;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr Duration kTimeout = 4096ns * (1 << 14);

TEST_F(RcPair, GoesBackToALostPacketAtOneSequenceNak) {
  connect();
  drop_next(kWriteMiddle, 2);
  a.post(work(IBV_WR_RDMA_WRITE, 10'000));
  network.run_for(1ms);
  EXPECT_THAT(sent_by(b),
              testing::Contains(IsAcknowledge(Syndrome::nak(NakCode::kSequence), 3)).Times(1));
  EXPECT_EQ(a.counters[Counter::kRetransmittedPackets], 7);
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
  EXPECT_TRUE(same(a.bytes(0, 10'000), b.bytes(0, 10'000)));
}

TEST_F(RcPair, DeliversASendOnceWhenItsAckIsLost) {
  connect();
  drop_next(kAck);
  b.post_receive({b.sge(0, 8)});
  b.post_receive({b.sge(8, 8)});
  a.post(work(IBV_WR_SEND, 8));
  run();
  EXPECT_EQ(sent_by(a)[1].time - sent_by(a)[0].time, kTimeout);
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
  EXPECT_THAT(b.completions(), ElementsAre(Succeeded()));
}

TEST_F(RcPair, ExecutesAnAtomicOnceWhenItsAckIsLost) {
  connect();
  drop_next(kAtomicAck);
  b.word(0) = 100;
  Work add = work(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  add.compare_or_add = 5;
  a.post(add);
  run();
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
  EXPECT_EQ(a.word(0), 100);
  EXPECT_EQ(b.word(0), 105);
}

TEST_F(RcPair, AsksAtOnceForTheRestOfAReadWithAGap) {
  connect();
  drop_next(kReadResponseMiddle, 1);
  a.post(work(IBV_WR_RDMA_READ, 8000));
  network.run_for(1ms);
  const auto requests = sent_by(a);
  ASSERT_EQ(requests.size(), 2);
  EXPECT_EQ(requests[1].psn, Psn(2));
  EXPECT_EQ(requests[1].remote, (roce::RemoteRange{Host::kBase + 2048, b.region->key(), 5952}));
  EXPECT_EQ(sent_by(b)[8].opcode, kReadResponseFirst);
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
  EXPECT_TRUE(same(a.bytes(0, 8000), b.bytes(0, 8000)));
}

TEST_F(RcPair, ALateCopyOfAReadWhoseKeyHasGoneEndsNothing) {
  connect();
  a.post(work(IBV_WR_RDMA_READ, 3000));
  run();
  b.region.reset();
  inject(b, sent_by(a).at(0));
  b.post_receive({});
  a.post({IBV_WR_SEND});
  run();
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded(), Succeeded()));
  EXPECT_EQ(b.qp.state(), IBV_QPS_RTS);
}

TEST_F(RcPair, AReadThatIsAskedForAgainFailsIfItsKeyHasGone) {
  connect();
  drop_next(Opcode::kReadResponseOnly);
  a.post(work(IBV_WR_RDMA_READ, 8));
  network.run_for(1ms);
  b.region.reset();
  run();
  EXPECT_THAT(a.completions(), ElementsAre(HasStatus(IBV_WC_REM_ACCESS_ERR)));
}

TEST_F(RcPair, AnAckThatPassesAReadMeansItsResponseWasLost) {
  connect();
  drop_next(kReadResponseOnly);
  a.post(work(IBV_WR_RDMA_READ, 8));
  a.post(work(IBV_WR_RDMA_WRITE, 8, 64, 64));
  network.run_for(1ms);
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded(), Succeeded()));
  EXPECT_EQ(a.word(0), b.word(0));
}

TEST_F(RcPair, AcceptsRxesResumedReadThatStartsWithMiddle) {
  connect();
  lose = [](const Seen&) { return true; };
  a.post(work(IBV_WR_RDMA_READ, 2100));
  network.run_for(1us);
  inject(a, {.opcode = kReadResponseFirst, .psn = Psn(0)}, 1024);
  network.run_for(kTimeout + 1ms);
  ASSERT_EQ(sent_by(a).back().psn, Psn(1));
  inject(a, {.opcode = kReadResponseMiddle, .psn = Psn(1)}, 1024);
  inject(a, {.opcode = kReadResponseLast, .psn = Psn(2)}, 52);
  run();
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
}

TEST_F(RcPair, GivesUpAfterRetryCountAndFlushesTheRest) {
  a.attributes.retry_cnt = 3;
  connect();
  lose = [](const Seen&) { return true; };
  a.post(work(IBV_WR_RDMA_WRITE, 8));
  a.post(work(IBV_WR_RDMA_WRITE, 8));
  network.run_for(4 * kTimeout - 1us);
  EXPECT_THAT(a.completions(), IsEmpty());
  network.run_for(1us);
  EXPECT_THAT(a.completions(), ElementsAre(HasStatus(IBV_WC_RETRY_EXC_ERR), Flushed()));
  EXPECT_THAT(sent_by(a), testing::Contains(testing::Field(&Seen::psn, Psn(0))).Times(4));
  EXPECT_EQ(a.qp.state(), IBV_QPS_ERR);
}

TEST_F(RcPair, TimeoutZeroWaitsForEver) {
  a.attributes.timeout = 0;
  connect();
  drop_next(kWriteOnly);
  a.post(work(IBV_WR_RDMA_WRITE, 8));
  run();
  EXPECT_EQ(sent_by(a).size(), 1);
  EXPECT_THAT(a.completions(), IsEmpty());
}

TEST_F(RcPair, WaitsOutTheRnrTimerUntilAReceiveIsPosted) {
  b.attributes.min_rnr_timer = 14;
  connect();
  a.post(work(IBV_WR_SEND, 8));
  network.run_for(20ms);
  EXPECT_THAT(sent_by(b), testing::Each(IsAcknowledge(Syndrome::rnr_nak(14), 0)));
  EXPECT_EQ(sent_by(a)[1].time - sent_by(a)[0].time, 1280us + 2 * SimulatedNetwork::kLatency);
  b.post_receive({b.sge(0, 8)});
  run();
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
}

TEST_F(RcPair, AsksSeldomInALongRnrWaitAndGoesOnSoonAfterIt) {
  b.attributes.min_rnr_timer = 1;
  connect();
  a.post(work(IBV_WR_SEND, 8));
  network.run_for(1s);
  const size_t before = sent_by(a).size();
  network.run_for(1s);
  EXPECT_NEAR(double(sent_by(a).size() - before), 50, 1);
  b.post_receive({b.sge(0, 8)});
  network.run_for(21ms);
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
}

TEST_F(RcPair, UnsignalledWritesShareTheAckOfTheNext) {
  connect();
  Work write = work(IBV_WR_RDMA_WRITE, 8);
  for (const unsigned flags : {0U, unsigned{IBV_SEND_SIGNALED}, 0U, 0U}) {
    write.flags = flags;
    a.post(write);
  }
  run();
  std::vector<bool> asks;
  for (const Seen& packet : sent_by(a)) asks.push_back(packet.ack_request);
  EXPECT_THAT(asks, ElementsAre(false, true, false, true));
}

TEST_F(RcPair, OneAckEndsManyUnsignalledWritesButNoReadAmongThem) {
  connect();
  constexpr uint32_t kCount = 15;
  drop_next(kReadResponseOnly);
  for (uint32_t index = 0; index < kCount; ++index) {
    Work request = index == 11 ? work(IBV_WR_RDMA_READ, 8, 512, 512) : work(IBV_WR_RDMA_WRITE, 8);
    request.flags = index == 5 || index + 1 == kCount ? unsigned{IBV_SEND_SIGNALED} : 0;
    a.post(request);
  }
  run();
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded(), Succeeded()));
  EXPECT_EQ(a.word(512), b.word(512));
  EXPECT_EQ(a.qp.record().totals.sends, kCount);
  EXPECT_EQ(a.qp.record().totals.send_bytes, 8 * kCount);
  EXPECT_EQ(a.qp.sends().slots_in_use, 0);
}

TEST_F(RcPair, AFaultyRequestBehindAnUnsignalledOneFailsWithoutATimeOut) {
  a.attributes.timeout = 0;
  connect();
  Work write = work(IBV_WR_RDMA_WRITE, 8);
  write.flags = 0;
  a.post(write);
  ++write.list.front().lkey;
  a.post(write);
  run();
  EXPECT_THAT(a.completions(), ElementsAre(HasStatus(IBV_WC_LOC_PROT_ERR)));
}

TEST(Widening, BeginsAfterLongPacketsAndEndsForAWhileAtALoss) {
  Pair pair({.receive_packets = 40, .widening = 8}, {});
  pair.a.attributes.path_mtu = pair.b.attributes.path_mtu = IBV_MTU_1024;
  pair.connect();
  const auto most_in_flight = [&] {
    const size_t before = pair.sent_by(pair.a).size();
    pair.a.post(pair.work(IBV_WR_RDMA_WRITE, Node::kSize));
    pair.run();
    EXPECT_THAT(pair.a.completions(), ElementsAre(Succeeded()));
    std::map<Time, size_t> bursts;
    const std::vector<Seen> sent = pair.sent_by(pair.a);
    for (const Seen& packet : std::span(sent).subspan(before)) ++bursts[packet.time];
    return std::ranges::max_element(bursts, {}, [](const auto& burst) { return burst.second; })
        ->second;
  };
  EXPECT_EQ(most_in_flight(), 20);
  pair.network.run_for(net::Widening::kDelay);
  EXPECT_EQ(most_in_flight(), 160);
  pair.drop_next(Opcode::kWriteMiddle);
  most_in_flight();
  EXPECT_EQ(most_in_flight(), 20);
  pair.network.run_for(roce::Peer::kLossMemory);
  EXPECT_EQ(most_in_flight(), 160);
}

TEST_F(RcPair, GivesUpAfterRnrRetry) {
  a.attributes.rnr_retry = 2;
  connect();
  a.post(work(IBV_WR_SEND, 8));
  run();
  EXPECT_EQ(sent_by(a).size(), 3);
  EXPECT_THAT(a.completions(), ElementsAre(HasStatus(IBV_WC_RNR_RETRY_EXC_ERR)));
  EXPECT_EQ(b.qp.state(), IBV_QPS_RTS);
}

TEST_F(RcPair, AWriteWithImmediateResumesAtItsLastPacketAfterRnr) {
  connect();
  a.post(work(IBV_WR_RDMA_WRITE_WITH_IMM, 3000));
  network.run_for(100us);
  EXPECT_THAT(sent_by(b), ElementsAre(IsAcknowledge(Syndrome::rnr_nak(12), 2)));
  b.post_receive({});
  run();
  EXPECT_EQ(sent_by(a).size(), 4);
  EXPECT_THAT(b.completions(), ElementsAre(testing::Field(&ibv_wc::byte_len, 3000)));
}

TEST_F(RcPair, IgnoresTheSequenceNakThatRxeSendsBehindAnRnrNak) {
  a.attributes.retry_cnt = 0;
  connect();
  lose = [](const Seen&) { return true; };
  a.post(work(IBV_WR_SEND, 2000));
  network.run_for(1us);
  inject(a, {.opcode = kAck, .syndrome = Syndrome::rnr_nak(0)});
  inject(a, {.opcode = kAck, .syndrome = Syndrome::nak(NakCode::kSequence)});
  network.run_for(655ms);
  EXPECT_EQ(sent_by(a).size(), 2);
  network.run_for(1ms);
  EXPECT_EQ(sent_by(a).size(), 3);
  EXPECT_EQ(a.qp.state(), IBV_QPS_RTS);
}

TEST_F(RcPair, TakesNoCreditsFromAcksAndNoAckForWhatWasNotSent) {
  connect();
  lose = [](const Seen&) { return true; };
  a.post(work(IBV_WR_SEND, 8));
  network.run_for(1us);
  inject(a, {.opcode = kAck, .psn = Psn(1)});
  network.run_for(1ms);
  EXPECT_THAT(a.completions(), IsEmpty());
  EXPECT_EQ(a.counters[Drop::kUnexpectedResponse], 1);
  inject(a, {.opcode = kAck, .syndrome = Syndrome(0), .psn = Psn(0)});  // As Mellanox sends it.
  a.post(work(IBV_WR_SEND, 8));
  network.run_for(1ms);
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
  EXPECT_EQ(sent_by(a).size(), 2);
}

TEST_F(RcPair, AnAtomicWriteRunsOnceWhenItsAnswerIsLost) {
  connect();
  lose = [this, lost = false](const Seen& packet) mutable {
    if (packet.from != &b || std::exchange(lost, true)) return false;
    EXPECT_EQ(std::exchange(b.word(64), 7), a.word(0));
    return true;
  };
  a.post(work(IBV_WR_ATOMIC_WRITE, 8, 0, 64));
  run();
  EXPECT_THAT(opcodes_of(a), ElementsAre(Opcode(0x1d), Opcode(0x1d)));
  EXPECT_THAT(a.completions(), ElementsAre(testing::Field(&ibv_wc::opcode, IBV_WC_ATOMIC_WRITE)));
  EXPECT_EQ(b.word(64), 7);
}

}  // namespace
}  // namespace softrnic::test
