// iWARP over our own TCP, which ends with its process: what has completed must have arrived.

#include "stack/link/ethernet/ethernet_tcp_link.hpp"
#include "stack/net/checksum.hpp"
#include "tests/support/cable.hpp"
#include "tests/support/iwarp.hpp"

namespace softrnic::test {
namespace {

struct OwnTcpStack {
  OwnTcpStack(std::vector<Frame>& inbound, std::vector<Frame>& outbound, size_t number)
      : link(std::make_unique<Cable>(inbound, outbound), host_settings(number), counters,
             std::mt19937(number)) {}

  Counters counters;
  link::EthernetTcpLink link;
  ddp::Engine engine{link, {}, counters};
  link::StreamTask<ddp::Engine> task{engine, link};
};

struct OwnTcpHost : OwnTcpStack, Node {
  OwnTcpHost(std::vector<Frame>& inbound, std::vector<Frame>& outbound, size_t number)
      : OwnTcpStack(inbound, outbound, number), Node(engine, host_address(number)) {}
};

class OwnTcp : public testing::Test {
 protected:
  OwnTcp() {
    listener.listen();
    b.move_to(IBV_QPS_INIT);
    client.connect(a, b.address, IwarpPair::depths());
    settle();
    server = listener.requests.at(0).get();
    server->bring_up(b);
    rdma::ConnectionParameters parameters = IwarpPair::depths();
    parameters.qp_number = b.qp.number();
    server->connector->accept(b.port, parameters);
    settle();
  }

  /// This is what one `ibv_poll_cq` does.
  void poll(OwnTcpHost& host) {
    now += 10us;
    host.task.receive(now);
    host.task.transmit(now);
  }

  void settle() {
    for (int round = 0; round < 20; ++round) {
      poll(a);
      poll(b);
    }
  }

  void send() {
    ASSERT_EQ(a.post({.list = {a.sge(0, 100)}}), 0);
    a.task.transmit(now);
  }

  /// Flips a bit in the payload of the frame to `b`.
  void damage_frame(size_t offset, bool mends_checksum) {
    constexpr size_t kChecksumOffset = 16;
    Frame& frame = to_b.at(0);
    const auto tcp = MutableBytes(frame).subspan(net::kEthernetHeaderSize + net::kIpv4HeaderSize);
    tcp[net::tcp::PlainHeader::size() + offset] ^= 1;
    if (!mends_checksum) return;
    Writer(tcp.subspan(kChecksumOffset)).u16(0);
    Writer(tcp.subspan(kChecksumOffset))
        .u16(net::transport_checksum({a.address, b.address}, net::Protocol::kTcp, tcp));
  }

  std::vector<Frame> to_a;
  std::vector<Frame> to_b;
  Time now{1s};
  OwnTcpHost a{to_a, to_b, 0};
  OwnTcpHost b{to_b, to_a, 1};
  CmUser client{a};
  CmUser listener{b};
  CmUser* server = nullptr;
};

TEST_F(OwnTcp, ASendThatIsLostCompletesOnlyAfterItsRetransmission) {
  b.post_receive({b.sge(0, 100)});
  send();
  to_b.clear();
  settle();
  EXPECT_THAT(a.completions(), testing::IsEmpty());
  now += 1s;
  settle();
  EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded()));
  EXPECT_THAT(b.completions(), testing::ElementsAre(Succeeded()));
}

TEST_F(OwnTcp, LongMessagesArriveWholeWhereverTheirRunsEnd) {
  for (uint32_t length = 1000; length < 400'000; length += length / 2) {
    b.post_receive({b.sge(0, length)});
    a.post({.list = {a.sge(1, length)}});
    a.post(a.work_on(b, IBV_WR_RDMA_WRITE, length, 2, 500'000));
    a.post(a.work_on(b, IBV_WR_RDMA_READ, length, 500'000, 1'000'003));
    for (int round = 0; round < 5; ++round) settle();
    ASSERT_THAT(a.completions(), testing::ElementsAre(Succeeded(), Succeeded(), Succeeded()));
    ASSERT_THAT(b.completions(), testing::ElementsAre(Succeeded()));
    ASSERT_TRUE(std::ranges::equal(b.bytes(0, length), a.bytes(1, length))) << length;
    ASSERT_TRUE(std::ranges::equal(b.bytes(500'000, length), a.bytes(2, length))) << length;
    ASSERT_TRUE(std::ranges::equal(a.bytes(500'000, length), b.bytes(1'000'003, length))) << length;
  }
}

TEST_F(OwnTcp, ALongFpduWithAWrongChecksumIsDroppedAndComesAgain) {
  a.post(a.work_on(b, IBV_WR_RDMA_WRITE, 1200));
  a.task.transmit(now);
  damage_frame(600, false);
  now += 1s;
  settle();
  EXPECT_EQ(b.counters[Drop::kBadChecksum], 1);
  EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded()));
  EXPECT_TRUE(std::ranges::equal(b.bytes(0, 1200), a.bytes(0, 1200)));
}

TEST_F(OwnTcp, ALongFpduWithARightChecksumAndAWrongCrcPlacesNothing) {
  const std::vector<uint8_t> before = b.memory;
  a.post(a.work_on(b, IBV_WR_RDMA_WRITE, 1200));
  a.task.transmit(now);
  damage_frame(600, true);
  settle();
  EXPECT_EQ(b.counters[Drop::kBadCrc], 1);
  EXPECT_EQ(a.counters[Counter::kTerminatesReceived], 1);
  EXPECT_TRUE(b.memory == before);
}

TEST_F(OwnTcp, AnAckThatDoesNotComeIsAskedForLongBeforeARetransmission) {
  b.post_receive({b.sge(0, 100)});
  send();
  poll(b);
  to_a.clear();
  now += link::EthernetTcpLink::kAckRequest;
  settle();
  EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded()));
  EXPECT_EQ(a.counters[Counter::kRetransmittedPackets], 0);
  EXPECT_EQ(b.counters[Drop::kOutOfSequence], 0);
}

TEST_F(OwnTcp, TheReceiverNeedNotRunAgainAfterItsCompletion) {
  b.post_receive({b.sge(0, 100)});
  send();
  poll(b);
  EXPECT_THAT(b.completions(), testing::ElementsAre(Succeeded()));
  poll(a);
  EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded()));
}

TEST_F(OwnTcp, AnAckCountsThoughTheFinComesInTheSameBurst) {
  b.post_receive({b.sge(0, 100)});
  send();
  poll(b);
  b.move_to(IBV_QPS_ERR);
  poll(b);
  send();
  poll(a);
  EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded(), Flushed()));
}

TEST_F(OwnTcp, AcknowledgedSendsOutliveAResetWhileTheyWaitForReceives) {
  for (int count = 0; count < 3; ++count) send();
  settle();
  EXPECT_THAT(a.completions(), testing::SizeIs(3));
  // A message that has begun ends the connection with a reset.
  a.post(a.work_on(b, IBV_WR_RDMA_WRITE, 1 << 20));
  a.task.transmit(now);
  a.move_to(IBV_QPS_ERR);
  settle();
  for (int count = 0; count < 3; ++count) {
    b.post_receive({b.sge(0, 100)});
    settle();
    EXPECT_THAT(b.completions(), testing::ElementsAre(Succeeded()));
  }
  EXPECT_EQ(b.qp.state(), IBV_QPS_ERR);
}

}  // namespace
}  // namespace softrnic::test
