// The rooms that a link has reserved for packets of one flow, opcode and size.
#pragma once

#include <utility>

#include "rocev2/wire/icrc.hpp"
#include "rocev2/wire/packet.hpp"
#include "stack/rdma/range_reader.hpp"

namespace softrnic::roce {

class PacketBatch {
 public:
  /// The batch begins with the packet that has the index `first` in its run.
  PacketBatch(std::span<const net::Room> rooms, size_t first, const IcrcPrefix& icrc)
      : rooms_(rooms), first_(first), icrc_(icrc) {}

  /// `describe(index)` returns a packet's headers. `read(payload, index, crc)` fills its payload,
  /// perhaps through the running CRC, or returns false to end the run. That packet may have been
  /// described already. Returns how many packets are ready.
  template <Opcode kOpcode, typename Describe, typename Read>
  size_t fill(size_t payload_size, Describe describe, Read read) const {
    return payload_size >= RunningCrc::kLeastPayload
               ? fill_long<kOpcode>(payload_size, describe, read)
               : fill_short<kOpcode>(payload_size, describe, read);
  }
  /// The same where each packet is all of one of the run's `wqes`. The `reader` copies as many
  /// short payloads as it can in one go.
  template <Opcode kOpcode, typename Describe, typename Read>
  size_t fill_whole(std::span<const rdma::SendWqe> wqes, rdma::RangeReader& reader,
                    Describe describe, Read read) const {
    const size_t payload_size = wqes.front().length;
    if (payload_size >= RunningCrc::kLeastPayload)
      return fill_long<kOpcode>(payload_size, describe, read);
    const size_t copied = reader.read_messages(
        wqes.subspan(first_, rooms_.size()), payload_size, [room = rooms_.begin()]() mutable {
          return room++->payload + info_of(kOpcode).header_size;
        });
    return fill_short<kOpcode>(payload_size, describe, read, copied);
  }

 private:
  template <Opcode kOpcode>
  size_t fill_long(size_t payload_size, auto& describe, auto& read) const {
    size_t index = first_;
    for (const net::Room& room : rooms_) {
      const MutableBytes packet(room.payload, packet_size(kOpcode, payload_size));
      RunningCrc crc = icrc_.begin(packet, room.ip_id);
      if (!read(write_packet(packet, describe(index), payload_size), index, &crc)) break;
      IcrcPrefix::seal(packet, crc);
      ++index;
    }
    return index - first_;
  }

  /// Each step has a loop of its own, whose values all fit in registers. Nor does the CRC then wait
  /// for the stores of a packet that has only just been written.
  template <Opcode kOpcode>
  size_t fill_short(size_t payload_size, auto& describe, auto& read, size_t copied = 0) const {
    const size_t size = packet_size(kOpcode, payload_size);
    size_t index = first_ + copied;
    for (const net::Room& room : rooms_.subspan(copied)) {
      if (!read({room.payload + info_of(kOpcode).header_size, payload_size}, index, nullptr)) break;
      ++index;
    }
    const auto filled = rooms_.first(std::exchange(index, first_) - first_);
    for (const net::Room& room : filled)
      write_packet({room.payload, size}, describe(index++), payload_size);
    icrc_.seal_all(filled, size);
    return filled.size();
  }

  std::span<const net::Room> rooms_;
  size_t first_;
  const IcrcPrefix& icrc_;
};

}  // namespace softrnic::roce
