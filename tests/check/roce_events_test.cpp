// What goes wrong on a RoCE connection without breaking a rule, and how check explains it.

#include "tests/check/roce_script.hpp"

namespace softrnic::test {
namespace {

using roce::cm::Kind;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Fate = RecordedPair::Fate;

class RoceEvents : public testing::Test, public RecordedPair {
 protected:
  Outcome clean(const Tape& tape) const {
    Outcome outcome(tape);
    EXPECT_THAT(outcome.violations(), IsEmpty());
    return outcome;
  }
  Outcome clean() const { return clean(script.tape()); }
};

TEST_F(RoceEvents, LossBeforeTheCapturePoint) {
  connect();
  lose_next(Opcode::kWriteMiddle, Fate::kLostBeforeCapture, 2);
  perform(IBV_WR_RDMA_WRITE, 10000);
  const Outcome outcome = clean();
  EXPECT_THAT(outcome.events(), ElementsAre("1 sequence_naks", "7 retransmitted_packets",
                                            "1 losses", "1 lost_packets"));
  EXPECT_THAT(outcome.messages(Topic::kSequenceNak), ElementsAre(HasSubstr("before the capture")));
  EXPECT_THAT(outcome.diagnosis(), ElementsAre(HasSubstr("the network lost packets")));
  EXPECT_EQ(outcome.connection().bytes, 10000);
}

TEST_F(RoceEvents, LossAfterTheCapturePoint) {
  connect();
  lose_next(Opcode::kWriteMiddle, Fate::kLostAfterCapture, 2);
  perform(IBV_WR_RDMA_WRITE, 10000);
  const Outcome outcome = clean();
  EXPECT_THAT(outcome.events(), ElementsAre("1 sequence_naks", "7 retransmitted_packets",
                                            "1 losses", "1 lost_packets"));
  EXPECT_THAT(outcome.messages(Topic::kSequenceNak), ElementsAre(HasSubstr("after the capture")));
  EXPECT_EQ(outcome.connection().bytes, 10000);
}

TEST_F(RoceEvents, ALostAckIsATimeOut) {
  connect();
  lose_next(Opcode::kAck, Fate::kLostBeforeCapture);
  perform(IBV_WR_SEND, 100);
  const Outcome outcome = clean();
  EXPECT_THAT(outcome.events(), ElementsAre("1 retransmitted_packets", "1 timeouts"));
  EXPECT_NEAR(outcome.connection().tally(Topic::kTimeout).stalled.count(), 0.0671, 0.0001);
}

TEST_F(RoceEvents, ALostReadResponseIsAskedForAgain) {
  connect();
  lose_next(Opcode::kReadResponseMiddle, Fate::kLostBeforeCapture, 1);
  perform(IBV_WR_RDMA_READ, 8000);
  const Outcome outcome = clean();
  EXPECT_THAT(outcome.events(),
              ElementsAre("7 retransmitted_packets", "1 losses", "1 lost_packets"));
  EXPECT_EQ(outcome.connection().bytes, 8000);
  EXPECT_EQ(outcome.connection().latency.samples(), 1);
  EXPECT_EQ(outcome.connection().latency.most(), 3 * SimulatedNetwork::kLatency);
}

TEST_F(RoceEvents, AResponderIsTakenForRxeOnlyIfItHasNeverResumedWithFirst) {
  connect();
  for (int read = 0; read < 2; ++read) {
    lose_next(Opcode::kReadResponseMiddle, Fate::kLostBeforeCapture, 1);
    perform(IBV_WR_RDMA_READ, 8000);
  }
  // Each READ has a First, and another where it is resumed.
  for (const int skip : {1, 3}) {
    Script edited = script;
    edited[script.find(Opcode::kReadResponseFirst, skip)].opcode = Opcode::kReadResponseMiddle;
    EXPECT_EQ(Outcome(edited.tape()).count(Topic::kResumedRead), skip == 1 ? 1 : 0);
  }
}

TEST_F(RoceEvents, APacketThatIsSoundOnlyAtItsSecondSightingIsNoGap) {
  connect_by_cm();
  perform_all();
  perform(IBV_WR_RDMA_WRITE, 10000);
  Tape twice;
  for (const Recorded& frame : script.tape().frames)
    twice.frames.insert(twice.frames.end(), 2, frame);
  // The packet comes behind the next two, of which the second is the last before the ACK.
  const auto late = twice.frames.end() - 8;
  late->bytes.back() ^= 1;
  std::rotate(late, late + 2, late + 6);
  const Outcome outcome(twice);
  EXPECT_EQ(outcome.count(Topic::kIcrc), 1);
  EXPECT_EQ(outcome.count(Topic::kCaptureGap), 0);
}

TEST_F(RoceEvents, AnyPacketThatOnlyTheCaptureMissedIsAGap) {
  connect_by_cm();
  perform_all();
  for (size_t frame = 4; frame <= script.steps.size(); ++frame) {
    SCOPED_TRACE(frame);
    const Outcome outcome = clean(script.tape().without(frame));
    // A later ACK stands for an earlier one, so none is missed.
    if (script[frame].opcode == Opcode::kAck) {
      EXPECT_THAT(outcome.events(), IsEmpty());
    } else if (script[frame].opcode == Opcode::kAtomicAck) {
      // The capture ends before the requester could have asked again.
      EXPECT_THAT(outcome.events(), ElementsAre("1 unexplained_gaps"));
    } else {
      EXPECT_THAT(outcome.events(), ElementsAre("1 capture_gaps"));
    }
  }
}

TEST_F(RoceEvents, WithoutResponsesAGapStaysUnexplained) {
  connect();
  perform_all();
  std::erase_if(script.steps, [&](const Step& step) { return step.flow.source == b.address; });
  EXPECT_THAT(clean().events(), IsEmpty());
  EXPECT_THAT(clean(script.tape().without(3)).events(), ElementsAre("1 unexplained_gaps"));
}

TEST_F(RoceEvents, ACaptureMayBeginAndEndAnywhere) {
  connect_by_cm();
  perform_all();
  const size_t frames = script.steps.size();
  for (size_t count = 1; count < frames; ++count) {
    SCOPED_TRACE(count);
    EXPECT_THAT(clean(script.tape().without(1, count)).events(), IsEmpty());
    EXPECT_THAT(clean(script.tape().without(frames - count + 1, count)).events(), IsEmpty());
  }
}

TEST_F(RoceEvents, AnAckMayBeRecordedJustBeforeItsRequest) {
  connect_by_cm();
  perform_all();
  const size_t frame = script.find(Opcode::kWriteLast);
  std::swap(script[frame], script[frame + 1]);
  EXPECT_THAT(clean().events(), IsEmpty());
}

TEST_F(RoceEvents, AMirrorThatShowsEachPacketTwiceIsNoRetransmission) {
  connect_by_cm();
  perform_all();
  Tape twice;
  for (const Recorded& frame : script.tape().frames)
    twice.frames.insert(twice.frames.end(), 2, frame);
  const Outcome outcome = clean(twice);
  EXPECT_THAT(outcome.events(), ElementsAre("28 duplicate_packets", "28 second_sightings"));
  EXPECT_THAT(outcome.connection().operations, ElementsAre(3, 2, 2, 1));
}

TEST_F(RoceEvents, RnrWaits) {
  b.attributes.min_rnr_timer = 0;
  connect();
  a.post(work(IBV_WR_SEND, 2000));
  network.run_for(1500ms);
  b.post_receive({b.sge(0, 2000)});
  run();
  EXPECT_THAT(clean().diagnosis(),
              ElementsAre(HasSubstr("receiver had no buffer posted: 3 RNR waits, 1.97 s lost")));
}

TEST_F(RoceEvents, AWrongKeyIsComparedWithOneThatWorked) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 64);
  Work wrong = work(IBV_WR_RDMA_WRITE, 3000);
  wrong.rkey = 0x1234;
  a.post(wrong);
  run();
  EXPECT_THAT(clean().events(), ElementsAre("1 error_naks"));
  EXPECT_THAT(
      clean().diagnosis(),
      ElementsAre(AllOf(HasSubstr("WRITE of frame 3 (3000 bytes at 0x10000000, rkey 0x1234)"),
                        HasSubstr(fmt::format("worked was {:#x}", b.region->key())))));
}

