// Our own TCP over our own IP and Ethernet, on any frame port.
#pragma once

#include "stack/link/ethernet/ip_host.hpp"
#include "stack/link/stream_link.hpp"
#include "stack/net/port_mapping.hpp"
#include "stack/net/tcp/endpoint.hpp"

namespace softrnic::link {

class EthernetTcpLink final : public StreamLink, private IpReceiver {
 public:
  /// No kernel resets the connections of a peer that was killed, so keep-alive must find out.
  static constexpr Duration kKeepAlive = 30s;
  /// A quick reply, which brings the ACK along, comes sooner than this.
  static constexpr Duration kAckRequest = 100us;
  static constexpr size_t kMostWindowSegments = 1024;

  EthernetTcpLink(std::unique_ptr<FramePort> port, EthernetSettings settings, Counters& counters,
                  RandomSource random = secure_random, net::PortAuthority* authority = nullptr);

  std::unique_ptr<net::Stream> bind(const net::Binding& binding) override {
    return tcp_.bind(binding);
  }
  net::PortMapClient* port_mapper() override { return &map_client_; }
  net::StreamNetwork& base() override { return tcp_; }
  /// The link's port is a shard's queue.
  void serve_shard(net::tcp::Directory& directory) {
    tcp_.serve_shard(host_.settings().queue->shard(), directory);
  }
  size_t receive(Time now) override;
  void flush(Time now) override;
  Time next_deadline() const override {
    return map_messages_.empty() ? std::min(tcp_.next_deadline(), host_.next_deadline()) : kAtOnce;
  }

  bool has_unacknowledged() const override {
    return tcp_.has_unacknowledged() || host_.has_unsent();
  }

 private:
  friend class IpHost;

  std::optional<Drop> receive(net::Datagram& datagram, net::Protocol protocol, net::Burst& burst,
                              Time now) override;
  size_t shard_of(const net::Datagram& datagram, net::Protocol protocol) override;
  std::optional<Drop> on_error(const net::DeliveryError& error) override;
  std::optional<Drop> receive_udp(net::Datagram datagram);
  void send_map_messages(Time now);

  IpHost host_;
  net::PortMapClient map_client_;
  /// The port mapper's messages wait here for the next flush.
  std::vector<std::pair<net::Flow, net::MapMessage>> map_messages_;
  net::tcp::Endpoint tcp_;
  bool has_had_segment_ = false;
};

/// Returns the message in a UDP datagram for the port mapper, and takes the UDP header off.
std::optional<net::MapMessage> map_message_in(net::Datagram& datagram);
/// Builds the message in the host's buffer, unless the link pushes back. The asker repeats it.
void send_map_message(net::IpLayer& ip, const net::Flow& flow, const net::MapMessage& message,
                      Time now);

}  // namespace softrnic::link
