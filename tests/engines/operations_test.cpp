// Each operation on a perfect network: its packets, its data and its completions.

#include "rocev2/rc/ack_hold.hpp"
#include "tests/support/simulation.hpp"

namespace softrnic::test {
namespace {

using enum Opcode;
using roce::Syndrome;
using testing::ElementsAre;

TEST_F(RcPair, OnlyTheQpThatWasAskedStoresEveryByteInOrder) {
  const auto order_of = [this](const rdma::QueuePair& qp) {
    return qp.remote_access(b.region->key(), Host::kBase, 8, IBV_ACCESS_REMOTE_WRITE).order;
  };
  b.qp.store_every_byte_in_order();
  EXPECT_EQ(order_of(b.qp), rdma::Order::kEveryByte);
  EXPECT_EQ(order_of(b.add_qp()), rdma::Order::kLastByteLast);
}

TEST_F(RcPair, SegmentsASendAndPutsImmediateDataLast) {
  connect();
  b.post_receive({b.sge(100, 4000)});
  Work send = work(IBV_WR_SEND_WITH_IMM, 2501);
  send.immediate = htobe32(0x11223344);
  a.post(send);
  run();
  EXPECT_THAT(opcodes_of(a), ElementsAre(kSendFirst, kSendMiddle, kSendLastImmediate));
  EXPECT_EQ(sent_by(a).back().immediate, 0x11223344);
  EXPECT_TRUE(same(a.bytes(0, 2501), b.bytes(100, 2501)));
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded()));
  const auto received = b.completions();
  ASSERT_THAT(received, ElementsAre(Succeeded()));
  EXPECT_EQ(received[0].opcode, IBV_WC_RECV);
  EXPECT_EQ(received[0].byte_len, 2501);
  EXPECT_EQ(received[0].wc_flags, IBV_WC_WITH_IMM);
  EXPECT_EQ(received[0].imm_data, send.immediate);
  EXPECT_EQ(received[0].qp_num, b.qp.number());
}

TEST(RcSizes, MovesExactlyTheBytesAskedForAtEveryMtu) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    Pair pair;
    Host& a = pair.a;
    Host& b = pair.b;
    a.attributes.path_mtu = b.attributes.path_mtu = mtu;
    pair.connect();
    const uint32_t size = rdma::mtu_bytes(mtu);
    std::vector<uint8_t> expected_a = a.memory;
    std::vector<uint8_t> expected_b = b.memory;
    size_t offset = 0;
    for (const uint32_t length : {0U, 1U, 3U, size - 1, size, size + 1, 2 * size, 3 * size + 2}) {
      for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        const bool read = opcode == IBV_WR_RDMA_READ;
        std::copy_n(&(read ? b : a).memory[offset], length,
                    &(read ? expected_a : expected_b)[offset]);
        if (opcode == IBV_WR_SEND) b.post_receive({b.sge(offset, length + 8)});
        a.post(pair.work(opcode, length, offset, offset));
        offset += length + 9;
      }
    }
    pair.run();
    EXPECT_THAT(a.completions(), testing::AllOf(testing::SizeIs(24), testing::Each(Succeeded())));
    EXPECT_TRUE(a.memory == expected_a && b.memory == expected_b) << "MTU " << size;
  }
}

TEST_F(RcPair, WriteWithImmediateUsesAReceiveButNotItsBuffer) {
  connect();
  const uint64_t buffer = b.word(8000);
  b.post_receive({b.sge(8000, 8)});
  a.post(work(IBV_WR_RDMA_WRITE_WITH_IMM, 1500));
  run();
  EXPECT_THAT(opcodes_of(a), ElementsAre(kWriteFirst, kWriteLastImmediate));
  const auto received = b.completions();
  ASSERT_THAT(received, ElementsAre(Succeeded()));
  EXPECT_EQ(received[0].opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(received[0].byte_len, 1500);
  EXPECT_EQ(b.word(8000), buffer);
}

TEST_F(RcPair, AtomicsReturnWhatTheyFound) {
  connect();
  b.word(0) = 100;
  const auto atomic = [&](ibv_wr_opcode opcode, size_t result, uint64_t operand, uint64_t swap) {
    Work request = work(opcode, 8, result);
    request.compare_or_add = operand;
    request.swap = swap;
    a.post(request);
  };
  atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 5, 0);
  atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 8, 105, 7);
  atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 16, 105, 9);
  run();
  EXPECT_THAT((std::vector{a.word(0), a.word(8), a.word(16)}), ElementsAre(100, 105, 7));
  EXPECT_EQ(b.word(0), 7);
}

