// Our side of MPA start-up.
#pragma once

#include "tools/probe/iwarp/connection.hpp"

namespace softrnic::probe::on_iwarp {

/// What every RNIC must take.
inline constexpr mpa::Options kPlainest{.crc = true, .revision = 1, .rtr = mpa::kNoRtr};

/// Each step is one frame of ours, or one of the application's calls and what it must send.
class Handshake {
 public:
  explicit Handshake(IwarpBench& bench) : bench_(bench), depth_(bench.depth()) {}
  /// The application asks for this IRD and ORD.
  Handshake(IwarpBench& bench, uint8_t depth) : bench_(bench), depth_(depth) {}

  Application& app() const { return bench_.app(); }

  // The device is the responder.

  /// Makes the application listen, connects to it, and returns a Request for it.
  mpa::StartupFrame& request(const mpa::Options& options = kPlainest, Bytes private_data = {});
  /// Sends it. Skips the case if the device turns down a feature that is optional.
  CmEvent ask();
  /// The application accepts, and sends this Reply. It skips likewise.
  const mpa::StartupFrame& accept(const Data& private_data = {});
  /// Sends the RTR if one is due, and expects the application to be told of the connection.
  Connection establish_passive();
  /// The device closes the connection or rejects it, and its application hears nothing.
  void expect_turned_away();

  // The device is the initiator.

  /// The application connects, and sends this Request.
  const mpa::StartupFrame& connect(const Data& private_data = {});
  mpa::StartupFrame& reply(const mpa::Options& options, Bytes private_data = {});
  /// Sends the Reply, and expects the event and the RTR. It skips as `ask` does.
  Connection establish_active();
  /// The application is told that its connection has come to nothing.
  CmEvent expect_failure();

  mpa::StartupFrame expect_frame(mpa::Role sender);
  /// Of the device's frame, with the reserved bits.
  uint8_t their_flags() const { return their_flags_; }

 private:
  [[noreturn]] void on_refusal(const mpa::StartupFrame& ours, const Failure& failure) const;

  IwarpBench& bench_;
  uint8_t depth_;
  mpa::StartupFrame request_;
  mpa::StartupFrame reply_;
  uint8_t their_flags_ = 0;
};

/// The device is the responder, and has had no FPDU yet.
Connection connect(IwarpBench& bench, std::optional<uint8_t> depth = {});

}  // namespace softrnic::probe::on_iwarp
