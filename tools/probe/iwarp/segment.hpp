// DDP segments that own their payload, the messages that they make up, and both in words.
#pragma once

#include <string>

#include "ddp/segment.hpp"
#include "tools/probe/control/messages.hpp"

namespace softrnic::probe::on_iwarp {

using ddp::Cause;
using ddp::Opcode;

struct Segment : ddp::Header {
  Data payload;
  /// Of the FPDU that it came in, if there are no markers.
  Data padding;

  Data ulpdu() const;
};

using Segments = std::vector<Segment>;

/// The payload that is one RDMAP header.
template <typename RdmapHeader>
Data payload_of(const RdmapHeader& header) {
  Data payload(RdmapHeader::kSize);
  Writer out(payload);
  header.write(out);
  return payload;
}

/// The fields that its sender has no choice about, wherever it cuts the message.
std::string describe(const ddp::Header& header);
/// With its length, or a Terminate's cause.
std::string describe(const Segment& segment);

/// `front` is the header of the first. Each has at most `piece` bytes.
Segments cut_message(const ddp::Header& front, Bytes data, size_t piece);

}  // namespace softrnic::probe::on_iwarp
