// Captures as people really make them, which once drew a false diagnosis.

#include "tests/check/iwarp_script.hpp"
#include "tests/check/roce_script.hpp"
#include "tools/check/verdict.hpp"

namespace softrnic::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

std::vector<std::string> verdict_of(const Outcome& outcome) {
  std::vector<std::string> all;
  for (const check::News& news : judge(outcome.ledger(), outcome.report.frames)) {
    all.push_back(fmt::format("{}: {}", name_of(news.severity), news.text));
  }
  return all;
}

/// Adds a second sighting of each frame, after a queue that is half as long as the path.
Tape seen_twice(Tape tape, bool behind_a_router) {
  for (Recorded frame : std::vector(tape.frames)) {
    frame.time += SimulatedNetwork::kLatency / 2;
    if (behind_a_router) frame.bytes[6] ^= 0x10;
    tape.frames.push_back(frame);
  }
  std::ranges::stable_sort(tape.frames, {}, &Recorded::time);
  return tape;
}

class RealCaptures : public testing::Test, public RecordedPair {
 protected:
  /// Plays the script once more, a second later, as a test does that resets its QPs.
  void repeat(const std::function<void(Step&)>& change = [](Step&) {}) {
    const Duration length = script.steps.back().time - script.steps.front().time;
    for (Step step : std::vector(script.steps)) {
      step.time += length + 1s;
      change(step);
      script.steps.push_back(step);
    }
  }

  void expect_two_clean_connections() const {
    const Outcome outcome(script.tape());
    EXPECT_THAT(verdict_of(outcome), ElementsAre("ok: nothing went wrong"));
    EXPECT_EQ(outcome.connections(), 2);
  }
};

TEST_F(RealCaptures, TwoPointsShowWhatOneDoes) {
  connect_by_cm();
  perform_all();
  lose_next(Opcode::kWriteMiddle, Fate::kLostAfterCapture, 2);
  perform(IBV_WR_RDMA_WRITE, 10000);
  const size_t frames = script.steps.size();
  for (const bool behind_a_router : {false, true}) {
    const Outcome twice(seen_twice(script.tape(), behind_a_router));
    EXPECT_THAT(twice.events(),
                ElementsAre("1 sequence_naks", "7 retransmitted_packets", "1 losses",
                            fmt::format("{} duplicate_packets", frames), "1 lost_packets",
                            fmt::format("{} second_sightings", frames)));
    EXPECT_EQ(twice.connections(), 1);
    EXPECT_EQ(twice.connection().bytes, Outcome(script.tape()).connection().bytes);
    EXPECT_THAT(twice.diagnosis(), Not(Contains(HasSubstr("were copied"))));
  }
}

TEST_F(RealCaptures, AWholeMessageThatIsSentTwiceIsNotSeenTwice) {
  connect();
  lose_next(Opcode::kWriteFirst, Fate::kLostAfterCapture);
  perform(IBV_WR_RDMA_WRITE, 30000);
  const Outcome outcome(script.tape());
  EXPECT_EQ(outcome.count(Topic::kRetransmission), 30);
  EXPECT_EQ(outcome.count(Topic::kDuplicate), 0);
}

TEST_F(RealCaptures, TheAcksOfResendsAreNoCopies) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 2000);
  // Both packets time out, and each draws the latest ACK again.
  const Script once = script;
  for (const size_t index : {0U, 1U, 2U, 2U}) {
    script.steps.push_back(once.steps.at(index));
    script.steps.back().time += 67ms;
  }
  const Outcome outcome(script.tape());
  EXPECT_EQ(outcome.count(Topic::kRetransmission), 2);
  EXPECT_EQ(outcome.count(Topic::kDuplicate), 0);
}

TEST_F(RealCaptures, AQpThatRepeatsItsWorkFromTheSamePsnIsANewConnection) {
  connect();
  perform_all();
  repeat();
  expect_two_clean_connections();
}

TEST_F(RealCaptures, AQpThatStartsAgainNearItsOldPsnIsANewConnection) {
  connect();
  perform_all();
  const Script once = script;
  for (const uint32_t shift : {3U, 100U, 0xffffffU - 5}) {
    SCOPED_TRACE(shift);
    script = once;
    repeat([shift](Step& step) { step.psn = step.psn + shift; });
    expect_two_clean_connections();
  }
}

TEST_F(RealCaptures, AQpThatStartsAgainFarAwayNeedsNoFirstPacketToShowIt) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 3000);
  const size_t first = script.steps.size();
  repeat([](Step& step) { step.psn = step.psn + 0x400000; });
  script.steps.erase(script.steps.begin() + ptrdiff_t(first));
  EXPECT_EQ(Outcome(script.tape()).connections(), 2);
}

TEST_F(RealCaptures, AQpThatStartsAgainWithOtherWorkIsANewConnection) {
  connect();
  perform(IBV_WR_RDMA_READ, 64);
  repeat([](Step& step) { step.remote.address += 64; });
  expect_two_clean_connections();
}

TEST_F(RealCaptures, OneDirectionOfATransferThatSucceeded) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 64);
  for (int round = 0; round < 3; ++round) {
    lose_next(Opcode::kAck, Fate::kLostAfterCapture);
    perform(IBV_WR_RDMA_WRITE, 64);
  }
  std::erase_if(script.steps, [&](const Step& step) { return step.flow.source == b.address; });
  EXPECT_THAT(Outcome(script.tape()).diagnosis(),
              ElementsAre(StartsWith("packets were sent again, and the capture has no responses")));
}