TEST_F(RoceEvents, APeerThatNeverAnswers) {
  connect();
  fate = [](const Step&) { return Fate::kLostAfterCapture; };
  perform(IBV_WR_RDMA_WRITE, 64);
  EXPECT_THAT(clean().diagnosis(), Contains(HasSubstr("was sent 8 times and never acknowledged")));
}

TEST_F(RoceEvents, EndsThatDisagreeOnThePsn) {
  a.attributes.sq_psn = 5000;
  b.attributes.rq_psn = 100;
  a.bring_up(a.qp, b.address, b.qp.number());
  b.bring_up(b.qp, a.address, a.qp.number());
  perform(IBV_WR_RDMA_WRITE, 64);
  EXPECT_THAT(clean().diagnosis(),
              Contains(HasSubstr("the responder expects 100 and the requester sends 5000")));
}

TEST_F(RoceEvents, CongestionMarksAndNotifications) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 3000);
  script[2].flow.traffic_class = 3;
  EXPECT_THAT(clean().diagnosis(), ElementsAre(HasSubstr("1 ECN mark, but no CNP came back")));
  Step cnp = script.steps.back();
  cnp.opcode = Opcode::kCnp;
  cnp.payload.resize(16);
  script.steps.insert(script.steps.end(), 2, cnp);
  EXPECT_THAT(clean().events(), ElementsAre("2 cnps", "1 ecn_marks"));
}

