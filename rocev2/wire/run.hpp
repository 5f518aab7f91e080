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
  bool has_followers() const { return !burst_.rest.empty(); }

  /// Gives `take` each packet up to the first that the QP does not expect, and returns their
  /// number. The run has `kOpcode`, so the compiler drops whatever checks that settles.
  template <Opcode kOpcode, typename IsExpected, typename Take>
  size_t take_while(IsExpected is_expected, Take take) const {
    Packet packet;
    if (admit_headers(kOpcode, first_.payload, packet) || !is_expected(packet)) return 0;
    for (size_t taken = 1, verified = 1;; ++taken) {
      take(packet);
      if (taken > burst_.rest.size() || !is_like_first(burst_.rest[taken - 1])) return taken;
      parse_follower(follower(taken), packet);
      if (!is_expected(packet)) return taken;
      if (taken == verified && (verified += count_right_icrcs(taken)) == taken) return taken;
    }
  }

 private:
  /// Returns where a packet lies in its frame.
  size_t offset() const { return size_t(first_.payload.data() - burst_.frame.data()); }
  /// The frame so many places behind the first must be as long as that.
  Bytes follower(size_t distance) const {
    return burst_.rest[distance - 1].subspan(offset(), first_.payload.size());
  }

  /// Verifies the follower at that distance, and short ones four at a time. Returns how many in a
  /// row are right.
  size_t count_right_icrcs(size_t distance) const {
    constexpr size_t kLongestInFours = 128;
    const auto is_as_long = [&](size_t more) {
      return burst_.rest[distance + more - 1].size() == burst_.frame.size();
    };
    const auto id = [&](size_t more) { return first_.ip_id_of_follower(distance + more); };
    if (first_.payload.size() > kLongestInFours || distance + 3 > burst_.rest.size() ||
        !is_as_long(1) || !is_as_long(2) || !is_as_long(3)) {
      return prefix_.verify(follower(distance), id(0)) ? 1 : 0;
    }
    const auto front = [&](size_t more) { return follower(distance + more).data(); };
    return prefix_.count_right({front(0), front(1), front(2), front(3)}, first_.payload.size(),
                               {id(0), id(1), id(2), id(3)});
  }

  bool is_like_first(Bytes frame) const {
    return frame.size() == burst_.frame.size() &&
           std::memcmp(frame.data(), burst_.frame.data(), offset() + net::kPsnWordOffset) == 0;
  }

  const net::Datagram& first_;
  const net::Burst& burst_;
  const IcrcPrefix& prefix_;
};

}  // namespace softrnic::roce
