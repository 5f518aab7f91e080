// UDP over our own IP and Ethernet, on any frame port.
#pragma once

#include "stack/link/ethernet/ip_host.hpp"
#include "stack/link/link.hpp"

namespace softrnic::link {

class EthernetLink final : public Link, private IpReceiver {
 public:
  EthernetLink(std::unique_ptr<FramePort> port, EthernetSettings settings, Counters& counters)
      : host_(std::move(port), std::move(settings), counters) {}

  net::LinkProperties properties() const override;
  std::optional<net::Outgoing> reserve(const net::Flow& flow, size_t size, Time now) override;
  [[gnu::flatten]] net::Room reserve_for(net::FlowId id, const net::Flow& flow, size_t size,
                                         Time now) override {
    return host_.reserve_udp(id, flow, size, now);
  }
  [[gnu::flatten]] void commit() override { host_.commit(); }
  void lose() override { host_.lose(); }
  [[gnu::flatten]] void flush(Time now) override { host_.flush(*this, now); }
  size_t receive(net::DatagramReceiver& receiver, Time now) override;
  Time next_deadline() const override { return host_.next_deadline(); }
  void join(const net::Group& group) override { host_.join(group.address); }
  void leave(const net::Group& group) override { host_.leave(group.address); }

 private:
  std::optional<Drop> receive(net::Datagram& datagram, net::Protocol protocol, net::Burst& burst,
                              Time now) override;
  size_t shard_of(const net::Datagram& datagram, net::Protocol protocol) override;
  /// RoCE has its own time-outs, and no use for ICMP.
  std::optional<Drop> on_error(const net::DeliveryError& /*error*/) override {
    return Drop::kOtherProtocol;
  }

  IpHost host_;
  net::DatagramReceiver* receiver_ = nullptr;
};

}  // namespace softrnic::link
