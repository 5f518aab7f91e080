// Memory of the device that a request may not have, for the cases of both transports.
#pragma once

#include "tools/probe/bench.hpp"

namespace softrnic::probe {

/// Where a request points.
struct Target {
  uint64_t address = 0;
  uint32_t key = 0;
};

enum class Trespass : uint8_t {
  kBadKey,
  kStaleKey,
  kOtherDomain,
  kNoRight,
  kPastEnd,
  kBeforeStart
};

struct TrespassInfo {
  Trespass trespass;
  const char* name;
  const char* words;
};

inline constexpr auto kTrespasses = std::to_array<TrespassInfo>({
    {Trespass::kBadKey, "bad-key", "with a key that no region has"},
    {Trespass::kStaleKey, "stale-key", "with the key of a deregistered region"},
    {Trespass::kOtherDomain, "other-pd", "with the key of another PD's region"},
    {Trespass::kNoRight, "no-right", "of a region without that right"},
    {Trespass::kPastEnd, "past-end", "that runs past the end of its region"},
    {Trespass::kBeforeStart, "before-start", "that begins before its region"},
});

/// The target of a request of `size` bytes that needs `right`, made wrong in one way.
inline Target trespass_on(Application& app, Trespass trespass, unsigned right, uint32_t size) {
  const bool other_domain = trespass == Trespass::kOtherDomain;
  const unsigned rights = trespass == Trespass::kNoRight ? kAllRights & ~right : kAllRights;
  const Region region = trespass == Trespass::kStaleKey ? app.stale_region()
                                                        : app.register_region(rights, other_domain);
  switch (trespass) {
    case Trespass::kBadKey:
      // The low byte is a tag that a device may ignore for a plain region, so the index changes.
      return {region.address, region.rkey ^ 0x0040'0000};
    case Trespass::kPastEnd:
      return {region.address + region.length - size + sizeof(uint64_t), region.rkey};
    case Trespass::kBeforeStart:
      return {region.address - sizeof(uint64_t), region.rkey};
    default:
      return {region.address, region.rkey};
  }
}

}  // namespace softrnic::probe