TEST_F(RealCaptures, ANakThatIsSettledStallsNothing) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 3000);
  // The Middle is overtaken, and draws a NAK that the requester never acts on.
  Step nak = script.steps.back();
  nak.syndrome = roce::Syndrome::nak(roce::NakCode::kSequence);
  nak.psn = script[2].psn;
  nak.msn = 0;
  script.steps.insert(script.steps.end() - 1, nak);
  for (int round = 0; round < 40; ++round) perform(IBV_WR_RDMA_WRITE, 64);
  Step again = script.steps.end()[-2];
  again.time += 2ms;
  script.steps.back().time += 2ms;
  script.steps.insert(script.steps.end() - 1, again);
  const Outcome outcome(script.tape());
  EXPECT_NEAR(outcome.connection().tally(check::Level::kEvent).stalled.count(), 0.002, 1e-6);
  EXPECT_EQ(outcome.count(Topic::kLostPacket), 0);
}

TEST_F(RealCaptures, AcksForAnotherPsnMeanThatTheEndsDisagree) {
  a.attributes.sq_psn = 100;
  b.attributes.rq_psn = 5000;
  a.bring_up(a.qp, b.address, b.qp.number());
  b.bring_up(b.qp, a.address, a.qp.number());
  perform(IBV_WR_RDMA_WRITE, 64);
  const Outcome outcome(script.tape());
  EXPECT_EQ(outcome.connections(), 1);
  EXPECT_THAT(verdict_of(outcome).front(),
              AllOf(StartsWith("error"),
                    HasSubstr("the responder expects 5000 and the requester sends 100")));
}

TEST_F(RealCaptures, EveryPacketOfABurstThatIsLostBeforeThePointIsCounted) {
  connect();
  fate = [packets = 0](const Step&) mutable {
    return ++packets >= 3 && packets <= 7 ? Fate::kLostBeforeCapture : Fate::kArrives;
  };
  perform(IBV_WR_RDMA_WRITE, 10000);
  EXPECT_THAT(
      Outcome(script.tape()).diagnosis(),
      ElementsAre(testing::EndsWith("at least 5 packets went missing before the capture point")));
}

TEST_F(RealCaptures, TheVerdictHasTheWorstNewsFirst) {
  EXPECT_THAT(verdict_of(Outcome(Tape())), ElementsAre("warning: the capture is empty"));
  connect();
  perform(IBV_WR_RDMA_WRITE, 64);
  lose_next(Opcode::kAck, Fate::kLostBeforeCapture);
  perform(IBV_WR_RDMA_WRITE, 64);
  Work wrong = work(IBV_WR_RDMA_WRITE, 64);
  wrong.rkey = 0x1234;
  a.post(wrong);
  run();
  const Outcome outcome(script.tape());
  EXPECT_THAT(verdict_of(outcome), ElementsAre(StartsWith("error: remote access error"),
                                               StartsWith("warning: requests went unanswered")));
  EXPECT_THAT(outcome.json(),
              AllOf(HasSubstr(R"("max_frame":3)"), HasSubstr(R"("longest_frame":4)"),
                    HasSubstr(R"("connection":1,"from":1,"severity":"error")")));
}

TEST_F(RealCaptures, FindingsPastTheLimitAreCounted) {
  connect();
  perform(IBV_WR_RDMA_WRITE, 64);
  Tape tape = script.tape();
  Recorded damaged = tape.frames.front();
  damaged.bytes.back() ^= 1;
  tape.frames.insert(tape.frames.end(), check::kMostListed + 7, damaged);
  EXPECT_THAT(Outcome(tape).json(), HasSubstr(R"("left_out": {"icrc":7})"));
}

TEST(RealIwarpCaptures, ANeedlessRetransmissionIsNoLoss) {
  IwarpScript script;
  const Tape tape = script.tape();
  const size_t frame = script.find(ddp::Opcode::kWrite).frame;
  for (size_t later = frame; later < tape.frames.size(); ++later) {
    SCOPED_TRACE(later);
    Tape needless = tape;
    Recorded again = tape.frames[frame - 1];
    again.time = tape.frames[later].time;
    again.bytes[19] = uint8_t(later);  // The IPv4 ID.
    needless.frames.insert(needless.frames.begin() + ptrdiff_t(later), again);
    const Outcome outcome(needless);
    EXPECT_THAT(outcome.events(), ElementsAre("1 retransmitted_packets"));
    EXPECT_THAT(outcome.diagnosis(), ElementsAre(HasSubstr("no sign of loss")));
  }
}

TEST(RealIwarpCaptures, BothEndsVersionsOfAConnectionAreOne) {
  Tape tape = IwarpScript().tape();
  const uint64_t fpdus = Outcome(tape).ledger().iwarp_fpdus;
  for (Recorded frame : std::vector(tape.frames)) {
    frame.time += 10us;
    // The top bytes of the sequence and acknowledgment numbers.
    frame.bytes[38] += 0x40;
    frame.bytes[42] += 0x40;
    tape.frames.push_back(frame);
  }
  std::ranges::stable_sort(tape.frames, {}, &Recorded::time);
  const Outcome outcome(tape);
  EXPECT_THAT(outcome.violations(), IsEmpty());
  EXPECT_THAT(outcome.diagnosis(), ElementsAre(HasSubstr("more than one point")));
  EXPECT_EQ(outcome.ledger().iwarp_fpdus, fpdus);
}

}  // namespace
}  // namespace softrnic::test
