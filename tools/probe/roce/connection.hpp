// A QP of the device, and the one of ours that a case plays by hand.
#pragma once

#include "tools/probe/roce/bench.hpp"

namespace softrnic::probe::on_roce {

/// 34 s: the device's timer stays out of a case that is not about it.
inline constexpr uint8_t kNoTimeout = 23;
/// 268 ms: long enough for a busy host to answer within the retries.
inline constexpr uint8_t kShortTimeout = 16;

/// How the device's QP is set up.
struct Options {
  ibv_qp_type type = IBV_QPT_RC;
  /// By default 1024, or the largest if that is less.
  uint32_t mtu = 0;
  /// The first in both directions. By default they are random.
  std::optional<uint32_t> psn;
  uint8_t timeout = kNoTimeout;
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;
  uint8_t rnr_timer = 14;
  unsigned rights = kAllRights;
  std::optional<uint8_t> depth;
  uint32_t qkey = 0;
};

/// What a connection comes down to.
struct Ends {
  uint32_t their_qp = 0;
  uint32_t mtu = 0;
  /// Of the next request from each.
  Psn our_psn;
  Psn their_psn;
  /// Whether the device may repeat a request at any time.
  bool may_time_out = false;
};

/// Sets up a QP without a CM. Skips the case if a static peer's is not like that.
Ends connect(RoceBench& bench, const Options& options);

/// Makes sure of the path before the first case. Returns false if the device is not heard.
bool warm_up(RoceBench& bench);

class Connection {
 public:
  Connection(RoceBench& bench, const Ends& ends) : bench_(bench), ends_(ends) {}

  uint32_t mtu() const { return ends_.mtu; }
  uint32_t their_qp() const { return ends_.their_qp; }
  Application& app() { return bench_.app(); }

  /// Returns the time just before they left.
  Time transmit(const Packets& packets);
  Time transmit(const Packet& packet) { return transmit(Packets{packet}); }

  /// Passes over CNPs, which a network may cause at any time.
  std::optional<Packet> next(Duration limit);
  /// The next packet, whatever it is. `expected` is for the failure if there is none.
  Packet next(const std::string& expected);
  /// The next packet must be like this.
  Packet expect(const Packet& expected);
  void expect_silence();

 protected:
  RoceBench& bench_;
  Ends ends_;
};

}  // namespace softrnic::probe::on_roce
