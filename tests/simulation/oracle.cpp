// Two things are beyond any capture, and the manual says so. A packet that the network copies or
// holds back before the capture point can pass for a resend. And a packet that the capture misses
// can pass for lost, if it is then sent again. Only those two excuse a statement here.

#include "tests/simulation/oracle.hpp"

#include <charconv>

#include "tests/simulation/facts.hpp"
#include "tests/simulation/require.hpp"
#include "tools/check/run/checker.hpp"
#include "tools/check/verdict.hpp"

namespace softrnic::world {
namespace {

using check::Row;
using check::Topic;
using Kind = Passage::Kind;

bool has(std::string_view text, std::string_view words) { return text.find(words) != text.npos; }

/// Returns the number that follows these words.
uint32_t number_after(std::string_view text, std::string_view words) {
  text.remove_prefix(text.find(words) + words.size());
  uint32_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

/// The failures that the view at the senders has, with their connections.
using Failures = std::set<std::pair<size_t, std::string>>;

check::Report check_view(const View& view, Capture& capture) {
  view.write(capture);
  view.log_truth();
  check::Source source(capture.path());
  return check_capture(source, {.keep_trace = true});
}

bool holds(const check::Connection& connection, const check::Flow* flow) {
  return flow != nullptr && (flow == &connection.forth || flow == connection.back);
}

/// The connection of the run that one of check's stands for.
struct Truth {
  size_t connection = 0;
  Facts facts;
};

class Oracle {
 public:
  Oracle(const View& view, Capture& capture, Failures& failures, Judged& judged)
      : view_(view), failures_(failures), judged_(judged), report_(check_view(view, capture)) {
    flags_.resize(view.shots.size());
    lanes_.resize(view.shots.size(), nullptr);
    for (const Row& row : report_.ledger->trace->rows) {
      flags_.at(row.frame - 1) |= row.flags;
      if (row.lane != Row::kNoLane) lanes_[row.frame - 1] = &report_.ledger->flows[row.lane];
    }
  }

  void run(bool is_reference) {
    is_reference_ = is_reference;
    const std::vector<const check::Flow*> flows = first_flows(*report_.ledger);
    std::vector<std::pair<check::Connection, Truth>> connections;
    for (size_t position = 0; position < flows.size(); ++position) {
      const check::Connection connection(position, *flows[position]);
      connections.emplace_back(connection, identify(connection));
    }
    for (const check::Finding& finding : report_.ledger->findings) judge_finding(finding);
    for (size_t frame = 1; frame <= view_.shots.size(); ++frame) judge_frame(frame);
    judge_counts();
    for (const auto& [connection, truth] : connections) {
      judge_losses(connection, truth);
      judge_stalls(connection);
      for (const check::Diagnosis& diagnosis : diagnose(connection)) {
        expect(is_true(diagnosis, connection, truth), diagnosis.stamp.frame, diagnosis.text);
      }
    }
  }

 private:
  void expect(bool is_so, uint64_t frame, std::string_view statement) {
    ++judged_.statements;
    require(is_so, "check is wrong {}: {} [frame {}]", view_.name, statement, frame);
  }

  const Passage& passage_in(uint64_t frame) const { return view_.passage(view_.shot(frame)); }
  const Facts& facts_in(uint64_t frame) { return facts_[passage_in(frame).connection()]; }

  /// Whether the frame is a resend, or nothing could tell it from one.
  bool passes_for_resend(uint64_t frame) {
    const Passage& passage = passage_in(frame);
    // Between points that look alike, a resend and a second sighting can change places.
    if (view_.has_two_points && !view_.labels_points &&
        facts_in(frame).resent + facts_in(frame).copied != 0)
      return true;
    return passage.is_resend || passage.kind == Kind::kManagement || view_.shot(frame).is_copy ||
           (view_.is_upstream[view_.shot(frame).passage] && passage.fate.lateness != Duration());
  }

  /// Whether any sending of the request with this frame's PSN satisfies the predicate.
  template <typename Predicate>
  bool any_sending(uint64_t frame, Predicate predicate) const {
    const Passage& about = passage_in(frame);
    const std::deque<Passage>& all = view_.history->passages();
    for (size_t index = 0; index < all.size(); ++index) {
      const Passage& one = all[index];
      if (one.stream == about.stream &&
          one.kind == (about.kind == Kind::kSegment ? about.kind : Kind::kRequest) &&
          one.begin <= about.begin && about.begin < one.end && predicate(index)) {
        return true;
      }
    }
    return false;
  }

  // Without the CM, nothing parts two connections of the same QPs whose requests go different ways.
  Truth identify(const check::Connection& connection) {
    std::set<size_t> all;
    std::map<const check::Flow*, size_t> requester;
    for (size_t frame = 1; frame <= lanes_.size(); ++frame) {
      const check::Flow* const flow = lanes_[frame - 1];
      const Passage& passage = passage_in(frame);
      if (!holds(connection, flow) || passage.stream == Passage::kNoStream ||
          view_.shot(frame).is_damaged)
        continue;
      all.insert(passage.connection());
      if (passage.kind != Kind::kRequest && passage.kind != Kind::kSegment) continue;
      expect(requester.try_emplace(flow, passage.stream).first->second == passage.stream, frame,
             "two connections are taken for one");
    }
    Truth truth{all.empty() ? Passage::kNoStream : *all.begin()};
    for (const size_t one : all) truth.facts.add(facts_[one]);
    const check::Pairing pairing = connection.forth.pairing;
    if (!view_.misses_any && all.size() == 1 && pairing != check::Pairing::kNone &&
        pairing != check::Pairing::kGuess) {
      expect(whole_.insert(truth.connection).second, connection.forth.first.frame,
             "one connection is taken for two");
    }
    return truth;
  }

  void judge_finding(const check::Finding& finding) {
    expect(is_true(finding), finding.stamp.frame,
           fmt::format("{}: {}", name_of(finding.topic), finding.message));
  }

  bool is_true(const check::Finding& finding) {
    const uint64_t frame = finding.stamp.frame;
    const Passage& passage = passage_in(frame);
    const Facts& facts = facts_in(frame);
    switch (finding.topic) {
      case Topic::kIcrc:
        return view_.shot(frame).is_damaged;
      case Topic::kSequenceNak:
        return passage.headers.syndrome == roce::Syndrome::nak(roce::NakCode::kSequence) &&
               is_placed_rightly(finding);
      case Topic::kRnrNak:
        return passage.headers.syndrome.kind() == roce::Syndrome::Kind::kRnrNak;
      case Topic::kErrorNak:
        return passage.headers.syndrome.kind() == roce::Syndrome::Kind::kNak;
      case Topic::kCnp:
        return passage.kind == Kind::kCnp;
      case Topic::kRetransmission:
      case Topic::kTimeout:
        return passes_for_resend(frame);
      case Topic::kLoss:
        return (facts.harmed() != 0 || facts.disordered != 0 || facts.missed != 0) &&
               passes_for_resend(frame) && is_placed_rightly(finding);
      case Topic::kReordering:
        return novelty_[frame - 1] != Novelty::kRepeat || facts.disordered != 0;
      case Topic::kCaptureGap:
        return facts.missed != 0;
      case Topic::kUnexplainedGap:
        return facts.absent != 0;
      case Topic::kTerminate:
      case Topic::kReject:
      case Topic::kReset:
      case Topic::kZeroWindow:
      case Topic::kUnheededCnps:
        // These only repeat what a frame or the rate of frames says.
        return true;
      case Topic::kResponderFirst:
        return std::ranges::none_of(view_.shots, [&](const Shot& shot) {
          const Passage& other = view_.passage(shot);
          return other.stream == (passage.stream ^ 1) && other.has_extent() && other.begin > 0 &&
                 shot.time < view_.shot(frame).time;
        });
      default:
        return false;
    }
  }

  bool is_placed_rightly(const check::Finding& finding) const {
    const uint64_t frame = finding.stamp.frame;
    if (has(finding.message, "after the capture point")) {
      // A packet that overtakes another comes out of order too.
      const auto is_lost_after = [&](size_t index) {
        return is_harmed_after(view_, index) || carries_overtaken_ack(view_, index);
      };
      return any_sending(frame, is_lost_after) ||
             (has(finding.message, "out of order") &&
              facts_.at(passage_in(frame).connection()).late != 0);
    }
    return !has(finding.message, "before the capture point") ||
           any_sending(frame, [&](size_t index) {
             return is_harmed_before(view_, index) || view_.is_missed[index];
           });
  }

  void judge_frame(uint64_t frame) {
    const Shot& shot = view_.shot(frame);
    const Passage& passage = passage_in(frame);
    const Facts& facts = facts_in(frame);
    const unsigned flags = flags_[frame - 1];
    const check::Flow* const flow = lanes_[frame - 1];
    if (flow == nullptr || shot.is_damaged) return;
    if ((flags & Row::kResent) != 0)
      expect(passes_for_resend(frame), frame, "a packet is sent again");
    if ((flags & Row::kLate) != 0 && !flow->evidence.doubts_lateness) {
      expect(facts.disordered != 0, frame, "a packet comes late");
    }
    // Where nothing hides it or mimics it, every resend is found, or is owned to be doubtful.
    if (passage.is_resend && novelty_[frame - 1] != Novelty::kNew && !view_.misses_any &&
        facts.disordered == 0 && !shot.is_second &&
        (!view_.has_two_points || view_.labels_points) &&
        (passage.kind != Kind::kResponse || facts.copied == 0)) {
      const bool is_doubted = ((flags & Row::kCopy) != 0 && flow->evidence.doubts_copies) ||
                              ((flags & Row::kLate) != 0 && flow->evidence.doubts_lateness);
      expect((flags & Row::kResent) != 0 || is_doubted, frame, "a resend is taken for none");
    }
  }

  void judge_counts() {
    // The shots that may count, and how many of those may be left out as copies or second
    // sightings.
    std::map<Topic, std::pair<uint64_t, uint64_t>> counts;
    for (size_t frame = 1; frame <= view_.shots.size(); ++frame) {
      const Shot& shot = view_.shot(frame);
      const roce::Headers& headers = passage_in(frame).headers;
      const bool is_copy = (flags_[frame - 1] & Row::kCopy) != 0;
      const auto add = [&](Topic topic, bool is_one) {
        counts[topic].first += is_one && (!shot.is_second || shot.is_copy);
        counts[topic].second += is_one && (shot.is_second ? shot.is_copy : is_copy);
      };
      if (shot.is_damaged) {
        ++counts[Topic::kIcrc].first;
        continue;
      }
      add(Topic::kCnp, headers.opcode == roce::Opcode::kCnp);
      add(Topic::kRnrNak, headers.syndrome.kind() == roce::Syndrome::Kind::kRnrNak);
      add(Topic::kSequenceNak, headers.syndrome == roce::Syndrome::nak(roce::NakCode::kSequence));
    }
    for (const auto& [topic, count] : counts) {
      const uint64_t said = report_.ledger->counts[size_t(topic)];
      expect(said <= count.first && said + count.second >= count.first, 0,
             fmt::format("{} {}, not {}", said, name_of(topic), count.first));
    }
  }

  void judge_losses(const check::Connection& connection, const Truth& truth) {
    const Facts& facts = truth.facts;
    const auto [before, after, elsewhere] = connection.evidence.lost_by_side;
    const uint64_t frame = connection.tally(Topic::kLostPacket).first.frame;
    // One late packet puts many out of order.
    const uint64_t excused = facts.late != 0 ? facts.resent : std::min(facts.missed, facts.resent);
    expect(connection.count(Topic::kLostPacket) <= facts.harmed() + excused, frame,
           "too many packets are lost");
    expect(before <= facts.harmed_before + excused, frame,
           "too many packets are lost before the point");
    expect(after <= facts.harmed_after + excused, frame,
           "too many packets are lost after the point");
    if (view_.misses_any || facts.late != 0 || facts.copied != 0) return;
    judged_.counted_as_lost += connection.count(Topic::kLostPacket);
    judged_.lost += facts.lost;
    // Each hole that a resend fills is a loss that the capture shows.
    uint64_t holes = 0;
    for (size_t index = 0; index < lanes_.size(); ++index) {
      holes += holds(connection, lanes_[index]) && novelty_[index] == Novelty::kFillsHole &&
               (flags_[index] & Row::kResent) != 0;
    }
    if (!has_damage())
      expect(before >= holes, connection.forth.first.frame,
             fmt::format("{} packets are lost before the point, not {}", before, holes));
  }

  bool has_damage() const { return std::ranges::any_of(view_.shots, &Shot::is_damaged); }

  // A stall ends with a resend. While it lasts, nothing is acknowledged beyond that packet.
  void judge_stalls(const check::Connection& connection) {
    for (const check::Flow* const flow : {&connection.forth, connection.back}) {
      if (flow == nullptr) continue;
      check::Seconds total{};
      for (const auto& [topic, tally] : flow->tallies) {
        if (tally.stalls == 0 || topic == Topic::kZeroWindow) continue;
        total += tally.stalled;
        judge_stall(tally.longest_stall_frame, std::chrono::round<Duration>(tally.longest_stall));
      }
      expect(total <= connection.last.time - connection.forth.first.time + 1us,
             connection.last.frame, "the stalls are longer than the connection");
    }
  }

  void judge_stall(uint64_t end, Duration length) {
    const Passage& resend = passage_in(end);
    const Time begin = view_.shot(end).time - length;
    const size_t answers = resend.kind == Kind::kSegment ? resend.stream ^ 1 : resend.stream;
    int64_t acknowledged = INT64_MIN;
    int64_t acknowledged_at_first = 0;
    int64_t shown = INT64_MIN;
    bool has_flowed = false;
    for (uint64_t frame = 1; frame < end; ++frame) {
      const Shot& shot = view_.shot(frame);
      const Passage& passage = passage_in(frame);
      if (passage.stream == resend.stream && passage.has_extent())
        shown = std::max(shown, passage.end);
      if (passage.stream != answers || !passage.acknowledged || shot.is_damaged ||
          *passage.acknowledged <= acknowledged)
        continue;
      acknowledged = *passage.acknowledged;
      if (shot.time <= begin) acknowledged_at_first = acknowledged;
      // Such an ACK has not helped the requester, and the capture cannot tell whose it is.
      if (passage.is_lost() && acknowledged > shown) continue;
      has_flowed |=
          shot.time > begin && acknowledged > resend.begin && !resend.headers.info().is_answered();
    }
    expect(!has_flowed, end, "a stall lasts while traffic flows");
    if (!resend.is_resend) return;
    const int64_t awaited = std::min(resend.begin, acknowledged_at_first);
    expect(std::ranges::any_of(view_.history->passages(),
                               [&](const Passage& one) {
                                 return one.stream == resend.stream && one.has_extent() &&
                                        one.end > awaited && one.sent <= begin;
                               }),
           end, "a stall begins when nothing was awaited");
  }

  bool is_true(const check::Diagnosis& diagnosis, const check::Connection& connection,
               const Truth& truth) {
    const std::string_view text = diagnosis.text;
    const Facts& facts = truth.facts;
    const Facts& management = facts_[Passage::kNoStream];
    const bool may_have_resent = facts.resent != 0 || facts.disordered != 0;
    const bool excused = facts.missed != 0 && facts.resent != 0;
    if (diagnosis.headline == "the connection failed" || text.starts_with("no answer") ||
        has(text, "still refused"))
      return has_failed(diagnosis, truth.connection);
    if (text.starts_with("the network lost packets")) {
      return excused ||
             (has(text, "out of order") ? facts.harmed() : facts.lost + facts.too_late) != 0;
    }
    if (text.starts_with("the network lost or reordered")) return facts.harmed() != 0 || excused;
    if (text.starts_with("the network reordered") ||
        text.starts_with("packets came out of order:")) {
      return facts.late != 0;
    }
    if (text.starts_with("packets came out of order, or"))
      return facts.harmed() != 0 || excused || facts.copied != 0;
    if (text.starts_with("requests went unanswered")) return may_have_resent;
    if (text.starts_with("packets were sent again") || text.starts_with("packets came twice")) {
      return may_have_resent || facts.copied != 0 ||
             connection.forth.transport != check::Transport::kIwarp || view_.has_two_points;
    }
    if (text.starts_with("packets were copied")) {
      return facts.copied != 0 || management.copied != 0 || view_.has_two_points;
    }
    if (text.starts_with("the responder asked for packets"))
      return facts.harmed() + facts.missed + facts.copied != 0;
    if (text.starts_with("the capture sees packets at more")) return view_.has_two_points;
    if (text.starts_with("the capture missed")) return facts.missed != 0;
    if (text.starts_with("packets are missing")) return facts.absent != 0;
    if (text.starts_with("data was corrupted")) return has_damage();
    if (has(text, "ICRCs are wrong")) return false;
    if (text.starts_with("the network was congested")) {
      return std::ranges::any_of(view_.history->passages(),
                                 [](const Passage& one) { return one.fate.marked; });
    }
    // The findings behind these have been judged.
    return text.starts_with("receiver ") ||
           text.starts_with("the connection ended with a TCP reset") ||
           text.starts_with("CNPs did not slow");
  }

  bool has_failed(const check::Diagnosis& diagnosis, size_t truth) {
    const std::string_view text = diagnosis.text;
    if (has(text, "disagree")) return false;
    if (has(text, "never acknowledged")) {
      uint32_t sendings = 0;
      any_sending(diagnosis.stamp.frame, [&](size_t index) {
        sendings += view_.history->passages()[index].fate.duplicate_after ? 2 : 1;
        return false;
      });
      const Passage& request = passage_in(diagnosis.stamp.frame);
      return request.headers.psn.value() == number_after(text, "PSN ") &&
             sendings >= number_after(text, "was sent ") &&
             std::ranges::none_of(view_.shots, [&](const Shot& shot) {
               const Passage& answer = view_.passage(shot);
               return answer.stream == request.stream && answer.acknowledged > request.begin &&
                      !shot.is_damaged;
             });
    }
    // It takes the whole stream to know where it was closed.
    if (const size_t words = text.find("closed the connection"); words != text.npos) {
      const std::pair failure{truth, std::string(text.substr(words))};
      return is_reference_ ? (failures_.insert(failure), true) : failures_.contains(failure);
    }
    return true;
  }

  const View& view_;
  Failures& failures_;
  Judged& judged_;
  bool is_reference_ = false;
  check::Report report_;
  std::map<size_t, Facts> facts_ = gather_facts(view_);
  std::vector<Novelty> novelty_ = find_novelty(view_);
  /// What check has made of each frame.
  std::vector<unsigned> flags_;
  std::vector<const check::Flow*> lanes_;
  std::set<size_t> whole_;
};

}  // namespace

void check_protocol(const Capture& capture) {
  check::Source source(capture.path());
  const check::Report report = check_capture(source, {});
  for (const check::Finding& finding : report.ledger->findings) {
    require(level_of(finding.topic) != check::Level::kViolation, "frame {} breaks the rule {}: {}",
            finding.stamp.frame, name_of(finding.topic), finding.message);
  }
}

void judge_check(const History& history, Dice& dice, size_t hosts, Capture& capture,
                 Judged& judged) {
  Failures failures;
  Oracle(View::of_senders(history), capture, failures, judged).run(true);
  Oracle(View::draw(history, dice, hosts), capture, failures, judged).run(false);
  capture.clear();
}

}  // namespace softrnic::world
