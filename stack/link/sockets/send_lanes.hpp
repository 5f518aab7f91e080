// Further sockets on one source port, for a window that one send buffer cannot hold.
#pragma once

#include <array>

#include "stack/base/descriptor.hpp"

namespace softrnic::link {

/// A packet is charged to its socket until the NIC has sent it, and Linux's usual buffer holds 50
/// of 4 KiB. The sockets are filled in turn. Their packets keep their order, since the kernel
/// chooses the queue of an unconnected socket by the addresses and ports alone.
class SendLanes {
 public:
  static constexpr size_t kMost = 4;

  /// Only a socket that nobody reads `may_multiply`, since the others would take some datagrams.
  SendLanes(int first, bool may_multiply) : first_(first), count_(may_multiply ? kMost : 1) {}

  int current() const { return index_ == 0 ? first_ : others_[index_ - 1].get(); }
  void on_sent() { has_sent_ = true; }
  /// The current socket is full. Returns whether it has been left for the one that was filled
  /// longest ago. If that takes nothing either, the rest are worse.
  bool advance();

 private:
  /// Opens no more sockets. Returns as `advance` does.
  bool keep_to_open_sockets();

  int first_;
  std::array<Descriptor, kMost - 1> others_;
  size_t count_;
  size_t index_ = 0;
  bool has_sent_ = false;
};

}  // namespace softrnic::link
