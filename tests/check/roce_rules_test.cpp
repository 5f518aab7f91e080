// Each of RoCE's rules, broken in one frame of a good capture.

#include "tests/check/roce_script.hpp"

namespace softrnic::test {
namespace {

using roce::cm::Kind;
using roce::cm::Message;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Packet = std::vector<uint8_t>;

class RoceRules : public testing::Test, public RecordedPair {
 protected:
  RoceRules() {
    connect_by_cm();
    perform_all();
    record_message(a, Kind::kDreq);
    record_message(b, Kind::kDrep);
  }

  Step& pick(Opcode opcode, int skip = 0) { return script[frame = script.find(opcode, skip)]; }
  void expect(Topic rule) { expect(rule, script.tape()); }
  void expect(Topic rule, const Tape& tape) const {
    const Outcome outcome(tape);
    EXPECT_THAT(outcome.violations(), OnlyViolation(rule, frame));
    EXPECT_THAT(outcome.events(), IsEmpty());
  }

  size_t frame = 0;
};

TEST_F(RoceRules, TheGoodCaptureHasNoFindings) {
  const Outcome outcome(script.tape());
  EXPECT_THAT(outcome.ledger().findings, IsEmpty());
  EXPECT_THAT(outcome.report.warnings, IsEmpty());
  ASSERT_EQ(outcome.connections(), 1);
  const check::Connection connection = outcome.connection();
  EXPECT_EQ(connection.packets, script.steps.size());
  EXPECT_THAT(connection.operations, ElementsAre(3, 2, 2, 1));
  EXPECT_EQ(connection.bytes, 3 * 4061);
  EXPECT_EQ(connection.latency.samples(), 8);
  EXPECT_EQ(connection.latency.least(), SimulatedNetwork::kLatency);
  EXPECT_EQ(connection.forth.destination.to_string(),
            fmt::format("192.0.2.2:7471 QP {:#x}", b.qp.number()));
}

TEST_F(RoceRules, AFlippedBitAnywhereIsAWrongIcrcAndNothingElse) {
  constexpr size_t kBth = 42;
  const Tape good = script.tape();
  for (frame = 4; frame <= script.steps.size(); ++frame) {
    for (const size_t offset : {0U, 1U, 7U, 9U, 11U, 15U}) {
      Tape tape = good;
      tape[frame][kBth + offset] ^= 4;
      EXPECT_THAT(Outcome(tape).violations(), OnlyViolation(Topic::kIcrc, frame)) << offset;
      EXPECT_EQ(Outcome(tape).count(Topic::kCaptureGap), 0) << frame << " " << offset;
    }
  }
}

TEST_F(RoceRules, ConnectionsAreFollowedThoughANatSpoilsEveryIcrc) {
  Tape tape = script.tape();
  for (Recorded& recorded : tape.frames) recorded.bytes[34] ^= 1;
  const Outcome outcome(tape);
  EXPECT_EQ(outcome.count(Topic::kIcrc), tape.frames.size());
  EXPECT_THAT(outcome.connection().operations, ElementsAre(3, 2, 2, 1));
  EXPECT_THAT(outcome.diagnosis(), ElementsAre(HasSubstr("NAT")));
}

TEST_F(RoceRules, Fragment) {
  pick(Opcode::kWriteMiddle);
  Tape tape = script.tape();
  tape[frame][20] = 0x20;
  expect(Topic::kFragment, tape);
}

TEST_F(RoceRules, UdpLength) {
  pick(Opcode::kWriteMiddle);
  Tape tape = script.tape();
  tape[frame][39] += 4;
  expect(Topic::kLength, tape);
}

TEST_F(RoceRules, MiddleThatDoesNotFillTheMtu) {
  pick(Opcode::kSendMiddle).payload.resize(1020);
  expect(Topic::kLength);
}

TEST_F(RoceRules, OnlyThatExceedsTheMtu) {
  pick(Opcode::kSendOnly).payload.resize(1025);
  expect(Topic::kLength);
}

TEST_F(RoceRules, WriteThatDiffersFromItsReth) {
  pick(Opcode::kWriteLast).payload.pop_back();
  expect(Topic::kLength);
}

TEST_F(RoceRules, AckWithAPayload) {
  pick(Opcode::kAck).payload.resize(4);
  expect(Topic::kLength);
}

TEST_F(RoceRules, PacketShorterThanItsHeaders) {
  pick(Opcode::kWriteOnly);
  expect(Topic::kLength, script.tape(frame, [](Packet& packet) { packet.resize(24); }));
}

TEST_F(RoceRules, MissingPadding) {
  pick(Opcode::kSendOnly);
  expect(Topic::kPadding, script.tape(frame, [](Packet& packet) { packet.pop_back(); }));
}

TEST_F(RoceRules, PadCountWithoutPayload) {
  pick(Opcode::kSendOnly, 1);
  expect(Topic::kPadding, script.tape(frame, [](Packet& packet) { packet[1] |= 0x20; }));
}

TEST_F(RoceRules, TransportVersion) {
  pick(Opcode::kSendOnly);
  expect(Topic::kHeader, script.tape(frame, [](Packet& packet) { packet[1] |= 1; }));
}

TEST_F(RoceRules, ReservedOpcode) {
  pick(Opcode::kSendOnly).opcode = Opcode(0x1f);
  expect(Topic::kHeader);
}

TEST_F(RoceRules, MiddleWithoutFirst) {
  pick(Opcode::kSendFirst).opcode = Opcode::kSendMiddle;
  expect(Topic::kOpcodeOrder);
}

TEST_F(RoceRules, FirstInMidMessage) {
  pick(Opcode::kSendMiddle).opcode = Opcode::kSendFirst;
  expect(Topic::kOpcodeOrder);
}

TEST_F(RoceRules, SendInTheMiddleOfAWrite) {
  pick(Opcode::kWriteMiddle).opcode = Opcode::kSendMiddle;
  expect(Topic::kOpcodeOrder);
}

TEST_F(RoceRules, PsnFarAhead) {
  for (const Opcode opcode : {Opcode::kWriteMiddle, Opcode::kWriteOnly}) {
    const Psn psn = pick(opcode).psn;
    script[frame].psn = psn + 1000;
    expect(Topic::kPsnJump);
    script[frame].psn = psn;
  }
}

TEST_F(RoceRules, PsnBeforeTheStart) {
  pick(Opcode::kWriteMiddle).psn = Psn(0xf00000);
  expect(Topic::kPsnJump);
}

TEST_F(RoceRules, PsnUsedForAnotherRequest) {
  Step other = pick(Opcode::kWriteOnly);
  ++other.remote.address;
  script.steps.insert(script.steps.begin() + ptrdiff_t(frame++), other);
  EXPECT_THAT(Outcome(script.tape()).violations(), OnlyViolation(Topic::kPsnReuse, frame));
}

TEST_F(RoceRules, AnyAckForWhatWasNeverSent) {
  const Script good = script;
  for (int skip = 0; skip < 5; ++skip) {
    for (const uint32_t ahead : {1U, 1000U}) {
      script = good;
      Step& ack = pick(Opcode::kAck, skip);
      ack.psn = ack.psn + ahead;
      expect(Topic::kAckUnsent);
    }
  }
}

TEST_F(RoceRules, AckForWhatWasNeverSentWithoutTheCm) {
  script.steps.erase(script.steps.begin(), script.steps.begin() + 3);
  const Script good = script;
  for (int skip = 0; skip < 5; ++skip) {
    script = good;
    Step& ack = pick(Opcode::kAck, skip);
    ack.psn = ack.psn + 1000;
    expect(Topic::kAckUnsent);
  }
}

TEST_F(RoceRules, ReservedSyndrome) {
  pick(Opcode::kAck).syndrome = roce::Syndrome(0x45);
  expect(Topic::kSyndrome);
}

TEST_F(RoceRules, ReadResponseOfAnotherLength) {
  pick(Opcode::kReadResponseLast).payload.resize(900);
  expect(Topic::kReadResponse);
}

TEST_F(RoceRules, ReadResponseThatEndsEarly) {
  pick(Opcode::kReadResponseMiddle).opcode = Opcode::kReadResponseLast;
  script[frame].msn = 6;
  expect(Topic::kReadResponse);
}

TEST_F(RoceRules, ReadResponseToAWrite) {
  pick(Opcode::kAck, 2).opcode = Opcode::kReadResponseOnly;
  expect(Topic::kReadResponse);
}

TEST_F(RoceRules, AtomicAckToARead) {
  pick(Opcode::kReadResponseOnly).opcode = Opcode::kAtomicAck;
  script[frame].payload.clear();
  expect(Topic::kAtomicResponse);
}

TEST_F(RoceRules, MsnAheadOrBehind) {
  pick(Opcode::kAck, 2).msn += 1;
  expect(Topic::kMsn);
  script[frame].msn -= 2;
  expect(Topic::kMsn);
}

TEST_F(RoceRules, CnpOfAnotherLength) {
  Step cnp = pick(Opcode::kAck);
  cnp.opcode = Opcode::kCnp;
  cnp.payload.resize(8);
  script.steps.insert(script.steps.begin() + ptrdiff_t(frame++), cnp);
  expect(Topic::kCnpFormat);
}

TEST_F(RoceRules, MadWithAnotherQkey) {
  script[frame = script.find(Kind::kRtu)].qkey = 7;
  expect(Topic::kCmMessage);
}

TEST_F(RoceRules, ReqWithoutAPathMtu) {
  script.edit_message(frame = 1, [](Message& request) { request.mtu = 9; });
  expect(Topic::kCmMessage);
}

TEST_F(RoceRules, RtuForAnotherRep) {
  script.edit_message(frame = script.find(Kind::kRtu), [](Message& rtu) { ++rtu.remote_id; });
  expect(Topic::kCmOrder);
}

TEST_F(RoceRules, DreqForAnotherQp) {
  script.edit_message(frame = script.find(Kind::kDreq), [](Message& dreq) { ++dreq.qp; });
  expect(Topic::kCmOrder);
}

TEST(RoceRnrRule, RetryBeforeTheTimerHasRun) {
  RecordedPair pair;
  pair.b.attributes.min_rnr_timer = 24;
  pair.connect_by_cm();
  pair.a.post(pair.work(IBV_WR_SEND, 100));
  pair.network.run_for(50ms);
  pair.b.post_receive({pair.b.sge(0, 100)});
  pair.run();
  EXPECT_THAT(Outcome(pair.script.tape()).violations(), IsEmpty());

  const auto hasten = [&](int number) {
    const size_t frame = pair.script.find(Opcode::kSendOnly, number);
    for (size_t later = frame; later <= pair.script.steps.size(); ++later) {
      pair.script[later].time -= 21ms;
    }
    return frame;
  };
  hasten(1);
  EXPECT_THAT(Outcome(pair.script.tape()).violations(), IsEmpty());
  const size_t retry = hasten(2);
  EXPECT_THAT(Outcome(pair.script.tape()).violations(), OnlyViolation(Topic::kRnrTimer, retry));
}

}  // namespace
}  // namespace softrnic::test
