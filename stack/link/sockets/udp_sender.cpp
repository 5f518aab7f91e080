#include "stack/link/sockets/udp_sender.hpp"

#include "stack/base/error.hpp"
#include "stack/base/linux.hpp"
#include "stack/base/log.hpp"
#include "stack/link/sockets/leader.hpp"

namespace softrnic::link {
namespace {

/// UDP_MAX_SEGMENTS before Linux 6.9.
constexpr size_t kMaxSegments = 64;
/// What an IP length field can hold, less the largest IP header and the UDP header.
constexpr size_t kMaxTrainSize = 65535 - 40 - 8;

bool kernel_can_segment(int socket) {
  int size = 0;
  socklen_t length = sizeof size;
  return getsockopt(socket, SOL_UDP, UDP_SEGMENT, &size, &length) == 0;
}

template <typename Value>
void add_control(msghdr& message, int level, int type, const Value& value) {
  auto* const header = reinterpret_cast<cmsghdr*>(static_cast<uint8_t*>(message.msg_control) +
                                                  message.msg_controllen);
  header->cmsg_len = CMSG_LEN(sizeof value);
  header->cmsg_level = level;
  header->cmsg_type = type;
  std::memcpy(CMSG_DATA(header), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

}  // namespace

UdpSender::UdpSender(int socket, const Egress& egress, Reseal reseal, Counters& counters,
                     SourcePorts* others)
    : sockets_(SendLanes(socket, false)),
      others_(others),
      egress_(egress),
      reseal_(reseal),
      counters_(counters),
      segmentation_(kernel_can_segment(socket)),
      buffer_(std::make_unique_for_overwrite<uint8_t[]>(kBufferSize)) {}

std::optional<net::Outgoing> UdpSender::reserve(const net::Flow& flow, size_t size,
                                                net::FlowId id) {
  reserved_extends_ = extends_last_train(flow, id, size);
  // A new train starts only where it can grow to full length.
  if (!reserved_extends_ && (train_count_ == kMaxTrains || used_ + kMaxTrainSize > kBufferSize) &&
      !flush()) {
    return std::nullopt;
  }
  reserved_size_ = uint16_t(size);
  if (!reserved_extends_) {
    trains_[train_count_].flow = flow;
    trains_[train_count_].flow_id = id;
  }
  const bool numbered = reserved_extends_ && flow.source.is_v4();
  return net::Outgoing{{buffer_.get() + used_, size},
                       numbered ? trains_[train_count_ - 1].segments : uint16_t{0}};
}

size_t UdpSender::extend_reservation(std::span<net::Room> rooms) const {
  if (!reserved_extends_) return 1;
  const Train& train = trains_[train_count_ - 1];
  if (reserved_size_ != train.segment_size) return 1;
  const size_t count =
      std::min({rooms.size(), kMaxSegments - train.datagrams(),
                (kMaxTrainSize - train.data.iov_len - train.leader.iov_len) / reserved_size_});
  const bool numbered = train.flow.source.is_v4();
  for (size_t index = 1; index < count; ++index) {
    rooms[index] = {rooms.front().payload + index * reserved_size_,
                    uint16_t(numbered ? train.segments + index : 0)};
  }
  return count;
}

void UdpSender::commit(size_t count) {
  if (!reserved_extends_) start_train();
  Train& train = trains_[train_count_ - 1];
  train.data.iov_len += count * reserved_size_;
  train.segments = uint16_t(train.segments + count);
  used_ += count * reserved_size_;
  last_train_open_ = segmentation_ && reserved_size_ == train.segment_size &&
                     (train.segments > 1 || egress_.keeps_ip_ids(train.flow.destination));
}

// If the last train is one datagram that can be a leader, the new train absorbs it.
[[gnu::noinline]] void UdpSender::start_train() {
  iovec leader{};
  if (last_train_open_) {
    const Train& last = trains_[train_count_ - 1];
    if (last.segments == 1 && is_leader(last.flow, reserved_size_, last.segment_size) &&
        last.flow == trains_[train_count_].flow) {
      leader = last.data;
      --train_count_;
    }
  }
  Train& train = trains_[train_count_++];
  train.data = {buffer_.get() + used_, 0};
  train.leader = leader;
  train.segment_size = reserved_size_;
  train.segments = 0;
  train.is_altered = train.goes_singly = false;
}

[[gnu::noinline]] bool UdpSender::flush() {
  last_train_open_ = false;
  for (size_t index = trains_sent_; index < train_count_; ++index) {
    messages_[index].msg_hdr = describe(trains_[index]);
  }
  const SpareSocket* latest = nullptr;
  while (trains_sent_ < train_count_) {
    Train& train = trains_[trains_sent_];
    SpareSocket& sockets = sockets_for(train);
    if (std::exchange(latest, &sockets) != &sockets) sockets.return_if_drained();
    const int sent = train.is_altered || train.flow.source_port != sockets.port()
                         ? send_resealed(train, sockets)
                         : send_run(sockets);
    if (sent < 0 && !recover(train, sockets, errno)) return false;
    if (sent >= 0) sockets.on_sent();
    trains_sent_ += size_t(std::max(sent, 0));
  }
  used_ = train_count_ = trains_sent_ = 0;
  return true;
}

SpareSocket& UdpSender::sockets_for(const Train& train) {
  const bool is_elsewhere = others_ != nullptr && train.flow.source_port != sockets_.port();
  SpareSocket* const other = is_elsewhere ? others_->find(train.flow.source_port) : nullptr;
  return other != nullptr ? *other : sockets_;
}

// Sends the next trains that have one source port, and returns as `sendmmsg` does.
int UdpSender::send_run(SpareSocket& sockets) {
  size_t end = trains_sent_ + 1;
  while (end < train_count_ && trains_[end].flow.source_port == sockets.port()) ++end;
  return sendmmsg(sockets.current(), &messages_[trains_sent_], unsigned(end - trains_sent_),
                  MSG_DONTWAIT);
}

// Returns false if the train must wait. Some kernels refuse GSO under IPsec or without checksum
// offload, each with an errno of its own.
bool UdpSender::recover(Train& train, SpareSocket& sockets, int error) {
  if (error == EAGAIN || error == EINTR) {
    // Only the buffer keeps short or unreliable packets from overrunning the interface's queue.
    const bool has_window =
        !train.flow.unreliable && train.segment_size >= net::Widening::kLongDatagram;
    return (has_window && sockets.change_lane()) || sockets.replace_if_clogged();
  }
  if (train.datagrams() > 1 && !train.goes_singly) {
    train.is_altered = train.goes_singly = true;
  } else {
    drop_train(train, error);
    ++trains_sent_;
  }
  return true;
}

// Sends the front of the train, and returns as `sendmmsg` does how many whole trains have left.
int UdpSender::send_resealed(Train& train, const SpareSocket& sockets) {
  train.is_altered = true;
  const bool leads = train.leader.iov_len != 0;
  Train part{.flow = train.flow, .data = leads ? train.leader : train.data};
  part.segment_size = uint16_t(std::min<size_t>(train.segment_size, part.data.iov_len));
  if (train.goes_singly) part.data.iov_len = part.segment_size;
  part.flow.source_port = sockets.port();
  for (Writer out({static_cast<uint8_t*>(part.data.iov_base), part.data.iov_len});
       !out.rest().empty(); ++part.segments) {
    reseal_(out.take(std::min<size_t>(part.segment_size, out.rest().size())), part.flow,
            part.segments);
  }
  const msghdr message = describe(part);
  if (sendmsg(sockets.current(), &message, MSG_DONTWAIT) < 0) return -1;
  if (train.goes_singly && std::exchange(segmentation_, false)) {
    log(LogLevel::kInfo, "the kernel refuses GSO to {}, so it is now off",
        train.flow.destination.to_string());
  }
  if (leads) {
    train.leader = {};
    return 0;
  }
  train.data = {static_cast<uint8_t*>(train.data.iov_base) + part.data.iov_len,
                train.data.iov_len - part.data.iov_len};
  train.segments -= part.segments;
  return train.segments == 0 ? 1 : 0;
}

bool UdpSender::extends_last_train(const net::Flow& flow, net::FlowId id, size_t size) const {
  if (!last_train_open_) return false;
  const Train& train = trains_[train_count_ - 1];
  const bool fits =
      size == train.segment_size || (size < train.segment_size && train.leader.iov_len == 0 &&
                                     !is_leader(flow, train.segment_size, size));
  return fits && train.datagrams() < kMaxSegments &&
         train.data.iov_len + train.leader.iov_len + size <= kMaxTrainSize &&
         ((id != net::FlowId::kNone && id == train.flow_id) || train.flow == flow);
}

// The source address is always named, since the ICRC covers it.
msghdr UdpSender::describe(Train& train) const {
  const net::Flow& flow = train.flow;
  train.destination = SocketAddress(flow.destination, flow.destination_port, flow.interface);
  train.parts = {train.data, train.leader};
  msghdr message{.msg_name = train.destination.data(),
                 .msg_namelen = SocketAddress::size(),
                 .msg_iov = train.parts.data(),
                 .msg_iovlen = train.leader.iov_len != 0 ? 2U : 1U,
                 .msg_control = train.control.data()};
  const bool v4 = flow.source.is_v4();
  const uint32_t interface = egress_.interface_for(flow);
  if (v4) {
    in_pktinfo source{int(interface)};
    std::memcpy(&source.ipi_spec_dst, flow.source.on_wire().data(), sizeof(in_addr));
    add_control(message, SOL_IP, IP_PKTINFO, source);
  } else {
    in6_pktinfo source{{}, interface};
    std::memcpy(&source.ipi6_addr, flow.source.gid().data(), sizeof(in6_addr));
    add_control(message, SOL_IPV6, IPV6_PKTINFO, source);
  }
  const int level = v4 ? SOL_IP : SOL_IPV6;
  // A group's default hop limit is 1.
  if (flow.destination.is_multicast() || flow.hop_limit != net::kDefaultHopLimit) {
    add_control(message, level, v4 ? IP_TTL : IPV6_HOPLIMIT, int{flow.hop_limit});
  }
  if (flow.traffic_class != 0) {
    add_control(message, level, v4 ? IP_TOS : IPV6_TCLASS, int{flow.traffic_class});
  }
  if (train.datagrams() > 1) add_control(message, SOL_UDP, UDP_SEGMENT, train.segment_size);
  return message;
}

void UdpSender::drop_train(const Train& train, int error) {
  counters_.drop(Drop::kSendFailed, train.datagrams());
  log(LogLevel::kWarn, "cannot send from {} to {}: {}{}", train.flow.source.to_string(),
      train.flow.destination.to_string(), describe_errno(error),
      error == EMSGSIZE ? "; the route's MTU may need a smaller path_mtu" : "");
}

}  // namespace softrnic::link
