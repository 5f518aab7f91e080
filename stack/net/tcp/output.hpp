// Hands segments to IP, and answers those that belong to no connection.
#pragma once

#include "stack/net/ip_layer.hpp"
#include "stack/net/rate_limit.hpp"
#include "stack/net/tcp/segment.hpp"

namespace softrnic::net::tcp {

/// Parses and verifies what IP has received, and copies the ports into its flow.
std::optional<Drop> accept_segment(Datagram& datagram, Segment& segment);

class Output {
 public:
  static constexpr int kResetsPerSecond = 1000;

  explicit Output(IpLayer& ip) : ip_(ip) {}

  /// False when the link pushes back.
  bool send(const Flow& flow, const Header& header, Bytes payload, Time now);
  /// Resets the sender of a segment that came in `flow` (RFC 9293 section 3.10.7.1).
  void reject(const Flow& flow, const Segment& segment, Time now);

 private:
  IpLayer& ip_;
  RateLimit<kResetsPerSecond> resets_;
};

}  // namespace softrnic::net::tcp
