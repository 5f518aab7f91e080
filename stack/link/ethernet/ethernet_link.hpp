// UDP over our own IP and Ethernet, on any frame port.
#pragma once

#include "stack/link/ethernet/ip_host_input.hpp"
#include "stack/link/ethernet/udp_input.hpp"
#include "stack/link/link.hpp"

namespace softrnic::link {

class EthernetLink final : public Link {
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
  [[gnu::flatten]] size_t reserve_run(net::FlowId id, const net::Flow& flow, size_t size, Time now,
                                      std::span<net::Room> rooms) override {
    return host_.reserve_udp_run(id, flow, size, now, rooms);
  }
  [[gnu::flatten]] void commit_run(size_t used) override { host_.commit_run(used); }
  void lose() override { host_.lose(); }
  [[gnu::flatten]] void flush(Time now) override { host_.flush(nullptr, now); }
  size_t receive(net::DatagramReceiver& receiver, Time now) override;
  /// A receiver of a final type is called directly.
  template <std::derived_from<net::DatagramReceiver> Receiver>
  size_t receive(Receiver& receiver, Time now) {
    UdpInput<Receiver> input(host_.settings(), receiver);
    return host_.receive(input, now);
  }
  Time next_deadline() const override { return host_.next_deadline(); }
  void join(const net::Group& group) override { host_.join(group.address); }
  void leave(const net::Group& group) override { host_.leave(group.address); }

 private:
  IpHost host_;
};

}  // namespace softrnic::link
