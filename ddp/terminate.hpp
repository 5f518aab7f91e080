// The Terminate message: a cause, and the headers of the segment that gave it (RFC 5040 4.8).
#pragma once

#include <optional>
#include <vector>

#include "ddp/segment.hpp"

namespace softrnic::ddp {

struct Terminate {
  Cause cause{};
  /// The offending segment's header, if it is included.
  std::optional<Header> header;
  /// Linux's siw swaps the layer and the type, and has the header flags in the low bits.
  bool siw_layout = false;
};

/// Nothing if the payload is too short for the control word.
std::optional<Terminate> parse_terminate(Bytes payload);

/// The payload, with as much of the `offending` ULPDU's headers as figure 10 gives the cause.
std::vector<uint8_t> build_terminate(Cause cause, Bytes offending = {});

}  // namespace softrnic::ddp
