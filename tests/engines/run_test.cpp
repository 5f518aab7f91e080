// A burst of packets with the same headers is taken in one step, up to the first that differs.

#include "tests/support/simulation.hpp"

namespace softrnic::test {
namespace {

class Burst : public RcPair {
 protected:
  static constexpr size_t kCount = 6;

  /// The packets are the WRITEs of one segmented send, each to a word of its own.
  Burst() {
    connect();
    for (uint32_t index = 0; index < kCount; ++index) {
      packets.push_back(forge(b,
                              {.opcode = Opcode::kWriteOnly,
                               .destination_qp = b.qp.number(),
                               .psn = Psn(b.attributes.rq_psn + index),
                               .remote = {Host::kBase + 8 * index, b.region->key(), 8}},
                              8));
      reseal(index);
    }
  }

  void reseal(size_t index) {
    roce::seal(packets[index].payload, packets[index].flow, uint16_t(index));
  }

  /// Returns how many have followed the first, and checks that just those were placed.
  size_t followers() {
    std::vector<Bytes> frames;
    frames.reserve(kCount);
    for (const auto& packet : packets) frames.emplace_back(packet.payload);
    net::Datagram first{.flow = packets[0].flow, .ip_id_is_guess = true, .payload = frames[0]};
    const uint64_t before = b.counters[Counter::kPacketsReceived];
    b.engine.receive(first, {});
    const size_t taken =
        b.engine.receive_followers(first, {frames[0], std::span(frames).subspan(1)}, {});
    for (size_t index = 1; index < kCount; ++index) {
      EXPECT_EQ(b.word(8 * index) == 0x5a5a'5a5a'5a5a'5a5a, index <= std::min(taken, allowed));
    }
    EXPECT_EQ(b.counters[Counter::kPacketsReceived] - before, 1 + taken);
    return taken;
  }

  std::vector<SimulatedNetwork::Packet> packets;
  size_t allowed = kCount;
};

TEST_F(Burst, IsTakenWhole) { EXPECT_EQ(followers(), kCount - 1); }

TEST_F(Burst, EndsBeforeAPacketWithAnyBitFlipped) {
  for (size_t bit = 0; bit < 8 * packets[3].payload.size(); ++bit) {
    b.move_to(IBV_QPS_RESET);
    b.bring_up(b.qp, a.address, a.qp.number());
    packets[3].payload[bit / 8] ^= uint8_t(1 << bit % 8);
    ASSERT_EQ(followers(), 2) << bit;
    packets[3].payload[bit / 8] ^= uint8_t(1 << bit % 8);
  }
}

TEST_F(Burst, EndsBeforeAGap) {
  packets.erase(packets.begin() + 2);
  reseal(2);
  EXPECT_EQ(followers(), 1);
}

TEST_F(Burst, EndsWithARequestThatIsRefused) {
  packets[2].payload[roce::kBthSize + 8] ^= 1;  // The rkey.
  reseal(2);
  allowed = 1;
  EXPECT_EQ(followers(), 2);
  EXPECT_EQ(b.qp.state(), IBV_QPS_ERR);
}

TEST_F(Burst, FromAStrangerIsNotTaken) {
  for (size_t index = 0; index < kCount; ++index) {
    packets[index].flow.source = ip("192.0.2.99");
    packets[index].payload[11] = uint8_t(b.attributes.rq_psn + index - 1);
    reseal(index);
  }
  EXPECT_EQ(followers(), 0);
}

}  // namespace
}  // namespace softrnic::test
