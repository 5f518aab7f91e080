#include "mpa/negotiation.hpp"

namespace softrnic::mpa {
namespace {

StartupFrame make_frame(Role sender, const Options& options, Bytes private_data) {
  return {.sender = sender,
          .markers = options.markers,
          .crc = options.crc,
          .revision = options.revision,
          .private_data = {private_data.begin(), private_data.end()}};
}

}  // namespace

StartupFrame make_request(const Options& options, Depths wanted, Bytes private_data) {
  StartupFrame request = make_frame(Role::kInitiator, options, private_data);
  if (options.revision == 2) {
    request.enhancement = {options.rtr != kNoRtr, options.rtr, wanted.ird, wanted.ord};
  }
  return request;
}

// RFC 6581 section 9.
StartupFrame make_reply(const Options& options, const StartupFrame& request, Depths wanted,
                        Bytes private_data) {
  StartupFrame reply = make_frame(Role::kResponder, options, private_data);
  reply.crc = options.crc || request.crc;
  reply.revision = std::min(options.revision, request.revision);
  if (!request.enhancement || reply.revision == 1) return reply;

  const Enhancement& asked = *request.enhancement;
  Enhancement answer{asked.peer_to_peer, kNoRtr, wanted.ird, std::min(wanted.ord, asked.ird)};
  if (asked.peer_to_peer) {
    const uint8_t allowed = options.rtr != kNoRtr ? options.rtr : uint8_t{kAnyRtr};
    answer.rtr = preferred_rtr((asked.rtr & allowed) != 0 ? asked.rtr & allowed : allowed);
  }
  if (answer.rtr == kReadRtr) answer.ird = std::max<uint16_t>(answer.ird, 1);
  if (asked.ord == kUnnegotiated) answer.ird = kUnnegotiated;
  if (asked.ird == kUnnegotiated) answer.ord = kUnnegotiated;
  reply.enhancement = answer;
  return reply;
}

Agreement::Agreement(const StartupFrame& request, const StartupFrame& reply)
    : crc(request.crc || reply.crc),
      initiator_sends_markers(reply.markers),
      responder_sends_markers(request.markers),
      peer_to_peer(request.is_peer_to_peer() && reply.is_peer_to_peer()) {
  if (request.enhancement && reply.enhancement) {
    rtr = request.enhancement->rtr & reply.enhancement->rtr;
  }
}

Rtr preferred_rtr(uint8_t kinds) {
  for (const Rtr kind : {kWriteRtr, kReadRtr, kSendRtr}) {
    if ((kinds & kind) != 0) return kind;
  }
  return kNoRtr;
}

Depths settle_depths(Depths wanted, const StartupFrame& from_peer) {
  if (!from_peer.enhancement) return wanted;
  const Enhancement& peer = *from_peer.enhancement;
  // A responder's IRD is its own choice, which the initiator's ORD then follows.
  const bool raise = from_peer.sender == Role::kResponder && peer.ord != kUnnegotiated;
  return {raise ? std::max(wanted.ird, peer.ord) : wanted.ird, std::min(wanted.ord, peer.ird)};
}

}  // namespace softrnic::mpa
