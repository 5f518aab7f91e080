// All that a check can find: violations of a rule, events, and known quirks of peers.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace softrnic::check {

enum class Level : uint8_t { kViolation, kEvent, kQuirk };

enum class Topic : uint8_t {
  kIcrc,
  kFragment,
  kLength,
  kPadding,
  kHeader,
  kOpcodeOrder,
  kPsnJump,
  kPsnReuse,
  kAckUnsent,
  kSyndrome,
  kReadResponse,
  kAtomicResponse,
  kMsn,
  kRnrTimer,
  kCnpFormat,
  kCmMessage,
  kCmOrder,
  kMpaStartup,
  kMpaNegotiation,
  kMpaCrc,
  kMpaMarker,
  kDdpHeader,
  kDdpMsn,
  kDdpOffset,
  kRdmapLength,

  kSequenceNak,
  kRnrNak,
  kErrorNak,
  kRetransmission,
  kCnp,
  kTerminate,
  kCaptureGap,
  kUnexplainedGap,
  kLoss,
  kTimeout,
  kReordering,
  kDuplicate,
  kEcnMark,
  kReject,
  kReset,
  kZeroWindow,

  kNakAfterRnr,
  kResumedRead,
  kTerminateLayout,
  kNonzeroPad,
  kSharedMsn,
  kLittleEndianRead,
  kResponderFirst,
};

inline constexpr auto kTopicNames = std::to_array<std::string_view>({
    "icrc",
    "fragment",
    "length",
    "padding",
    "header",
    "opcode-order",
    "psn-jump",
    "psn-reuse",
    "ack-unsent",
    "syndrome",
    "read-response",
    "atomic-response",
    "msn",
    "rnr-timer",
    "cnp",
    "cm-message",
    "cm-order",
    "mpa-startup",
    "mpa-negotiation",
    "mpa-crc",
    "mpa-marker",
    "ddp-header",
    "ddp-msn",
    "ddp-offset",
    "rdmap-length",

    "sequence_naks",
    "rnr_naks",
    "error_naks",
    "retransmitted_packets",
    "cnps",
    "terminates",
    "capture_gaps",
    "unexplained_gaps",
    "losses",
    "timeouts",
    "reordered_packets",
    "duplicate_packets",
    "ecn_marks",
    "rejects",
    "resets",
    "zero_windows",

    "nak-after-rnr",
    "resumed-read",
    "terminate-layout",
    "nonzero-pad",
    "shared-msn",
    "little-endian-read",
    "responder-first",
});
static_assert(kTopicNames.size() == size_t(Topic::kResponderFirst) + 1);

inline constexpr auto kTopics = [] {
  std::array<Topic, kTopicNames.size()> topics{};
  for (size_t index = 0; index < topics.size(); ++index) topics[index] = Topic(index);
  return topics;
}();

constexpr std::string_view name_of(Topic topic) { return kTopicNames[size_t(topic)]; }

constexpr Level level_of(Topic topic) {
  if (topic < Topic::kSequenceNak) return Level::kViolation;
  return topic < Topic::kNakAfterRnr ? Level::kEvent : Level::kQuirk;
}

}  // namespace softrnic::check
