// An rdma_cm ID, as the kernel would keep it.
#pragma once

#include <map>
#include <memory>

#include "verbs-provider/cm/channel.hpp"
#include "verbs-provider/cm/marshal.hpp"

namespace softrnic::cm {

class Service;

/// The RNIC's lock guards every ID. Its own events need only the lock of its QP's shard.
class Id final : public rdma::ConnectorUser, private progress::Alarm, private rdma::PollWaiter {
 public:
  enum class State : uint8_t { kIdle, kBound, kListening, kResolved, kRouted, kConnected };

  Id(Service& owner, uint32_t number, std::shared_ptr<Channel> events, rdma::Service kind);
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;

  void bind(const net::SocketName& name);
  void listen(uint32_t backlog);
  void connect(const rdma::Port& from, const rdma::ConnectionParameters& parameters);
  void accept(const rdma::Port& from, const rdma::ConnectionParameters& parameters);
  void disconnect();
  /// Throws if the ID has no connector.
  rdma::Connector& connector() const;
  /// Ends whatever the ID has begun.
  void drop_connector() { connector_.reset(); }
  void set_option(uint32_t name, int value);

  void on_event(const rdma::CmEvent& event) override;
  void on_request(std::unique_ptr<rdma::Connector> request, const rdma::Route& request_route,
                  const rdma::ConnectionParameters& parameters) override;
  void push(const rdma_ucm_event_resp& response);
  /// The ID of a request, which has no user until it is accepted.
  Id& add_child();
  /// The program has been given one of this ID's events.
  void on_delivered();
  /// Takes this ID's events out of its channel.
  std::vector<Event> withdraw_events();
  bool has_queued_events() const { return queued_ != 0; }

  const uint32_t handle;
  const rdma::Service service;
  std::shared_ptr<Channel> channel;
  /// The value by which librdmacm knows this ID.
  uint64_t uid = 0;
  uint32_t events_reported = 0;
  /// The ID's request waits in the channel. Until the program takes it, the listener owns the ID.
  bool is_unannounced = false;

  State state = State::kIdle;
  rdma::Route route;
  /// Whether the program's addresses are `sockaddr_in6`, even if they hold IPv4 addresses.
  bool ipv6 = false;
  /// The device's port, once the address that leads to it has been looked up.
  std::optional<rdma::Port> port;
  /// The options' values, by `RDMA_OPTION_ID_*`.
  std::map<uint32_t, int> options;

  /// The matching kernel ID, if this ID is on a real RNIC or listens on all devices.
  std::optional<uint32_t> kernel_id;

 private:
  void follow_qp(uint32_t number);
  void tell_if_established() const;
  bool has_option(uint32_t name) const;
  rdma::CompletionQueue* cq_with_fresh_completion() const;
  void on_alarm(Time now) override;
  void on_polled() override;
  void release_disconnection();
  void report(const rdma::CmEvent& event);

  Service& owner_;
  std::unique_ptr<rdma::Connector> connector_;
  /// RoCE's connectors stay on the first shard, while iWARP's move to their QP's.
  provider::Shard* connector_shard_;
  provider::Shard* qp_shard_;
  bool has_had_qp_ = false;
  bool must_catch_up_ = false;
  /// The number of this ID's events in the channel. A listener has only requests there.
  size_t queued_ = 0;
  size_t backlog_ = 0;
  /// The connection's QP number, until the program itself disconnects.
  std::optional<uint32_t> qp_number_;
  /// The status of a DISCONNECTED that waits for the program's next poll, and until when.
  std::optional<int> held_status_;
  Time held_until_;
};

inline bool is_request(const rdma_ucm_event_resp& event) {
  return event.event == uint32_t(rdma::CmEventType::kConnectRequest);
}

}  // namespace softrnic::cm
