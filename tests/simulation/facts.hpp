// What is true of each connection of a run, as far as it bears on what one view can show.
#pragma once

#include "tests/simulation/view.hpp"

namespace softrnic::world {

/// These count passages.
struct Facts {
  uint64_t lost = 0;
  uint64_t late = 0;
  /// A packet that arrives after it has been sent again is as good as lost.
  uint64_t too_late = 0;
  uint64_t copied = 0;
  uint64_t resent = 0;
  /// Those that were lost or late on either side of the capture point.
  uint64_t harmed_before = 0;
  uint64_t harmed_after = 0;
  /// Those that were late or copied before the capture point, and so can pass for resends.
  uint64_t disordered = 0;
  /// Those that the capture lacks though they have passed its point, and for any reason.
  uint64_t missed = 0;
  uint64_t absent = 0;

  uint64_t harmed() const { return harmed_before + harmed_after; }
  void add(const Facts& other);
};

/// Whether a passage was lost or late before the capture point, or after it.
bool is_harmed_before(const View& view, size_t passage);
bool is_harmed_after(const View& view, size_t passage);
/// Whether a TCP segment came behind one with a later ACK. Its receiver may then discard it (RFC
/// 5961 section 5.2), which is a loss after any capture point.
bool carries_overtaken_ack(const View& view, size_t passage);

/// The CM's messages are under Passage::kNoStream.
std::map<size_t, Facts> gather_facts(const View& view);

/// Says for each shot whether the capture has shown its PSN or bytes before, or later ones.
enum class Novelty : uint8_t { kNew, kPrecedesAll, kFillsHole, kRepeat };
std::vector<Novelty> find_novelty(const View& view);

}  // namespace softrnic::world
