// UDP over our own IP and Ethernet, on any frame port.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "stack/link/frame_port.hpp"
#include "stack/link/link.hpp"
#include "stack/net/neighbours.hpp"

namespace softrnic::link {

struct EthernetSettings {
  net::MacAddress mac{};
  std::vector<net::Cidr> addresses;
  std::optional<net::IpAddress> gateway;
  uint16_t udp_port = 0;
};

class EthernetLink final : public Link {
 public:
  EthernetLink(std::unique_ptr<FramePort> port, EthernetSettings settings, Counters& counters);

  net::LinkProperties properties() const override;
  std::optional<net::Outgoing> reserve(const net::Flow& flow, size_t size, Time now) override;
  void commit() override;
  void flush(Time now) override;
  size_t receive(net::DatagramReceiver& receiver, Time now) override;
  Time next_deadline() const override;

 private:
  using Frame = net::Neighbours::Frame;
  enum class Route : uint8_t { kWire, kUnresolved, kLoopback };

  const net::IpAddress& next_hop(const net::IpAddress& destination) const;
  bool send_waiting_frames();
  std::optional<Drop> accept(Bytes frame, net::DatagramReceiver& receiver, Time now);

  std::unique_ptr<FramePort> port_;
  EthernetSettings settings_;
  Counters& counters_;
  net::Neighbours neighbours_;

  /// The open reservation. Off the fast route, its frame is built in `spare_frame_`.
  Route route_ = Route::kWire;
  net::IpAddress hop_;
  Frame spare_frame_;

  std::deque<Frame> loopback_;
  Time retry_ = kAtOnce;
  bool explained_truncation_ = false;
};

}  // namespace softrnic::link
