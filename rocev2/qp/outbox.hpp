// Builds packets in a link's buffers, during one round of transmission.
#pragma once

#include <array>

#include "rocev2/qp/packet_batch.hpp"
#include "rocev2/qp/path.hpp"
#include "rocev2/wire/packet.hpp"
#include "stack/base/counters.hpp"

namespace softrnic::roce {

/// A requester or responder sends at most this many packets before the next QP has its turn.
inline constexpr uint32_t kBurst = 64;
/// A connection with a short path MTU sends twice as many, which halves a socket's system calls.
constexpr uint32_t burst_for(uint32_t path_mtu) { return path_mtu <= 1024 ? 2 * kBurst : kBurst; }

class Outbox {
 public:
  Outbox(net::DatagramSender& sender, Counters& counters, Time now)
      : sender_(sender), counters_(counters), now_(now) {}
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox() {
    counters_.add(Counter::kPacketsSent, sent_);
    counters_.add(Counter::kBytesSent, bytes_);
  }

  Time now() const { return now_; }
  size_t sent() const { return sent_; }
  uint64_t bytes() const { return bytes_; }
  /// Whether the link has pushed back in this round.
  bool blocked() const { return blocked_; }

  /// `fill` writes the payload, or returns false to abandon the packet. The ICRC is taken from
  /// the copy, so it is right even if the program is changing the memory.
  template <typename Fill>
  bool send(const Path& path, Headers& headers, size_t payload_size, Fill fill) {
    const size_t size = packet_size(headers.opcode, payload_size);
    const net::Room room = sender_.reserve_for(path.flow_id, path.flow, size, now_);
    if (room.payload == nullptr) {
      blocked_ = true;
      return false;
    }
    headers.destination_qp = path.remote_qp;
    const MutableBytes packet(room.payload, size);
    if (!fill(write_packet(packet, headers, payload_size))) return false;
    path.icrc.seal(packet, room.ip_id, headers.congestion);
    sender_.commit();
    ++sent_;
    bytes_ += size;
    return true;
  }

  bool send(const Path& path, Headers& headers) {
    return send(path, headers, 0, [](MutableBytes) { return true; });
  }

  /// Sends up to `most` packets of one size, with two calls to the link for each `PacketBatch`.
  /// `fill(batch)` returns what the batch's own `fill` does. Returns how many have been sent.
  template <typename Fill>
  uint32_t send_run(const Path& path, size_t size, uint32_t most, Fill fill) {
    std::array<net::Room, net::kLongestRun> rooms;
    uint32_t count = 0;
    for (bool goes_on = true; goes_on && count != most;) {
      const auto wanted = std::span(rooms).first(std::min<size_t>(most - count, rooms.size()));
      const size_t reserved = sender_.reserve_run(path.flow_id, path.flow, size, now_, wanted);
      if (reserved == 0) {
        blocked_ = true;
        break;
      }
      const auto used = uint32_t(fill(PacketBatch(wanted.first(reserved), count, path.icrc)));
      count += used;
      sender_.commit_run(used);
      goes_on = used == reserved;
    }
    sent_ += count;
    bytes_ += count * size;
    return count;
  }

 private:
  net::DatagramSender& sender_;
  Counters& counters_;
  Time now_;
  size_t sent_ = 0;
  uint64_t bytes_ = 0;
  bool blocked_ = false;
};

}  // namespace softrnic::roce
