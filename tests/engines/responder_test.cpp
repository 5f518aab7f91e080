// Packets that no sound requester sends.

#include "tests/support/simulation.hpp"

namespace softrnic::test {
namespace {

using enum Opcode;
using roce::NakCode;
using roce::Syndrome;
using testing::ElementsAre;
using testing::IsEmpty;

class Forged : public RcPair {
 protected:
  void SetUp() override {
    connect();
    b.post_receive({b.sge(0, 8192)});
    b.post_receive({b.sge(0, 8192)});
  }

  roce::RemoteRange range(uint32_t length) const { return {Host::kBase, b.region->key(), length}; }

  void expect_invalid_at(uint32_t psn) {
    run();
    ASSERT_FALSE(sent_by(b).empty());
    EXPECT_THAT(sent_by(b).back(), IsAcknowledge(Syndrome::nak(NakCode::kInvalidRequest), psn));
    EXPECT_THAT(b.events, ElementsAre(IBV_EVENT_QP_REQ_ERR));
  }

  /// Changes a good SEND, gives it a right ICRC, and expects it to be counted and nothing else.
  void expect_drop(Drop reason, const std::function<void(SimulatedNetwork::Packet&)>& damage) {
    auto packet = forge(b, {.ack_request = true, .destination_qp = b.qp.number()}, 1024);
    damage(packet);
    if (reason != Drop::kBadIcrc && packet.payload.size() >= 16) {
      roce::seal(packet.payload, packet.flow, 0);
    }
    const uint64_t before = b.counters[reason];
    network.inject(packet);
    run();
    EXPECT_EQ(b.counters[reason], before + 1) << kDropNames[size_t(reason)];
    EXPECT_THAT(sent_by(b), IsEmpty());
  }
};

TEST_F(Forged, MalformedPacketsAreCountedByReason) {
  const std::vector<uint8_t> before = b.memory;
  expect_drop(Drop::kTruncated, [](auto& packet) { packet.payload.resize(15); });
  expect_drop(Drop::kTruncated, [](auto& packet) {
    packet.payload[0] = uint8_t(kWriteOnly);
    packet.payload.resize(28);
  });
  expect_drop(Drop::kBadIcrc, [](auto& packet) { packet.payload[100] ^= 1; });
  expect_drop(Drop::kBadVersion, [](auto& packet) { packet.payload[1] |= 1; });
  expect_drop(Drop::kBadOpcode, [](auto& packet) { packet.payload[0] = 0xff; });
  expect_drop(Drop::kBadOpcode, [](auto& packet) { packet.payload[0] = 0x24; });
  expect_drop(Drop::kBadLength, [](auto& packet) { packet.payload.pop_back(); });
  expect_drop(Drop::kBadLength, [](auto& packet) { packet.payload[0] = uint8_t(kAck); });
  expect_drop(Drop::kBadPkey, [](auto& packet) { packet.payload[3] = 1; });
  expect_drop(Drop::kUnknownQp, [](auto& packet) { packet.payload[5] ^= 1; });
  expect_drop(Drop::kUnknownQp, [](auto& packet) { packet.payload[7] ^= 1; });
  expect_drop(Drop::kWrongPeer, [](auto& packet) { packet.flow.source = ip("192.0.2.9"); });
  EXPECT_TRUE(b.memory == before);
  b.move_to(IBV_QPS_ERR);
  expect_drop(Drop::kWrongState, [](auto&) {});
}

TEST_F(RcPair, PaddingIsZeroWhateverLiesBehindTheMessage) {
  std::ranges::fill(a.memory, 0xff);
  std::ranges::fill(b.memory, 0xff);
  connect();
  size_t padded = 0;
  network.tap = [&](const SimulatedNetwork::Packet& packet) {
    const size_t pad = packet.payload[1] >> 4 & 3;
    EXPECT_THAT(Bytes(packet.payload).last(pad + 4).first(pad), testing::Each(0));
    padded += pad != 0 ? 1 : 0;
    return true;
  };
  for (uint32_t length = 8; length > 0; --length) {
    for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) a.post(work(opcode, length));
  }
  run();
  EXPECT_EQ(padded, 12);
}

TEST_F(Forged, AMiddleWithoutAFirstIsInvalid) {
  inject(b, {.opcode = kSendMiddle}, 1024);
  expect_invalid_at(0);
}

TEST_F(Forged, AWriteInsideASendIsInvalid) {
  inject(b, {.opcode = kSendFirst}, 1024);
  inject(b, {.opcode = kWriteLast, .psn = Psn(1)}, 8);
  expect_invalid_at(1);
}

TEST_F(Forged, AWriteLongerThanItSaysIsInvalid) {
  const uint64_t after = b.word(1032);
  inject(b, {.opcode = kWriteFirst, .remote = range(1032)}, 1024);
  inject(b, {.opcode = kWriteLast, .psn = Psn(1)}, 16);
  expect_invalid_at(1);
  EXPECT_EQ(b.word(1032), after);
}

TEST_F(Forged, AReservedOpcodeIsInvalid) {
  inject(b, {.opcode = Opcode(0x1f)});
  expect_invalid_at(0);
}

TEST_F(Forged, OneReadTooManyIsInvalid) {
  for (uint32_t psn = 0; psn < 5; ++psn) {
    inject(b, {.opcode = kReadRequest, .psn = Psn(psn), .remote = range(8)});
  }
  expect_invalid_at(4);
  EXPECT_EQ(sent_by(b).size(), 5);
}

TEST_F(Forged, ARepeatedReadIsCheckedAgain) {
  inject(b, {.opcode = kReadRequest, .remote = range(8)});
  run();
  inject(b, {.opcode = kReadRequest, .remote = {Host::kBase - 8, b.region->key(), 8}});
  run();
  EXPECT_THAT(sent_by(b).back(), IsAcknowledge(Syndrome::nak(NakCode::kRemoteAccess), 0));
}

TEST_F(Forged, ARepeatedReadStopsAtTheEndOfItsRegion) {
  constexpr uint32_t kMtu = 1024;
  inject(b, {.opcode = kReadRequest, .remote = range(8 * kMtu)});
  run();
  inject(b, {.opcode = kReadRequest,
             .remote = {Host::kBase + Host::kSize - 3 * kMtu, b.region->key(), 8 * kMtu}});
  run();
  const auto responses = sent_by(b);
  ASSERT_EQ(responses.size(), 8 + 3 + 1);
  EXPECT_THAT(responses.back(), IsAcknowledge(Syndrome::nak(NakCode::kRemoteAccess), 3));
}

TEST_F(Forged, ARepeatedReadCannotTryOutKeys) {
  inject(b, {.opcode = kReadRequest, .remote = range(8)});
  run();
  inject(b, {.opcode = kReadRequest, .remote = {Host::kBase, b.region->key() ^ 1, 8}});
  run();
  EXPECT_THAT(b.events, ElementsAre(IBV_EVENT_QP_ACCESS_ERR));
}

TEST_F(Forged, TheAckOfADuplicateNeverNamesAReadOrAnAtomic) {
  uint32_t psn = 0;
  for (const Opcode latest : {kReadRequest, kFetchAdd, kWriteOnly}) {
    const roce::Headers write{.opcode = kWriteOnly, .ack_request = true, .psn = Psn(psn)};
    inject(b, write);
    inject(b, {.opcode = latest, .psn = Psn(psn + 1), .remote = range(0)});
    run();
    inject(b, write);
    run();
    EXPECT_THAT(sent_by(b).back(),
                IsAcknowledge(Syndrome::ack(), latest == kWriteOnly ? psn + 1 : psn));
    psn += 2;
  }
}

TEST_F(Forged, PacketsThatHaveChangedPlacesNeedNoNak) {
  inject(b, {.opcode = kSendOnly, .ack_request = true, .psn = Psn(1)}, 8);
  inject(b, {.opcode = kSendOnly, .ack_request = true, .psn = Psn(0)}, 8);
  run();
  EXPECT_THAT(sent_by(b), ElementsAre(IsAcknowledge(Syndrome::ack(), 1)));
}

TEST_F(Forged, ALatePacketStillLeavesANakForAReadThatOvertookIt) {
  inject(b, {.opcode = kReadRequest, .ack_request = true, .psn = Psn(1)});
  inject(b, {.opcode = kSendOnly, .ack_request = true, .psn = Psn(0)}, 8);
  run();
  EXPECT_THAT(sent_by(b), ElementsAre(IsAcknowledge(Syndrome::nak(NakCode::kSequence), 1)));
}

TEST_F(Forged, ALimitedMemberAndACnpAreAccepted) {
  inject(b, {.opcode = kCnp}, 16);
  inject(b, {.opcode = kSendOnly, .migrated = false, .pkey = 0x7fff}, 8);
  run();
  EXPECT_EQ(b.counters[Counter::kCnpsReceived], 1);
  EXPECT_THAT(b.completions(), ElementsAre(Succeeded()));
}

}  // namespace
}  // namespace softrnic::test
