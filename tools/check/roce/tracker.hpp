// Takes each RoCE packet of a capture to the connection that it belongs to.
#pragma once

#include <set>

#include "tools/check/roce/handshakes.hpp"

namespace softrnic::check {

class RoceTracker {
 public:
  explicit RoceTracker(Ledger& ledger);

  void take(const Cargo& cargo, Stamp stamp);
  void finish();

 private:
  void take_packet(const Cargo& cargo, RocePacket& packet);
  bool can_follow(const Cargo& cargo, const RocePacket& packet, const RoceLane* lane) const;
  /// Returns whether the packet held a CM message that has been dealt with.
  bool take_management(const Cargo& cargo, RocePacket& packet);
  /// For CM messages that belong to no handshake in the capture.
  RoceLane* management_lane(const Cargo& cargo, const RocePacket& packet);
  /// Null beyond the limit on connections.
  RoceLane* open_lane(const Cargo& cargo, const RocePacket& packet);
  bool is_copy(RoceLane& lane, const RocePacket& packet);
  Novelty follow(RoceLane& lane, const RocePacket& packet);
  Novelty follow_response(RoceLane& lane, const RocePacket& packet);
  void follow_orphan(RoceLane& lane, const RocePacket& packet);
  void record(const Cargo& cargo, const RocePacket& packet, RoceLane* lane, std::string_view label,
              Row row);

  Ledger& ledger_;
  RoceContext context_;
  Directory directory_;
  Handshakes handshakes_;
  RoceDecoder decoder_;
  /// Hosts that have sent a right ICRC.
  std::set<net::IpAddress> vouched_;
};

}  // namespace softrnic::check
