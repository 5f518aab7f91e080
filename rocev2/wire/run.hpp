// A packet whose ICRC has been verified, and those behind it for as long as they have its headers.
#pragma once

#include "rocev2/wire/admit.hpp"

namespace softrnic::roce {

/// A frame that is as long as the first, and the same up to its PSN, has passed every check that
/// the first has, but for the ICRC's.
class Run {
 public:
  /// The `prefix` is that of the datagram's flow.
  Run(const net::Datagram& first, const net::Burst& burst, const IcrcPrefix& prefix)
      : first_(first), burst_(burst), prefix_(prefix) {}

  Opcode opcode() const { return Opcode(first_.payload.front()); }

  /// Gives `take` each packet up to the first that the QP does not expect, and returns their
  /// number. The run has `kOpcode`, so the compiler drops whatever checks that settles.
  template <Opcode kOpcode, typename IsExpected, typename Take>
  size_t take_while(IsExpected is_expected, Take take) const {
    Packet packet;
    if (admit_headers(kOpcode, first_.payload, packet) || !is_expected(packet)) return 0;
    for (size_t taken = 1;; ++taken) {
      take(packet);
      if (taken > burst_.rest.size() || !is_like_first(burst_.rest[taken - 1])) return taken;
      const Bytes bytes = burst_.rest[taken - 1].subspan(offset(), first_.payload.size());
      parse_follower(bytes, packet);
      if (!is_expected(packet) || !prefix_.verify(bytes, first_.ip_id_of_follower(taken)))
        return taken;
    }
  }

 private:
  /// Returns where a packet lies in its frame.
  size_t offset() const { return size_t(first_.payload.data() - burst_.frame.data()); }

  bool is_like_first(Bytes frame) const {
    return frame.size() == burst_.frame.size() &&
           std::memcmp(frame.data(), burst_.frame.data(), offset() + net::kPsnWordOffset) == 0;
  }

  const net::Datagram& first_;
  const net::Burst& burst_;
  const IcrcPrefix& prefix_;
};

}  // namespace softrnic::roce
