// The iWARP engine: its QPs and connections, and a turn for each connection that has work.
#pragma once

#include <unordered_map>

#include "ddp/connection.hpp"
#include "ddp/endpoint.hpp"
#include "ddp/options.hpp"
#include "stack/base/shard_limit.hpp"
#include "stack/base/turns.hpp"
#include "stack/rdma/transport.hpp"

namespace softrnic::ddp {

class Engine final : public rdma::Transport, public net::StreamEngine {
 public:
  /// A connection is pending until it has sent its MPA Request. One too many closes the oldest.
  static constexpr size_t kMaxPendingConnections = 512;

  /// Each shard numbers its QPs from a range of its own.
  Engine(net::StreamNetwork& network, const Options& options, Counters& counters, size_t shard = 0)
      : network_(network),
        options_(options),
        counters_(counters),
        first_number_(uint32_t(shard) * kNumbersOfAShard) {}

  std::unique_ptr<rdma::Endpoint> attach(rdma::QueuePair& qp) override;
  std::unique_ptr<rdma::Connector> open_connector(rdma::Service service) override;
  net::Flow resolve(const ibv_ah_attr& address, const rdma::Port& port) const override;

  size_t transmit(Time now) override;
  Time next_deadline() const override { return turns_.has_ready() ? kAtOnce : turns_.next_timer(); }

  uint64_t requests_received() const override { return counters_[Counter::kPacketsReceived]; }
  /// The count includes the connections that are closing.
  size_t connections() const { return connections_.size(); }

  // The endpoints, connectors and connections call these.

  net::StreamNetwork& network() const { return network_; }
  const Options& options() const { return options_; }
  Counters& counters() const { return counters_; }

  uint32_t add_endpoint(Endpoint& endpoint);
  void remove_endpoint(uint32_t number) { endpoints_.erase(number); }
  /// Throws unless there is such a QP, fit for a new connection.
  Endpoint& unconnected_endpoint(uint32_t number) const;

  std::shared_ptr<Connection> add_connection(std::unique_ptr<net::Stream> stream);
  void pass_on(Connection& connection, Engine& next);
  Connection& add_pending(std::unique_ptr<net::Stream> stream);
  void wake(Connection& connection) { turns_.wake(connection); }

 private:
  size_t run_round(Time now);

  static constexpr uint32_t kNumbersOfAShard = (1 << 24) / kMostShards;

  net::StreamNetwork& network_;
  Options options_;
  Counters& counters_;
  std::unordered_map<uint32_t, Endpoint*> endpoints_;
  uint32_t first_number_;
  uint32_t last_offset_ = 1;
  Turns<Connection, Ready> turns_;
  List<Connection, Pending> pending_;
  std::unordered_map<Connection*, std::shared_ptr<Connection>> connections_;
};

}  // namespace softrnic::ddp
