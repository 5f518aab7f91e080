// The headers of the latest frame that has passed every check as untagged IPv4 for our own address.
#pragma once

#include <array>
#include <cstring>

#include "stack/net/frame.hpp"

namespace softrnic::link {

/// A frame whose headers differ only in length, ID and checksum needs only those checked.
class HeaderPrecedent {
 public:
  static constexpr size_t kSize = net::kEthernetHeaderSize + net::kIpv4HeaderSize;

  void learn(Bytes frame, const net::Datagram& datagram, net::Protocol protocol) {
    std::memcpy(headers_.data(), frame.data(), kSize);
    complement_ = kOnes - changing_sum(frame) % kOnes;
    least_size_ = kSize;
    datagram_ = datagram;
    protocol_ = protocol;
  }

  net::Protocol protocol() const { return protocol_; }

  /// Returns null if the frame needs the whole of the checks. The result lasts until the next call.
  net::Datagram* match(Bytes frame) {
    if (frame.size() < least_size_ || differs<uint64_t>(frame, 0) || differs<uint64_t>(frame, 8) ||
        differs<uint32_t>(frame, kFlags) || differs<uint64_t>(frame, kAddresses) ||
        folded(changing_sum(frame) + complement_) != kOnes) {
      return nullptr;
    }
    const size_t size = field(frame, kLength) - net::kIpv4HeaderSize;
    if (size > frame.size() - kSize) return nullptr;
    datagram_.ip_id = field(frame, kId);
    datagram_.payload = {frame.data() + kSize, size};
    return &datagram_;
  }

 private:
  static constexpr uint32_t kOnes = 0xffff;
  static constexpr size_t kLength = net::kEthernetHeaderSize + 2;
  static constexpr size_t kId = net::kEthernetHeaderSize + 4;
  static constexpr size_t kFlags = net::kEthernetHeaderSize + 6;
  static constexpr size_t kChecksum = net::kEthernetHeaderSize + net::kIpv4ChecksumOffset;
  static constexpr size_t kAddresses = net::kEthernetHeaderSize + 12;

  static uint32_t folded(uint32_t sum) { return (sum & kOnes) + (sum >> 16); }
  static uint16_t field(Bytes frame, size_t offset) { return Reader(frame.subspan(offset)).u16(); }
  /// The checksum makes up for any change in the other two, in ones' complement. That holds in
  /// either byte order.
  static uint32_t changing_sum(Bytes frame) {
    const auto word = [frame](size_t at) { return boost::endian::load_little_u16(&frame[at]); };
    return uint32_t{word(kLength)} + word(kId) + word(kChecksum);
  }
  template <typename Word>
  bool differs(Bytes frame, size_t offset) const {
    return std::memcmp(&frame[offset], &headers_[offset], sizeof(Word)) != 0;
  }

  std::array<uint8_t, kSize> headers_{};
  /// No frame matches before one has been learnt.
  size_t least_size_ = SIZE_MAX;
  /// This and a right sum add up to zero, in ones' complement.
  uint32_t complement_ = 0;
  net::Datagram datagram_;
  net::Protocol protocol_{};
};

}  // namespace softrnic::link
