// Keeps packets for hosts that do not answer from holding up all others.
#pragma once

#include "stack/base/time.hpp"
#include "stack/link/sockets/send_lanes.hpp"

namespace softrnic::link {

/// A packet that waits for ARP is charged to the socket that sent it, for seconds, and two silent
/// hosts fill Linux's usual buffer. Traffic then moves to a fresh socket, until the port's own has
/// drained. RoCE allows any source port.
class SpareSocket {
 public:
  explicit SpareSocket(SendLanes own);

  int current() const { return spare_ ? spare_.get() : own_.current(); }
  /// The current socket's port.
  uint16_t port() const { return port_; }

  void on_sent() { own_.on_sent(); }
  /// The current socket has no room. Returns whether another of the same port may have some.
  bool change_lane() { return !spare_ && own_.advance(); }
  /// The current socket has no room. Returns whether there is a fresh one now.
  bool replace_if_clogged();
  void return_if_drained();

 private:
  SendLanes own_;
  Descriptor spare_;
  uint16_t port_;
  /// The current socket has had this many bytes unsent since this time.
  int unsent_ = 0;
  Time unchanged_since_;
};

}  // namespace softrnic::link
