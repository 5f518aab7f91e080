// The Ethernet and IP headers of the latest packet, ready for the next of its flow.
#pragma once

#include <array>

#include "stack/net/frame.hpp"

namespace softrnic::link {

class HeaderTemplate {
 public:
  /// After this time the route is looked up again, which keeps the neighbour's entry fresh.
  static constexpr Duration kLifetime = 20ms;

  bool serves(const net::Flow& flow, net::Protocol protocol, Time now) const {
    return now < expiry_ && protocol == protocol_ && flow.destination == flow_.destination &&
           flow.source == flow_.source && flow.traffic_class == flow_.traffic_class &&
           flow.hop_limit == flow_.hop_limit && flow.flow_label == flow_.flow_label;
  }
  bool is_looped() const { return is_looped_; }
  Time expiry() const { return expiry_; }
  void forget() { expiry_ = kAtOnce; }

  /// `ethernet` is the whole Ethernet header, with any VLAN tag.
  void learn(Bytes ethernet, const net::Flow& flow, net::Protocol protocol, bool is_looped,
             Time now) {
    Writer out(bytes_);
    out.bytes(ethernet);
    net::write_ip(out, {.flow = flow}, protocol, 0);
    ip_offset_ = ethernet.size();
    size_ = bytes_.size() - out.rest().size();
    v4_ = flow.source.is_v4();
    sum_ = uint16_t(~Reader(Bytes(bytes_).subspan(ip_offset_ + net::kIpv4ChecksumOffset)).u16());
    flow_ = flow;
    protocol_ = protocol;
    is_looped_ = is_looped;
    expiry_ = now + kLifetime;
  }

  size_t size() const { return size_; }

  /// Returns the rest of the frame, which is the IP payload.
  MutableBytes write(MutableBytes frame) const {
    // A copy of a constant size needs no call. What it writes beyond the headers is written over.
    if (frame.size() >= bytes_.size()) {
      std::memcpy(frame.data(), bytes_.data(), bytes_.size());
    } else {
      std::memcpy(frame.data(), bytes_.data(), size_);
    }
    const MutableBytes ip = frame.subspan(ip_offset_);
    const auto payload_size = uint32_t(frame.size() - size_);
    if (v4_) {
      // RFC 1624: only the length has changed.
      const uint32_t sum = sum_ + payload_size;
      Writer(ip.subspan(kIpv4LengthOffset)).u16(uint16_t(net::kIpv4HeaderSize + payload_size));
      Writer(ip.subspan(net::kIpv4ChecksumOffset)).u16(uint16_t(~(sum + (sum >> 16))));
    } else {
      Writer(ip.subspan(kIpv6LengthOffset)).u16(uint16_t(payload_size));
    }
    return frame.subspan(size_);
  }

 private:
  static constexpr size_t kIpv4LengthOffset = 2;
  static constexpr size_t kIpv6LengthOffset = 4;

  /// The headers, with room for a VLAN tag and IPv6.
  std::array<uint8_t, 58> bytes_{};
  size_t ip_offset_ = 0;
  size_t size_ = 0;
  bool v4_ = false;
  bool is_looped_ = false;
  /// The one's complement sum of the IPv4 header, as it is without a payload.
  uint32_t sum_ = 0;
  net::Flow flow_;
  net::Protocol protocol_{};
  Time expiry_ = kAtOnce;
};

}  // namespace softrnic::link
