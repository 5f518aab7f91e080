// A connection as the reports show it: its one or two lanes, added up and diagnosed.
#pragma once

#include "tools/check/ledger.hpp"

namespace softrnic::check {

/// The lane that the capture shows first, of each connection. Connections count from 1, in this
/// order, whatever a filter leaves out.
std::vector<const Lane*> first_lanes(const Ledger& ledger);

struct Connection {
  Connection(size_t position, const Lane& first_lane);

  uint64_t count(Topic topic) const { return tally(topic).count; }
  Tally tally(Topic topic) const;
  /// Those of all topics of a level together.
  Tally tally(Level level) const;
  /// In bits a second, from the first request to the last payload or acknowledgement.
  std::optional<double> goodput() const;
  /// "RoCEv2 RC", "iWARP".
  std::string kind() const;

  size_t number;
  const Lane& forth;
  /// Null if the capture does not show it.
  const Lane* back;
  Stamp first;
  Stamp last;
  uint64_t packets = 0;
  std::array<uint64_t, kWorkNames.size()> operations{};
  uint64_t bytes = 0;
  Seconds busy{};
  Seconds rnr_asked{};
  Histogram latency;
  Tallies tallies;
};

/// What went wrong, failures and violations first. Empty if nothing did.
std::vector<Diagnosis> diagnose(const Connection& connection);

}  // namespace softrnic::check
