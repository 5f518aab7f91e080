// Every wait that softrnic adds, and an RNIC does not, for the sake of a program or a peer.
#pragma once

#include <array>
#include <cstdint>

#include "stack/base/time.hpp"

namespace softrnic::allowance {

/// A program that shares its core with the RNIC can be this late in posting a receive. An iWARP
/// Send, or a UD or UC message, waits for it.
inline constexpr Duration kLateReceive = 100ms;
/// libfabric loses a QP's last completions if it hears of the disconnection first, and here both
/// can arrive at once. So the event waits for the program's next poll, but no longer than this.
inline constexpr Duration kLastPoll = 100ms;
/// ucmatose's server speaks first, and siw sends no ready-to-receive message. So an MPA responder
/// that has had no FPDU sends after this long, when even an emulated initiator has left start-up.
inline constexpr Duration kResponderHold = 200ms;
/// siw fails a send if the FIN comes before its call into TCP has returned. So a close that the
/// program is not waiting for comes no sooner than this after the peer's last bytes.
inline constexpr Duration kFinDelay = 20ms;
/// siw overlooks what arrives just behind its Reply. These are the pauses of `ddp::StallProbe`.
inline constexpr std::array<Duration, 3> kStallProbePauses{250ms, 250ms, 3s};

/// A race in one program, which the kernel's slower rdma_cm hides. No other program waits for it.
struct ForProgram {
  /// A shell pattern for the program's name.
  const char* pattern = nullptr;
  /// A connect that finds no listener is tried again for this long.
  Duration late_listener{};
  /// Destroying an ID waits this long for a thread to take its events, and destroying a channel for
  /// that thread to come back.
  Duration late_reader{};
};

inline constexpr Duration kConnectRetryPause = 10ms;

inline constexpr auto kPrograms = std::to_array<ForProgram>({
    // perftest's server listens a second time while its client is already connecting.
    {.pattern = "ib_*_bw", .late_listener = 2s},
    {.pattern = "ib_*_lat", .late_listener = 2s},
    // These servers name their port to the client before they listen there.
    {.pattern = "qperf", .late_listener = 300ms},
    {.pattern = "dtestx", .late_listener = 300ms},
    // rping frees its ID while its event thread is between `poll` and the event, or its channel
    // while that thread is on the way back to it.
    {.pattern = "rping", .late_reader = 100ms},
});

/// The ways in which a program can come to depend on an allowance.
enum class Use : uint8_t {
  /// A message has got the receive that it was waiting for.
  kMessageWaited,
  /// An MPA responder may now send, though it has had no FPDU.
  kResponderHoldEnded,
};

class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_use(Use use, uint32_t qp) = 0;
};

/// `--sanitize` sets this before any engine runs.
inline constinit Listener* listener = nullptr;

inline void note(Use use, uint32_t qp) {
  if (listener != nullptr) listener->on_use(use, qp);
}

}  // namespace softrnic::allowance
