#include "rocev2/wire/ip_id_predictor.hpp"

#include <utility>

#include "rocev2/wire/opcode.hpp"
#include "stack/base/crc.hpp"

namespace softrnic::roce {
namespace {

/// The datagrams of one GSO send have the IDs below this.
constexpr uint16_t kTrainIds = 64;
/// Each ID that is predicted lets one more damaged packet in 2^32 pass.
constexpr int64_t kPredictedIds = 8;
constexpr int64_t kMostPredictedSkip = 256;
/// A confirmation may be further off, since it takes two solvable packets in a row.
constexpr int64_t kConfirmingIds = 64;

/// Whether `next` is at most `ids` ahead of `previous`, once that has moved on by `unseen`.
bool follows(HiddenFields previous, HiddenFields next, int64_t ids, uint64_t unseen = 0) {
  return next.flags == previous.flags && uint16_t(next.id - previous.id - unseen) <= ids;
}

/// After a pause, Linux's counter skips by a random amount, of up to one for each jiffy.
int64_t idle_skip(Time since, Time now) { return (now - since) / 1ms; }

uint32_t hash_of_qp(const net::Datagram& datagram) {
  return crc32(datagram.payload.subspan(net::kQpnOffset, 3), crc32(datagram.flow.source.on_wire()));
}

}  // namespace

[[gnu::noinline]] void IpIdPredictor::look_up(const net::IpAddress& address) {
  const bool has_room = peers_.size() < kMostPeers || peers_.contains(address);
  cached_peer_ = has_room ? &peers_[address] : &overflow_;
  cached_address_ = address;
}

[[gnu::noinline]] bool IpIdPredictor::verify_solved(Peer& peer, net::Datagram& datagram,
                                                    uint32_t error, Time now) {
  const std::optional<HiddenFields> fields = solve_hidden_fields(datagram, error);
  if (!fields) {
    ++peer.damaged;
    peer.candidate.reset();
    return false;
  }
  HiddenFields& last_of_qp = last_by_qp_[hash_of_qp(datagram) % last_by_qp_.size()];
  if (!is_trusted(peer, *fields) && !is_predicted(peer, *fields, last_of_qp, now) &&
      !is_confirmed(peer, *fields, datagram.payload, now)) {
    return false;
  }
  if (peer.last && peer.last->fields == *fields) {
    if (peer.habit == Habit::kUnknown) peer.habit = Habit::kSteady;
  } else if (peer.last && fields->id >= kTrainIds) {
    peer.habit = Habit::kCounting;
  }
  peer.accept(last_of_qp = *fields, now);
  datagram.ip_id = fields->id;
  datagram.ip_flags = fields->flags;
  return true;
}

// Nothing resends a datagram, and a counter that also serves other hosts may be anywhere. But DF
// must stay as it was, since some single-bit errors look like a change of it.
bool IpIdPredictor::is_trusted(const Peer& peer, HiddenFields fields) {
  if (peer.damaged != 0 || (peer.last && peer.last->fields.flags != fields.flags)) return false;
  return peer.habit != Habit::kSteady || fields.id < kTrainIds;
}

bool IpIdPredictor::is_predicted(const Peer& peer, HiddenFields fields, HiddenFields last_of_qp,
                                 Time now) {
  if (!peer.last) return false;
  const auto [last, time] = *peer.last;
  if (follows(last, fields, kPredictedIds)) return true;
  // Each damaged packet has used up an ID too.
  const uint64_t unseen = peer.damaged - peer.damaged_before_last;
  if (peer.habit != Habit::kCounting) return unseen < kTrainIds && follows(last, fields, 1, unseen);
  const int64_t skip = std::min(idle_skip(time, now), kMostPredictedSkip);
  return follows(last, fields, kPredictedIds + skip, unseen) ||
         follows(last_of_qp, fields, kPredictedIds);
}

// A refused packet is confirmed by one that counts on from it, or by its own resend under any ID.
// The digest covers the count of damaged packets, so none may have come in between.
bool IpIdPredictor::is_confirmed(Peer& peer, HiddenFields fields, Bytes packet, Time now) {
  const uint32_t digest = crc32(packet.first(packet.size() - kIcrcSize), uint32_t(peer.damaged));
  const bool is_resend =
      std::exchange(refused_digests_[digest % refused_digests_.size()], digest) == digest;
  const std::optional<Sighting> candidate = std::exchange(peer.candidate, std::nullopt);
  if (is_resend || (candidate && follows(candidate->fields, fields,
                                         kConfirmingIds + idle_skip(candidate->time, now)))) {
    return true;
  }
  peer.candidate = {fields, now};
  return false;
}

}  // namespace softrnic::roce
