// RoCE traffic of two real engines, as packets that a test can change before they become frames.
#pragma once

#include "rocev2/cm/message.hpp"
#include "tests/check/tape.hpp"
#include "tests/support/simulation.hpp"

namespace softrnic::test {

struct Step : roce::Headers {
  net::Flow flow;
  Duration time{};
  std::vector<uint8_t> payload;

  /// From the BTH to the ICRC.
  std::vector<uint8_t> packet(uint16_t ip_id = 0) const;
};

std::vector<uint8_t> udp_frame(const net::Flow& flow, Bytes payload);

struct Script {
  std::vector<Step> steps;

  /// The frame of the packet with this opcode, after `skip` others.
  size_t find(Opcode opcode, int skip = 0) const;
  size_t find(roce::cm::Kind kind) const;
  Step& operator[](size_t frame) { return steps.at(frame - 1); }
  void edit_message(size_t frame, const std::function<void(roce::cm::Message&)>& edit);
  Tape tape() const;
  /// The tape, with one packet's bytes changed and its ICRC made right again.
  Tape tape(size_t frame, const std::function<void(std::vector<uint8_t>&)>& edit) const;
};

/// Records what `a` and `b` send.
class RecordedPair : public Pair {
 public:
  enum class Fate : uint8_t { kArrives, kLostBeforeCapture, kLostAfterCapture };

  explicit RecordedPair(const HostOptions& a_options = {}, const HostOptions& b_options = {});

  /// Connects the QPs, and records the messages with which a CM would have done it.
  void connect_by_cm();
  void record_message(const Host& from, roce::cm::Kind kind);
  void lose_next(Opcode opcode, Fate how, int skip = 0);
  /// Posts work on `a`, with a receive if it needs one, and runs until all is done.
  void perform(ibv_wr_opcode opcode, uint32_t length);
  /// Every operation, both short and long.
  void perform_all();

  Script script;
  std::function<Fate(const Step&)> fate = [](const Step&) { return Fate::kArrives; };
};

}  // namespace softrnic::test
