// The communication manager on QP 1: its IDs, their timers, and which one a message is for.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "rocev2/cm/communication.hpp"
#include "rocev2/cm/dreq_pace.hpp"
#include "rocev2/cm/registry.hpp"
#include "stack/base/timers.hpp"

namespace softrnic::roce::cm {

class Manager {
 public:
  /// Without a `registry`, the process has its addresses to itself.
  Manager(const net::LinkProperties& link, Counters& counters, RandomSource random,
          Registry* registry);

  std::unique_ptr<rdma::Connector> open_connector(rdma::Service service);

  void receive(const Packet& packet, const net::Flow& flow, Time now);
  void transmit(Outbox& out);
  bool has_messages() const { return !outbox_.empty(); }
  bool has_disconnects() const { return !disconnects_.empty(); }
  /// This is kAtOnce while it `has_messages`.
  Time next_deadline() const { return due_; }

  /// The count includes the communications in time-wait.
  size_t communications() const { return by_id_.size(); }

 private:
  friend class Communication;
  friend class Connector;
  /// A peer is known by its address and its communication ID.
  using Peer = std::pair<net::IpAddress, uint32_t>;

  Communication& create(rdma::Service service);
  void erase(const Communication& communication);
  Communication* find(const AddressedMessage& received);
  void on_new_request(const AddressedMessage& request);
  void wake_by(Communication& communication, Time deadline) {
    timers_.wake_by(communication, deadline);
    due_ = std::min(due_, deadline);
  }
  void update_deadline();
  void post(const AddressedMessage& addressed);

  const net::LinkProperties& link_;
  Counters& counters_;
  RandomSource random_;
  Registry* registry_;
  net::PortTable ports_;
  TimerQueue<Communication> timers_;
  std::map<uint32_t, Communication> by_id_;
  /// A repeated request finds its passive end here.
  std::map<Peer, Communication*> by_peer_;
  std::deque<AddressedMessage> outbox_;
  /// The DREQs wait here for their turn in the outbox.
  std::deque<AddressedMessage> disconnects_;
  DreqPace pace_;
  Psn psn_;
  Time due_ = kNever;
};

}  // namespace softrnic::roce::cm
