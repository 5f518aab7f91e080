// Hands segments to IP, and answers those that belong to no connection.
#pragma once

#include "stack/net/ip_layer.hpp"
#include "stack/net/rate_limit.hpp"
#include "stack/net/tcp/segment.hpp"

namespace softrnic::net::tcp {

inline bool is_intact(const Datagram& datagram) {
  return datagram.is_verified || checksum_is_right(datagram.flow, datagram.payload);
}

/// Parses what IP has received, and copies the ports into its flow.
inline std::optional<Drop> open_segment(Datagram& datagram, Segment& segment) {
  if (const auto drop = parse_segment(datagram.payload, segment)) return drop;
  datagram.flow.source_port = segment.header.source_port;
  datagram.flow.destination_port = segment.header.destination_port;
  return std::nullopt;
}

inline std::optional<Drop> accept_segment(Datagram& datagram, Segment& segment) {
  return is_intact(datagram) ? open_segment(datagram, segment) : Drop::kBadChecksum;
}

class Output {
 public:
  static constexpr int kResetsPerSecond = 1000;

  explicit Output(IpLayer& ip) : ip_(ip) {}

  /// Returns false when the link pushes back.
  template <typename AnyHeader>
  bool send(const Flow& flow, const AnyHeader& header, Bytes payload, Time now);
  /// Resets the sender of a segment that came in `flow` (RFC 9293 section 3.10.7.1).
  void reject(const Flow& flow, const Segment& segment, Time now);

 private:
  IpLayer& ip_;
  RateLimit<kResetsPerSecond> resets_;
};

template <typename AnyHeader>
bool Output::send(const Flow& flow, const AnyHeader& header, Bytes payload, Time now) {
  Writer out(ip_.reserve(flow, Protocol::kTcp, header.size() + payload.size(), now));
  if (out.rest().empty()) return false;
  if (ip_.offload_checksum()) {
    write_unsummed_segment(out, header, payload);
  } else {
    write_segment(out, flow, header, payload);
  }
  ip_.commit();
  return true;
}

[[gnu::noinline]] inline void Output::reject(const Flow& flow, const Segment& segment, Time now) {
  const Header& cause = segment.header;
  if (cause.has(kRst) || !resets_.allows(now)) return;
  Header reset{cause.destination_port, cause.source_port};
  if (cause.has(kAck)) {
    reset.sequence = cause.acknowledgment;
    reset.flags = kRst;
  } else {
    reset.acknowledgment = cause.sequence + segment.length();
    reset.flags = kRst | kAck;
  }
  // A reset echoes the timestamp (RFC 7323 section 5.2).
  if (cause.timestamps) reset.timestamps = Timestamps{0, cause.timestamps->value};
  send(reversed(flow), reset, {}, now);
}

}  // namespace softrnic::net::tcp