TEST_F(RoceEvents, ARejectGivesItsReasonAndPrivateData) {
  record_message(a, Kind::kReq);
  record_message(b, Kind::kRej);
  script.edit_message(2, [](roce::cm::Message& reject) {
    reject.reason = roce::cm::Reason::kConsumer;
    reject.private_data = {'n', 'o', 0x1b};
  });
  EXPECT_THAT(clean().diagnosis(),
              ElementsAre(AllOf(HasSubstr("reason 28"), HasSubstr(R"("no\x1b")"))));
}

TEST_F(RoceEvents, AReqThatFoundNoListenerMayBeAcceptedLater) {
  connect();
  record_message(a, Kind::kReq);
  record_message(b, Kind::kRej);
  script.edit_message(
      2, [](roce::cm::Message& reject) { reject.reason = roce::cm::Reason::kInvalidServiceId; });
  record_message(a, Kind::kReq);
  record_message(b, Kind::kRep);
  record_message(a, Kind::kRtu);
  perform_all();
  EXPECT_EQ(clean().connections(), 1);
  EXPECT_THAT(clean().diagnosis(), testing::Not(Contains(HasSubstr("rejected"))));
}

TEST_F(RoceEvents, TheRestOfAReadIsAskedForAtOnce) {
  connect_by_cm();
  perform(IBV_WR_RDMA_READ, 3000);
  const size_t middle = script.find(Opcode::kReadResponseMiddle);
  Step again = script[script.find(Opcode::kReadRequest)];
  again.psn = script[middle].psn;
  again.time = script[middle].time;
  again.remote = {again.remote.address + 1024, again.remote.rkey, 3000 - 1024};
  script[middle].opcode = Opcode::kReadResponseFirst;
  script[middle].msn = 1;
  script.steps.insert(script.steps.begin() + ptrdiff_t(middle - 1), again);
  EXPECT_EQ(clean().count(Topic::kRetransmission), 1);
}

