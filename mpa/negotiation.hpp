// What each end asks for at start-up, and what a Request and its Reply add up to.
#pragma once

#include "mpa/fpdu.hpp"
#include "mpa/startup.hpp"

namespace softrnic::mpa {

struct Options {
  bool crc = true;
  /// Ask the peer to send markers. We send them whenever it asks.
  bool markers = false;
  uint8_t revision = 2;
  /// The kinds to offer or to accept. With none, an initiator asks for the client-server model.
  uint8_t rtr = kAnyRtr;
};

/// The READs and atomics that one end takes in, and sends, at a time.
struct Depths {
  uint16_t ird = 0;
  uint16_t ord = 0;
};

StartupFrame make_request(const Options& options, Depths wanted, Bytes private_data);
StartupFrame make_reply(const Options& options, const StartupFrame& request, Depths wanted,
                        Bytes private_data);

struct Agreement {
  Agreement(const StartupFrame& request, const StartupFrame& reply);

  Framing framing_from(Role sender) const {
    return {crc, sender == Role::kInitiator ? initiator_sends_markers : responder_sends_markers};
  }

  bool crc;
  bool initiator_sends_markers;
  bool responder_sends_markers;
  bool peer_to_peer;
  /// The kinds that both ends named. Peer-to-peer mode fails without one.
  uint8_t rtr = kNoRtr;
};

/// The one kind to use out of several. A WRITE takes neither a message number nor a response.
Rtr preferred_rtr(uint8_t kinds);

/// `wanted`, with the ORD lowered to what the peer takes in and the IRD raised to what it sends.
Depths settle_depths(Depths wanted, const StartupFrame& from_peer);

}  // namespace softrnic::mpa