TEST_F(RcPair, GathersAndScattersAcrossPacketBounds) {
  connect();
  b.post_receive({b.sge(5000, 1), b.sge(0, 0), b.sge(6000, 1500), b.sge(9000, 2000)});
  a.post({IBV_WR_SEND, {a.sge(0, 1000), a.sge(3000, 1001)}});
  run();
  EXPECT_TRUE(same(b.bytes(5000, 1), a.bytes(0, 1)));
  EXPECT_TRUE(same(b.bytes(6000, 999), a.bytes(1, 999)));
  EXPECT_TRUE(same(b.bytes(6999, 501), a.bytes(3000, 501)));
  EXPECT_TRUE(same(b.bytes(9000, 500), a.bytes(3501, 500)));
}

TEST_F(RcPair, InlineDataIsCopiedAtPostingAndNeedsNoKey) {
  connect();
  uint64_t value = 42;
  Work write = work(IBV_WR_RDMA_WRITE, 0);
  write.list = {{reinterpret_cast<uintptr_t>(&value), sizeof value, 0}};
  write.flags |= IBV_SEND_INLINE;
  a.post(write);
  value = 43;
  run();
  EXPECT_EQ(b.word(0), 42);
}

TEST_F(RcPair, CompletesOnlySignalledWorkAndCoalescesAcks) {
  connect();
  for (int index = 0; index < 10; ++index) {
    Work write = work(IBV_WR_RDMA_WRITE, 8);
    write.flags = index == 9 ? IBV_SEND_SIGNALED : 0;
    a.post(write);
  }
  run();
  EXPECT_THAT(a.completions(), ElementsAre(testing::Field(&ibv_wc::wr_id, 10)));
  ASSERT_THAT(sent_by(b), ElementsAre(IsAcknowledge(Syndrome::ack(), 9)));
  EXPECT_EQ(sent_by(b)[0].msn, 10);
}

TEST_F(RcPair, AFenceWaitsForEarlierReads) {
  connect();
  const uint64_t before = b.word(0);
  a.post(work(IBV_WR_RDMA_READ, 8, 64));
  Work write = work(IBV_WR_RDMA_WRITE, 8);
  write.flags |= IBV_SEND_FENCE;
  a.post(write);
  run();
  EXPECT_GT(sent_by(a)[1].time, sent_by(b)[0].time);
  EXPECT_EQ(a.word(64), before);
  EXPECT_EQ(b.word(0), a.word(0));
}

TEST_F(RcPair, KeepsToMaxRdAtomic) {
  a.attributes.max_rd_atomic = b.attributes.max_dest_rd_atomic = 2;
  connect();
  for (int index = 0; index < 5; ++index) a.post(work(IBV_WR_RDMA_READ, 8));
  network.run_for(1us);
  EXPECT_EQ(sent_by(a).size(), 2);
  run();
  EXPECT_THAT(a.completions(), testing::AllOf(testing::SizeIs(5), testing::Each(Succeeded())));
}

TEST_F(RcPair, PsnsWrap) {
  a.attributes.sq_psn = 0xfffffe;
  connect();
  a.post(work(IBV_WR_RDMA_READ, 3000, 8192, 8192));
  a.post(work(IBV_WR_RDMA_WRITE, 8));
  run();
  EXPECT_EQ(sent_by(a)[1].psn, Psn(1));
  EXPECT_THAT(a.completions(), ElementsAre(Succeeded(), Succeeded()));
  EXPECT_TRUE(same(a.bytes(8192, 3000), b.bytes(8192, 3000)));
}

