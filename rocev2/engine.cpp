#include "rocev2/engine.hpp"

#include "rocev2/rc_endpoint.hpp"
#include "stack/base/error.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::roce {
namespace {

constexpr uint32_t kIndexBits = 16;
constexpr uint32_t kIndexMask = (1 << kIndexBits) - 1;
/// QP 0 and QP 1 are the management QPs.
constexpr uint32_t kFirstFreeNumber = 2;
/// The top bit only tells a full member of the partition from a limited one.
constexpr uint16_t kPartitionMask = 0x7fff;
constexpr Duration kPushBackPause = 20us;

}  // namespace

Engine::Engine(const net::LinkProperties& link, Counters& counters, RandomSource random)
    : link_(link), counters_(counters), random_(std::move(random)), endpoints_(kIndexMask + 1) {}

std::unique_ptr<rdma::Endpoint> Engine::attach(rdma::QueuePair& qp) {
  if (qp.setup().type != IBV_QPT_RC) {
    refuse(EOPNOTSUPP, "qp_type {} is not supported; use IBV_QPT_RC", unsigned(qp.setup().type));
  }
  return std::make_unique<RcEndpoint>(*this, qp);
}

void Engine::receive(net::Datagram& datagram, Time now) {
  counters_.add(Counter::kPacketsReceived);
  counters_.add(Counter::kBytesReceived, datagram.payload.size());
  if (datagram.payload.size() < kBthSize + kIcrcSize) return counters_.drop(Drop::kTruncated);
  if (!verify_icrc(datagram)) return counters_.drop(Drop::kBadIcrc);
  Packet packet;
  if (const auto drop = parse_packet(datagram.payload, packet)) return counters_.drop(*drop);
  if (((packet.pkey ^ rdma::kDefaultPkey) & kPartitionMask) != 0) {
    return counters_.drop(Drop::kBadPkey);
  }
  Endpoint* const endpoint = endpoints_[packet.destination_qp & kIndexMask];
  if (endpoint == nullptr || packet.destination_qp >> kIndexBits != link_.qpn_prefix) {
    return counters_.drop(Drop::kUnknownQp);
  }
  endpoint->receive(packet, datagram.flow, now);
}

size_t Engine::transmit(net::DatagramSender& sender, Time now) {
  while (Endpoint* const due = timers_.pop_due(now)) wake(*due);
  Outbox out(sender, counters_, now);
  List<Ready> unfinished;
  while (!ready_.empty() && !out.blocked()) {
    Endpoint& endpoint = ready_.front();
    ready_.pop_front();
    if (endpoint.transmit(out)) {
      endpoint.Hook<Ready>::unlink();
      unfinished.push_back(endpoint);
    } else {
      timers_.wake_by(endpoint, endpoint.next_deadline());
    }
    endpoint.Hook<Holding>::unlink();
    if (endpoint.holds_ack()) holding_.push_back(endpoint);
  }
  ready_.splice(ready_.end(), unfinished);
  resume_ = out.blocked() ? now + kPushBackPause : kAtOnce;
  return out.sent();
}

Time Engine::next_deadline() const {
  return std::min(ready_.empty() ? kNever : resume_, timers_.next_deadline());
}

void Engine::release_held() {
  for (Endpoint& endpoint : holding_) {
    endpoint.release_ack();
    wake(endpoint);
  }
}

std::shared_ptr<PeerBuffer> Engine::peer_buffer(const Path& path) {
  const std::pair key(path.flow.destination, path.remote_qp >> kIndexBits);
  std::weak_ptr<PeerBuffer>& entry = peer_buffers_[key];
  if (auto existing = entry.lock()) return existing;
  std::shared_ptr<PeerBuffer> created(new PeerBuffer, [this, key](const PeerBuffer* buffer) {
    peer_buffers_.erase(key);
    delete buffer;
  });
  entry = created;
  return created;
}

uint32_t Engine::enrol(Endpoint& endpoint) {
  if (endpoint_count_ == rdma::kMaxQps) refuse(ENOMEM, "all {} QPs are in use", rdma::kMaxQps);
  while (true) {
    const uint32_t index = random_() & kIndexMask;
    const uint32_t number = uint32_t{link_.qpn_prefix} << kIndexBits | index;
    if (number < kFirstFreeNumber || endpoints_[index] != nullptr) continue;
    endpoints_[index] = &endpoint;
    ++endpoint_count_;
    return number;
  }
}

void Engine::withdraw(uint32_t number) {
  endpoints_[number & kIndexMask] = nullptr;
  --endpoint_count_;
}

void Engine::wake(Endpoint& endpoint) {
  if (!endpoint.Hook<Ready>::is_linked()) ready_.push_back(endpoint);
}

}  // namespace softrnic::roce
