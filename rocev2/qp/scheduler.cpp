#include "rocev2/qp/scheduler.hpp"

#include <numeric>

#include "stack/rdma/limits.hpp"
#include "stack/rdma/qp_attributes.hpp"

namespace softrnic::roce {
namespace {

/// Counts what leaves in its lifetime as one QP's.
class Departures {
 public:
  Departures(const Endpoint& endpoint, const Outbox& out)
      : qp_(endpoint.qp()), out_(out), packets_(out.sent()), bytes_(out.bytes()) {}
  Departures(const Departures&) = delete;
  Departures& operator=(const Departures&) = delete;
  ~Departures() {
    qp_.count(rdma::PortCounter::kPacketsSent, out_.sent() - packets_);
    qp_.count(rdma::PortCounter::kBytesSent, out_.bytes() - bytes_);
  }

 private:
  const rdma::QueuePair& qp_;
  const Outbox& out_;
  size_t packets_;
  uint64_t bytes_;
};

}  // namespace

Endpoint::Endpoint(Context& context, rdma::QueuePair& qp)
    : context_(context), qp_(qp), number_(context.scheduler.add(*this)) {}

Endpoint::~Endpoint() { context_.scheduler.remove(*this); }

ibv_qp_attr Endpoint::plan_change(const ibv_qp_attr& change, int mask,
                                  const rdma::Port& port) const {
  const ibv_qp_type type = qp_.setup().type;
  const ibv_qp_attr next = rdma::apply_change(type, qp_.attributes(), change, mask, port);
  if (type == IBV_QPT_UD || !makes_path(qp_.state(), next.qp_state)) return next;
  const net::IpAddress peer = resolve_address(next.ah_attr, port).destination;
  if (!peer.is_multicast()) return next;
  refuse(EINVAL, "ah_attr.grh.dgid is {}, which is not one peer's address", peer.to_string());
}

// The post may answer any message that has arrived. Hardware would have acknowledged that by now,
// and Gloo for one takes an answer to mean that its own send has completed.
void Endpoint::on_send_posted() {
  context_.scheduler.release_acks();
  wake();
}

Scheduler::Scheduler(const net::LinkProperties& link, RandomSource random)
    : blocks_(link.qpn_count() / net::kQpnsInBlock), random_(std::move(random)) {
  std::iota(blocks_.begin(), blocks_.end(), net::block_of(link.first_qpn()));
}

uint32_t Scheduler::add(Endpoint& endpoint) {
  constexpr uint32_t kFirstFreeNumber = 2;  // QP 0 and QP 1 are the management QPs.
  if (count_ == std::min<size_t>(rdma::kMaxQps, blocks_.size() * net::kQpnsInBlock)) {
    refuse(ENOMEM, "all {} QPs are in use", count_);
  }
  while (true) {
    const uint32_t draw = random_();
    const uint16_t block = blocks_[draw / net::kQpnsInBlock % blocks_.size()];
    const uint32_t number = block * net::kQpnsInBlock + draw % net::kQpnsInBlock;
    if (number < kFirstFreeNumber || find(number) != nullptr || is_taken_elsewhere(number))
      continue;
    if (!by_number_[block]) by_number_[block] = std::make_unique<Block>();
    (*by_number_[block])[number % net::kQpnsInBlock] = &endpoint;
    ++count_;
    return number;
  }
}

void Scheduler::remove(const Endpoint& endpoint) {
  const uint32_t number = endpoint.number();
  (*by_number_[net::block_of(number)])[number % net::kQpnsInBlock] = nullptr;
  --count_;
}

void Scheduler::transmit(Outbox& out, size_t& turns_left) {
  turns_.wake_due(out.now());
  if (acks_lead_) transmit_acks(out);
  if (!turns_.has_ready()) return;
  turns_.run_round([&] { return !out.blocked() && turns_left != 0; },
                   [&](Endpoint& endpoint) {
                     --turns_left;
                     const Departures departures(endpoint, out);
                     if (endpoint.transmit(out)) return Turn::kHasMore;
                     sleep(endpoint, endpoint.next_deadline());
                     return Turn::kDone;
                   });
}

void Scheduler::transmit_acks(Outbox& out) {
  for (; !owing_.empty(); owing_.pop_front()) {
    const Departures departures(owing_.front(), out);
    owing_.front().send_ack(out);
    if (out.blocked()) return;
  }
  acks_lead_ = false;
}

}  // namespace softrnic::roce
