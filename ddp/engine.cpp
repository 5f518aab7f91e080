#include "ddp/engine.hpp"

#include "ddp/connector.hpp"
#include "stack/base/error.hpp"
#include "stack/rdma/limits.hpp"
#include "stack/rdma/qp_attributes.hpp"

namespace softrnic::ddp {
namespace {

/// The link is read between rounds, so that what TCP has acknowledged is free for the next.
constexpr uint64_t kRoundBytes = 128 << 10;

}  // namespace

std::unique_ptr<rdma::Endpoint> Engine::attach(rdma::QueuePair& qp) {
  if (qp.setup().type != IBV_QPT_RC) decline(EOPNOTSUPP, "iWARP has only IBV_QPT_RC");
  return std::make_unique<Endpoint>(*this, qp);
}

std::unique_ptr<rdma::Connector> Engine::open_connector(rdma::Service service) {
  if (service.qp_type != IBV_QPT_RC) decline(EOPNOTSUPP, "iWARP has only RDMA_PS_TCP");
  return std::make_unique<Connector>(*this);
}

net::Flow Engine::resolve(const ibv_ah_attr& /*address*/, const rdma::Port& /*port*/) const {
  decline(EOPNOTSUPP, "iWARP has no address handles");
}

size_t Engine::transmit(Time now) {
  turns_.wake_due(now);
  return turns_.has_ready() ? run_round(now) : 0;
}

[[gnu::flatten, gnu::noinline]] size_t Engine::run_round(Time now) {
  const uint64_t before = counters_[Counter::kPacketsSent];
  const uint64_t end = counters_[Counter::kBytesSent] + kRoundBytes;
  turns_.run_round([&] { return counters_[Counter::kBytesSent] < end; },
                   [&](Connection& connection) {
                     const bool was_closed = connection.is_closed();
                     const bool has_more = connection.transmit(now);
                     turns_.wake_by(connection, connection.next_deadline());
                     if (!was_closed) return has_more ? Turn::kHasMore : Turn::kDone;
                     // The rdma_cm ID may still hold the connection.
                     connection.Hook<Ready>::unlink();
                     connections_.erase(&connection);
                     return Turn::kDestroyed;
                   });
  return counters_[Counter::kPacketsSent] - before;
}

uint32_t Engine::add_endpoint(Endpoint& endpoint) {
  if (endpoints_.size() == rdma::kMaxQps) refuse(ENOMEM, "all {} QPs are in use", rdma::kMaxQps);
  do {
    last_offset_ = std::max((last_offset_ + 1) % kNumbersOfAShard, 2U);
  } while (!endpoints_.try_emplace(first_number_ + last_offset_, &endpoint).second);
  return first_number_ + last_offset_;
}

Endpoint& Engine::unconnected_endpoint(uint32_t number) const {
  const auto found = endpoints_.find(number);
  if (found == endpoints_.end()) refuse(EINVAL, "qp_num {:#x} names no QP", number);
  Endpoint& endpoint = *found->second;
  if (endpoint.connection != nullptr) refuse(EINVAL, "QP {:#x} has a connection already", number);
  if (endpoint.qp().state() >= IBV_QPS_RTS) {
    refuse(EINVAL, "QP {:#x} is in {}; reset it first", number,
           rdma::state_name(endpoint.qp().state()));
  }
  return endpoint;
}

std::shared_ptr<Connection> Engine::add_connection(std::unique_ptr<net::Stream> stream) {
  auto connection = std::make_shared<Connection>(*this, std::move(stream));
  connections_.emplace(connection.get(), connection);
  return connection;
}

void Engine::pass_on(Connection& connection, Engine& next) {
  next.connections_.emplace(&connection, connections_.at(&connection));
  connections_.erase(&connection);
  connection.move_to(next);
}

Connection& Engine::add_pending(std::unique_ptr<net::Stream> stream) {
  if (pending_.size() == kMaxPendingConnections) {
    pending_.front().fail_startup(rdma::CmEventType::kConnectError, ETIMEDOUT,
                                  "it is the oldest of too many that have sent no MPA Request");
  }
  pending_.push_back(*add_connection(std::move(stream)));
  return pending_.back();
}

}  // namespace softrnic::ddp