TEST_F(RoceEvents, TheRestOfAReadIsAskedForBehindACopy) {
  connect_by_cm();
  perform(IBV_WR_RDMA_READ, 2000);
  const size_t last = script.find(Opcode::kReadResponseLast);
  Step copy = script[script.find(Opcode::kReadRequest)];
  copy.time = script[last].time;
  Step rest = copy;
  rest.psn = script[last].psn;
  rest.remote = {rest.remote.address + 1024, rest.remote.rkey, 2000 - 1024};
  script[last].opcode = Opcode::kReadResponseOnly;
  script.steps.insert(script.steps.begin() + ptrdiff_t(last - 1), rest);
  // The other QP's packet keeps the copy from being taken for a mirror's.
  const Step other{{.opcode = Opcode::kCnp, .destination_qp = a.qp.number()},
                   script[last + 1].flow,
                   copy.time,
                   std::vector<uint8_t>(16)};
  script.steps.insert(script.steps.begin() + ptrdiff_t(last - 2), {other, copy});
  EXPECT_EQ(clean().count(Topic::kRetransmission), 1);
}

TEST_F(RoceEvents, RnrNaksAreLostAfterTheCapturePoint) {
  connect_by_cm();
  // The first loss brings a time-out. After the next NAK, the requester probes by the round trip.
  fate = [naks = 0](const Step& step) mutable {
    return step.opcode == Opcode::kAck && ++naks != 2 ? Fate::kLostAfterCapture : Fate::kArrives;
  };
  b.attributes.min_rnr_timer = 20;
  b.qp.modify(b.attributes, IBV_QP_MIN_RNR_TIMER, b.port);
  a.post(work(IBV_WR_SEND, 8));
  network.run_for(100ms);
  EXPECT_GE(clean().count(Topic::kRnrNak), 4);
}

TEST_F(RoceEvents, AnUnansweredReq) {
  for (int attempt = 0; attempt < 3; ++attempt) record_message(a, Kind::kReq);
  EXPECT_THAT(clean().diagnosis(), ElementsAre(HasSubstr("request was sent 3 times")));
}

TEST_F(RoceEvents, XrcIsFollowedAndAVendorsOpcodeIsNoViolation) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 64);
  const Outcome xrc = clean(script.tape(1, [](std::vector<uint8_t>& packet) {
    packet[0] |= 0xa0;
    packet.insert(packet.begin() + roce::kBthSize, 4, 0x11);
  }));
  EXPECT_EQ(xrc.connection().kind(), "RoCEv2 XRC");
  EXPECT_EQ(xrc.connection().bytes, 64);
  const Outcome vendor =
      clean(script.tape(1, [](std::vector<uint8_t>& packet) { packet[0] = 0xca; }));
  EXPECT_EQ(vendor.ledger().unchecked.opcodes, 1);
}

TEST_F(RoceEvents, AQpNumberThatIsUsedAgainIsANewConnection) {
  connect();
  perform_all();
  for (Step step : std::vector(script.steps)) {
    step.psn = step.psn + 0x800000;
    step.time += 1s;
    script.steps.push_back(step);
  }
  EXPECT_THAT(clean().events(), IsEmpty());
  EXPECT_EQ(clean().connections(), 2);
}

class ManyQps : public RoceEvents {
 protected:
  /// The script's connection `count` times over, in step, between the same hosts.
  void multiply(uint32_t count, const std::function<void(Step&, uint32_t)>& vary) {
    for (const Step& original : std::exchange(script.steps, {})) {
      for (uint32_t index = 0; index < count; ++index) {
        Step& step = script.steps.emplace_back(original);
        step.destination_qp = (step.flow.source == a.address ? 0x100000 : 0x200000) + index;
        vary(step, index);
      }
    }
  }

  void expect_pairs(check::Pairing pairing) {
    const Outcome outcome = clean();
    ASSERT_EQ(outcome.connections(), 8);
    for (size_t position = 0; position < 8; ++position) {
      const check::Flow& flow = outcome.connection(position).forth;
      EXPECT_EQ(flow.source.qp, 0x200000 + position);
      EXPECT_EQ(flow.pairing, pairing);
    }
  }
};

