// Decides whether to believe the IPv4 ID and DF that have been solved from a packet's ICRC.
#pragma once

#include <array>
#include <map>

#include "rocev2/wire/icrc.hpp"

namespace softrnic::roce {

/// A socket hides the ID and DF, and one damaged packet in 32,768 has a right ICRC under some value
/// of them. All the other damaged packets show themselves. So an address gets the benefit of the
/// doubt only until the first of those has come from it. From then on its ID must be one that was
/// predicted, or be confirmed by a second packet.
class IpIdPredictor {
 public:
  IpIdPredictor() = default;
  IpIdPredictor(const IpIdPredictor&) = delete;
  IpIdPredictor& operator=(const IpIdPredictor&) = delete;

  /// Whether the ICRC is right. If the link has guessed the ID or DF wrongly, this corrects them.
  bool verify(net::Datagram& datagram, Time now) {
    return verify(datagram, icrc_error(datagram), now);
  }
  /// The caller knows the `icrc_error` already.
  bool verify(net::Datagram& datagram, uint32_t error, Time now) {
    if (!datagram.ip_id_is_guess || !datagram.flow.source.is_v4()) return error == 0;
    if (datagram.flow.source != cached_address_) look_up(datagram.flow.source);
    if (error != 0) return verify_solved(*cached_peer_, datagram, error, now);
    if (cached_peer_->habit == Habit::kUnknown) cached_peer_->habit = Habit::kSteady;
    cached_peer_->accept({datagram.ip_id, datagram.ip_flags}, now);
    return true;
  }
  /// A packet right behind the latest, from the same address, was right under these `fields`.
  void on_guessed(HiddenFields fields, Time now) { cached_peer_->accept(fields, now); }

 private:
  /// Further addresses share one record.
  static constexpr size_t kMostPeers = 4096;

  /// A steady peer keeps its ID constant, or counts only within a GSO send.
  enum class Habit : uint8_t { kUnknown, kSteady, kCounting };

  struct Sighting {
    HiddenFields fields;
    Time time;
  };

  struct Peer {
    void accept(HiddenFields fields, Time now) {
      last = {fields, now};
      damaged_before_last = damaged;
    }

    Habit habit = Habit::kUnknown;
    std::optional<Sighting> last;
    /// The latest ID that was refused, unless a damaged packet has come since.
    std::optional<Sighting> candidate;
    uint64_t damaged = 0;
    uint64_t damaged_before_last = 0;
  };

  void look_up(const net::IpAddress& address);
  bool verify_solved(Peer& peer, net::Datagram& datagram, uint32_t error, Time now);
  static bool is_trusted(const Peer& peer, HiddenFields fields);
  static bool is_predicted(const Peer& peer, HiddenFields fields, HiddenFields last_of_qp,
                           Time now);
  bool is_confirmed(Peer& peer, HiddenFields fields, Bytes packet, Time now);

  std::map<net::IpAddress, Peer> peers_;
  Peer overflow_;
  net::IpAddress cached_address_;
  Peer* cached_peer_ = &overflow_;
  // These two are hash tables in which a newcomer replaces the entry that it collides with.
  std::array<HiddenFields, 1024> last_by_qp_{};
  std::array<uint32_t, 1024> refused_digests_{};
};

}  // namespace softrnic::roce
