// The way of a familiar frame through IpHost, compiled for each kind of receiver.
#pragma once

#include "stack/base/prefetch.hpp"
#include "stack/link/ethernet/ip_host.hpp"

namespace softrnic::link {

template <typename Receiver>
size_t IpHost::receive(Receiver& receiver, Time now) {
  if (loopback_->empty()) return receive_from_port(receiver, now);
  const size_t arrived = bursts_until_look_-- == 0 ? receive_from_port(receiver, now) : 0;
  looped_->clear();
  std::swap(looped_, loopback_);
  accept_burst(looped_->frames(), true, receiver, now);
  return arrived + looped_->size();
}

template <typename Receiver>
[[gnu::flatten, gnu::noinline]] size_t IpHost::receive_from_port(Receiver& receiver, Time now) {
  const size_t changes = now >= next_link_check_ && check_link(now) ? 1 : 0;
  PortDivider::Queue* const queue = is_divided() ? settings_.queue : nullptr;
  const auto end_burst = [](PortDivider::Queue* reading) { reading->end_burst(); };
  const std::unique_ptr<PortDivider::Queue, decltype(end_burst)> burst(queue);
  const std::span<const Bytes> frames = port_->receive(now);
  bursts_until_look_ = frames.empty() ? kLoopedBurstsPerLook : 0;
  if (frames.empty()) return changes;
  arrival_.is_second_hand = queue != nullptr && !queue->is_first_hand();
  accept_burst(frames, false, receiver, now);
  arrival_.is_second_hand = false;
  return frames.size();
}

template <typename Receiver>
void IpHost::accept_burst(std::span<const Bytes> frames, bool is_looped, Receiver& receiver,
                          Time now) {
  for (arrival_.rest = frames; !arrival_.rest.empty();) {
    arrival_.is_verified = !is_looped && port_->has_verified(frames.size() - arrival_.rest.size());
    arrival_.frame = arrival_.rest.front();
    arrival_.rest = arrival_.rest.subspan(1);
    if (!is_looped && !arrival_.rest.empty()) prefetch_rest(arrival_.rest.front(), kCacheLine);
    accept(arrival_.frame, receiver, now);
  }
}

template <typename Receiver>
void IpHost::accept(Bytes frame, Receiver& receiver, Time now) {
  if (net::Datagram* const datagram = precedent_.match(frame)) [[likely]] {
    datagram->is_verified = arrival_.is_verified;
    deliver(*datagram, precedent_.protocol(), receiver, now);
  } else if (const auto drop = accept_unprecedented(frame, receiver, now)) {
    count_drop(*drop);
  }
}

template <typename Receiver>
void IpHost::deliver(net::Datagram& datagram, net::Protocol protocol, Receiver& receiver,
                     Time now) {
  if (is_divided()) {
    const size_t shard = receiver.shard_of(datagram, protocol);
    if (shard != settings_.queue->shard()) {
      return settings_.queue->hand_over(shard, arrival_.frame, arrival_.is_verified);
    }
  }
  const auto drop = receiver.receive(datagram, protocol, arrival_, now);
  if (!drop) return;
  if (drop == Drop::kOtherProtocol) reject_unreachable(now);
  count_drop(*drop);
}

}  // namespace softrnic::link