TEST_F(ManyQps, ArePairedByPsnOrElseByPortOrElseByAGuess) {
  connect();
  perform_all();
  const Script one = script;
  multiply(8, [](Step& step, uint32_t index) { step.psn = step.psn + index * 100'000; });
  expect_pairs(check::Pairing::kPsn);
  script = one;
  multiply(8, [](Step& step, uint32_t index) { step.flow.source_port = uint16_t(50000 + index); });
  expect_pairs(check::Pairing::kPsn);
  script = one;
  multiply(8, [](Step&, uint32_t) {});
  expect_pairs(check::Pairing::kGuess);
}

TEST_F(ManyQps, AFilterKeepsBothDirectionsAndTheConnectionsNumber) {
  connect();
  perform_all();
  const size_t packets = script.steps.size();
  multiply(8, [](Step& step, uint32_t index) { step.psn = step.psn + index * 100'000; });
  Tape tape = script.tape();
  tape[9].back() ^= 1;
  for (const check::Options& options : {check::Options{.qps = {0x200005}}, {.connections = {6}}}) {
    const Outcome outcome(tape, options);
    EXPECT_EQ(outcome.ledger().roce_packets, packets);
    EXPECT_THAT(outcome.violations(), IsEmpty());
    EXPECT_THAT(outcome.json(), HasSubstr(R"({"id":6,)"));
  }
}

TEST_F(ManyQps, ThoseBeyondTheLimitAreCountedAndStillHaveTheirIcrcsChecked) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 4);
  script.steps.pop_back();
  multiply(2 * check::kMostConnections + 10, [](Step&, uint32_t) {});
  Tape tape = script.tape();
  tape.frames.back().bytes.back() ^= 1;
  const Outcome outcome(tape);
  EXPECT_EQ(outcome.ledger().unchecked.untracked, 9);
  EXPECT_THAT(outcome.violations(), OnlyViolation(Topic::kIcrc, tape.frames.size()));
  EXPECT_THAT(outcome.report.warnings, ElementsAre(HasSubstr("the limit is 16384 connections")));
}

/// Work in both directions on a network that loses, reorders and copies, with late receives.
void work_at_random(RecordedPair& pair, std::mt19937& random) {
  constexpr auto kOpcodes = std::to_array(
      {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD});
  pair.fate = [&random](const Step&) {
    return random() % 50 != 0 ? Fate::kArrives : Fate(1 + random() % 2);
  };
  for (int round = 0; round < 30; ++round) {
    Host& from = random() % 3 == 0 ? pair.b : pair.a;
    Host& to = &from == &pair.a ? pair.b : pair.a;
    int sends = 0;
    for (size_t count = random() % 6; count != 0; --count) {
      const ibv_wr_opcode opcode = kOpcodes[random() % kOpcodes.size()];
      const auto length =
          uint32_t(opcode == kOpcodes.back() ? 8 : random() % (1U << random() % 16));
      from.post({opcode, {from.sge(0, length)}, Host::kBase, to.region->key()});
      sends += opcode == IBV_WR_SEND;
    }
    pair.network.run_for(1us * (random() % 2 * (random() % 2000)));
    for (; sends != 0; --sends) to.post_receive({to.sge(0, 1 << 16)});
  }
  pair.run();
}

TEST(RoceAtRandom, NoFaultOfTheNetworkOrTheCaptureIsAViolation) {
  for (uint32_t seed = 1; seed <= 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    HostOptions options;
    if (seed % 3 == 0)
      options.fault = link::FaultSpec{.reorder = 0.03, .duplicate = 0.02, .seed = seed};
    RecordedPair pair(options, options);
    seed % 2 == 0 ? pair.connect() : pair.connect_by_cm();
    work_at_random(pair, random);
    Tape tape = pair.script.tape();
    const Outcome whole(tape);
    EXPECT_THAT(whole.violations(), IsEmpty());
    EXPECT_THAT(whole.messages(Topic::kCaptureGap), IsEmpty());
    EXPECT_EQ(whole.connections(), 1);

    EXPECT_THAT(Outcome(tape.without(1, random() % tape.frames.size())).violations(), IsEmpty());
    std::erase_if(tape.frames, [&](const Recorded&) { return random() % 20 == 0; });
    EXPECT_THAT(Outcome(tape).violations(), IsEmpty());
  }
}

}  // namespace
}  // namespace softrnic::test
