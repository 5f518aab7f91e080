#include "tools/check/ledger.hpp"

namespace softrnic::check {

Ledger::Ledger(std::optional<std::vector<bool>> selection, bool keep_trace)
    : selection_(std::move(selection)) {
  if (keep_trace) trace.emplace();
}

Lane& Ledger::open_lane(Transport transport, std::string_view service, const Endpoint& source,
                        const Endpoint& destination, Stamp stamp) {
  const size_t index = lanes.size();
  // A file that is still being written has more lanes when it is read again.
  const bool selected = !selection_ || (index < selection_->size() && (*selection_)[index]);
  return lanes.emplace_back(Lane{.index = uint16_t(index),
                                 .selected = selected,
                                 .transport = transport,
                                 .service = service,
                                 .source = source,
                                 .destination = destination,
                                 .first = stamp,
                                 .last = stamp});
}

void Ledger::see(Lane& lane, Stamp stamp) {
  ++lane.packets;
  lane.last = stamp;
  if (lane.selected) selected_frame = stamp.frame;
}

void Ledger::count(Topic topic, Lane* lane, Stamp stamp) {
  // The trackers consult the tallies, and must decide alike with and without a filter.
  if (lane != nullptr) lane->tallies[topic].add({.count = 1, .first_frame = stamp.frame});
  if (selects(lane)) ++counts[size_t(topic)];
}

void Ledger::add_note(Topic topic, Lane* lane, Stamp stamp, fmt::string_view format,
                      fmt::format_args args) {
  count(topic, lane, stamp);
  if (!selects(lane) || listed_[size_t(topic)] == kMostListed) return;
  ++listed_[size_t(topic)];
  findings.push_back({topic, stamp, lane, fmt::vformat(format, args)});
}

void Ledger::add_row(const Lane* lane, Stamp stamp, std::string_view label, Row row) {
  row.seconds = Seconds(stamp.time).count();
  row.frame = uint32_t(stamp.frame);
  if (lane != nullptr) row.lane = lane->index;
  if (trace) trace->add(row, label);
}

}  // namespace softrnic::check