TEST_F(RcPair, ASolicitedArmingIgnoresOtherMessages) {
  connect();
  b.cq.arm(true);
  Work send = work(IBV_WR_SEND, 8);
  for (const int expected : {0, 1, 1}) {
    b.post_receive({b.sge(0, 8)});
    a.post(send);
    run();
    EXPECT_EQ(b.notifications, expected);
    send.flags |= IBV_SEND_SOLICITED;
  }
}

TEST(RcWindow, ManyQpsTogetherNeverOverrunASmallBuffer) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    Pair pair({.receive_packets = 48}, {.receive_packets = 48});
    for (int index = 0; index < 64; ++index) {
      rdma::QueuePair& ours = pair.a.add_qp();
      rdma::QueuePair& theirs = pair.b.add_qp();
      pair.a.bring_up(ours, pair.b.address, theirs.number());
      pair.b.bring_up(theirs, pair.a.address, ours.number());
      pair.a.post(pair.work(opcode, 100'000), &ours);
    }
    pair.network.run_for(10ms);
    EXPECT_THAT(pair.a.completions(),
                testing::AllOf(testing::SizeIs(64), testing::Each(Succeeded())));
    EXPECT_EQ(pair.network.overruns(), 0);
  }
}

TEST(RcWindow, ADeadQpDoesNotStarveALiveOne) {
  Pair pair({.receive_packets = 48}, {.receive_packets = 48});
  pair.a.attributes.timeout = 0;
  pair.connect();
  rdma::QueuePair& dead = pair.a.add_qp();
  pair.a.bring_up(dead, pair.b.address, pair.b.qp.number() ^ 1);
  pair.a.post(pair.work(IBV_WR_RDMA_WRITE, 500'000), &dead);
  pair.network.run_for(1ms);
  pair.a.post(pair.work(IBV_WR_RDMA_WRITE, 500'000));
  pair.run();
  EXPECT_THAT(pair.a.completions(), ElementsAre(Succeeded()));
}

TEST(ReadResponses, TheLastOfATurnWaitsForTheFirstOfTheNextRead) {
  Pair pair;
  pair.connect();
  pair.run();
  const uint32_t packets = roce::burst_for(1024);
  for (const uint32_t psn : {0U, packets}) {
    const SimulatedNetwork::Packet read =
        pair.forge(pair.b,
                   {.opcode = kReadRequest,
                    .destination_qp = pair.b.qp.number(),
                    .psn = Psn(pair.b.attributes.rq_psn + psn),
                    .remote = {Host::kBase, pair.b.region->key(), packets * 1024}},
                   0);
    net::Datagram datagram{.flow = read.flow, .payload = read.payload};
    pair.b.engine.receive(datagram, pair.network.now());
  }
  std::array<size_t, 3> turns{};
  for (size_t& turn : turns) turn = pair.b.task.transmit(pair.network.now());
  EXPECT_THAT(turns, ElementsAre(packets - 1, packets, 1));
}

class PingPong : public RcPair {
 protected:
  void SetUp() override {
    connect();
    for (int round = 0; round < 4; ++round) {
      send(a);
      send(b);
    }
    send(a);
  }

  void send(Host& from) {
    Host& to = &from == &a ? b : a;
    to.post_receive({to.sge(0, 8)});
    from.post({IBV_WR_SEND, {from.sge(8, 8)}});
    network.run_for(3 * SimulatedNetwork::kLatency);
  }
};

TEST_F(PingPong, AnAckLeavesJustAheadOfTheReply) {
  const size_t before = sent_by(b).size();
  send(b);
  const std::vector<Seen> sent = sent_by(b);
  ASSERT_EQ(sent.size(), before + 2);
  EXPECT_THAT(sent[before], IsAcknowledge(Syndrome::ack(), 4));
  EXPECT_EQ(sent.back().opcode, kSendOnly);
  EXPECT_EQ(sent.back().time, sent[before].time);
}

TEST_F(PingPong, AReplyOnAnotherQpDoesNotOvertakeTheAck) {
  rdma::QueuePair& from = b.add_qp();
  rdma::QueuePair& to = a.add_qp();
  b.bring_up(from, a.address, to.number());
  a.bring_up(to, b.address, from.number());
  const size_t before = sent_by(b).size();
  b.post(b.work_on(a, IBV_WR_RDMA_WRITE, 8), &from);
  run();
  const std::vector<Seen> sent = sent_by(b);
  ASSERT_EQ(sent.size(), before + 2);
  EXPECT_THAT(sent[before], IsAcknowledge(Syndrome::ack(), 4));
  EXPECT_EQ(sent.back().opcode, kWriteOnly);
}

TEST_F(PingPong, OnASlowMachineAnAckWaitsLonger) {
  b.engine.slowness = 4;
  send(b);
  send(a);
  network.run_for(150us);
  EXPECT_EQ(sent_by(b).back().opcode, kSendOnly);
  network.run_for(50us);
  EXPECT_THAT(sent_by(b).back(), IsAcknowledge(Syndrome::ack(), 5));
}

TEST_F(PingPong, AnAckLeavesAloneWhenNoReplyComes) {
  EXPECT_EQ(sent_by(b).back().opcode, kSendOnly);
  network.run_for(50us);
  EXPECT_THAT(sent_by(b).back(), IsAcknowledge(Syndrome::ack(), 4));
}

TEST(AckHold, ForgivesTheTimeOfALoneAckButBacksOffFromWaitsInVain) {
  // Returns which of the messages had their ACKs held.
  const auto holds = [](Duration reply_time, Duration send_time) {
    roce::AckHold hold;
    std::vector<int> held;
    Time now(1s);
    for (int message = 0; message < 20; ++message, now += 1ms) {
      hold.on_message(now);
      const bool is_held = hold.until() > now;
      if (is_held) held.push_back(message);
      if (is_held && now + reply_time >= hold.until()) hold.on_turn(hold.until());
      hold.on_own_request(now + reply_time + (is_held ? 0s : send_time), 1);
    }
    return held;
  };
  EXPECT_THAT(holds(30us, 100us), testing::SizeIs(18));
  EXPECT_THAT(holds(100us, 5us), ElementsAre(2, 6, 14));
  EXPECT_THAT(holds(300us, 5us), testing::IsEmpty());
}

TEST_F(RcPair, AReplyDoesNotOvertakeAnAckThatTheLinkHasPushedBack) {
  struct Full final : net::DatagramSender {
    std::optional<net::Outgoing> reserve(const net::Flow& /*flow*/, size_t /*size*/,
                                         Time /*now*/) override {
      return std::nullopt;
    }
    void commit() override {}
  } full;
  connect();
  run();
  b.post_receive({});
  roce::Headers request;
  request.opcode = kSendOnly;
  request.destination_qp = b.qp.number();
  request.ack_request = true;
  const SimulatedNetwork::Packet packet = forge(b, request, 0);
  net::Datagram datagram{.flow = packet.flow, .payload = packet.payload};
  b.engine.receive(datagram, network.now());
  b.engine.transmit(full, network.now());
  ASSERT_THAT(b.completions(), ElementsAre(Succeeded()));

  b.post(b.work_on(a, IBV_WR_RDMA_WRITE, 8));
  b.engine.transmit(full, network.now());
  run();
  EXPECT_THAT(opcodes_of(b), ElementsAre(kAck, kWriteOnly));
}

TEST_F(PingPong, AHeldAckCanBeReleased) {
  b.engine.release_held();
  network.run_for(1ns);
  EXPECT_THAT(sent_by(b).back(), IsAcknowledge(Syndrome::ack(), 4));
}

}  // namespace
}  // namespace softrnic::test
