// Receives the datagrams of one slot of a shared port, many to a system call.
#pragma once

#include "stack/link/sockets/envelope.hpp"
#include "stack/link/sockets/lane_merger.hpp"
#include "stack/link/sockets/leader.hpp"

namespace softrnic::link {

struct Arrival {
  net::Datagram datagram;
  /// The datagram has been taken out of this.
  std::optional<Envelope> envelope;
  /// GRO merges by ports alone, and the kernel steers a train by its first datagram. A peer that
  /// uses one source port for several of our processes therefore sends the others astray.
  bool was_steered;
  bool is_from_lane;
  /// Whoever takes some of the rest of the train removes it from here.
  net::Burst burst;
};

class UdpReceiver {
 public:
  UdpReceiver(int socket, uint16_t udp_port) : udp_port_(udp_port), trains_(socket, udp_port) {}

  /// From now on, datagrams also come from these sockets. Throws if they cannot be watched.
  void widen(std::span<const Descriptor> lanes);
  bool is_wide() const { return merger_.has_value(); }
  /// Becomes readable on an arrival, but does not show what the receiver `holds`.
  int descriptor() const { return merger_ ? merger_->descriptor() : trains_.socket(); }
  bool holds_datagrams() const { return merger_ && merger_->holds_trains(); }

  /// Gives `take` each `Arrival` of one burst, and returns their number.
  template <typename Take>
  size_t receive(Take take) {
    size_t datagrams = 0;
    if (!merger_) {
      for (trains_.fetch(); !trains_.empty(); trains_.pop())
        datagrams += split(trains_.front(), take);
      return datagrams;
    }
    for (const Train* train = nullptr; (train = merger_->next()) != nullptr;) {
      datagrams += split(*train, take);
      if (datagrams >= kMergedBurst || !merger_->holds_trains()) break;
    }
    return datagrams;
  }

  /// Discards what is queued.
  static void drain(int socket);

 private:
  static constexpr size_t kMergedBurst = 48;

  template <typename Take>
  size_t split(const Train& train, Take& take) {
    const auto& [flow, bytes, segment_size, time, socket] = train;
    const size_t last_size = segment_size != 0 ? bytes.size() % segment_size : 0;
    const size_t leader_size = is_leader(flow, segment_size, last_size) ? last_size : 0;
    payloads_.clear();
    if (leader_size != 0) payloads_.push_back(bytes.last(leader_size));
    Reader in(bytes.first(bytes.size() - leader_size));
    do {
      payloads_.push_back(
          in.take(segment_size != 0 ? std::min(segment_size, in.remaining()) : in.remaining()));
    } while (in.remaining() != 0);

    uint16_t id = 0;
    for (std::span<const Bytes> rest = payloads_; !rest.empty();) {
      const size_t index = payloads_.size() - rest.size();
      const Bytes payload = rest.front();
      Arrival arrival{{.flow = flow, .ip_id = id, .ip_id_is_guess = true, .payload = payload},
                      {},
                      index == 0,
                      socket != trains_.socket(),
                      {payload, rest.subspan(1)}};
      if (!payload.empty() && payload.front() == uint8_t(Envelope::kMark)) [[unlikely]]
        arrival.envelope = open_envelope(arrival.datagram);
      take(arrival);
      // A leader and the datagram behind it have both been sealed with ID 0. Where GRO has begun
      // in the middle of a send, the IDs go on from the one that the receiver has worked out.
      const size_t taken = rest.size() - arrival.burst.rest.size();
      id = leader_size != 0 && index == 0 ? 0 : uint16_t(arrival.datagram.ip_id + taken);
      rest = arrival.burst.rest;
    }
    return payloads_.size();
  }

  uint16_t udp_port_;
  TrainQueue trains_;
  std::optional<LaneMerger> merger_;
  std::vector<Bytes> payloads_;
};

}  // namespace softrnic::link
