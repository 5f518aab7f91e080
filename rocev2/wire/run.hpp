// The packets behind one that has been parsed, for as long as they have its headers.
#pragma once

#include "rocev2/wire/icrc.hpp"
#include "rocev2/wire/packet.hpp"

namespace softrnic::roce {

/// These are the packets that come in long runs.
constexpr bool can_lead(Opcode opcode) {
  using enum Opcode;
  return opcode == kSendOnly || opcode == kWriteOnly || opcode == kSendMiddle ||
         opcode == kWriteMiddle || opcode == kReadResponseMiddle;
}

/// A packet whose frame is as long as the model's, and the same up to its PSN, has passed every
/// check that the model has, but for the ICRC's.
class Followers {
 public:
  /// The first frame `follows` the `datagram`, which holds the `model`.
  Followers(const net::Datagram& datagram, const Packet& model, const net::Burst& burst)
      : model_(model),
        frame_(burst.frame),
        frames_(burst.rest),
        offset_(size_t(datagram.payload.data() - frame_.data())),
        size_(datagram.payload.size()),
        prefix_(datagram.flow, size_, datagram.ip_flags),
        ip_id_(datagram.ip_id),
        ip_id_step_(datagram.ip_id_is_guess ? 1 : 0) {}

  static bool follows(Bytes frame, Bytes model_frame, size_t offset) {
    return frame.size() == model_frame.size() &&
           std::memcmp(frame.data(), model_frame.data(), offset + kPsnOffset) == 0;
  }

  const Packet& model() const { return model_; }
  size_t taken() const { return taken_; }
  /// The IPv4 ID of the latest packet.
  uint16_t ip_id() const { return ip_id_; }

  /// Takes the next packet if it follows, has the `expected` PSN and is whole. The model has
  /// `kOpcode`, so the compiler drops whatever that settles.
  template <Opcode kOpcode>
  bool take(Psn expected, Packet& packet) {
    constexpr OpcodeInfo kInfo = info_of(kOpcode);
    static_assert((kInfo.traits & ~(kOnly | kReth | kPayload)) == 0);
    if (taken_ == frames_.size() || !follows(frames_[taken_], frame_, offset_)) return false;
    const Bytes bytes = frames_[taken_].subspan(offset_, size_);
    const auto ip_id = uint16_t(ip_id_ + ip_id_step_);
    Reader in(bytes.subspan(kPsnOffset));
    const uint32_t sequence = in.u32();
    if (Psn(sequence) != expected || !prefix_.verify(bytes, ip_id)) return false;
    packet.opcode = kOpcode;
    packet.solicited = model_.solicited;
    packet.ack_request = (sequence & kAckRequestBit) != 0;
    packet.psn = expected;
    if (kInfo.has(kReth)) packet.remote = {in.u64(), in.u32(), in.u32()};
    packet.payload = in.take(model_.payload.size());
    ip_id_ = ip_id;
    ++taken_;
    return true;
  }

 private:
  static constexpr size_t kPsnOffset = 8;

  Packet model_;
  Bytes frame_;
  std::span<const Bytes> frames_;
  /// Where the packet lies in a frame, and its size.
  size_t offset_;
  size_t size_;
  IcrcPrefix prefix_;
  uint16_t ip_id_;
  uint16_t ip_id_step_;
  size_t taken_ = 0;
};

}  // namespace softrnic::roce
