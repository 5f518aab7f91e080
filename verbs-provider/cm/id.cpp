#include "verbs-provider/cm/id.hpp"

#include "verbs-provider/cm/service.hpp"
#include "verbs-provider/shared_port/registry_client.hpp"

namespace softrnic::cm {
namespace {

/// Linux's `net.rdma_ucm.max_backlog`.
constexpr uint32_t kMaxBacklog = 1024;

}  // namespace

Id::Id(Service& owner, uint32_t number, std::shared_ptr<Channel> events, rdma::Service kind)
    : handle(number),
      service(kind),
      channel(std::move(events)),
      owner_(owner),
      connector_shard_(&owner.nic().shards().first()),
      qp_shard_(connector_shard_) {}

void Id::bind(const net::SocketName& name) {
  auto bound = owner_.nic().transport().open_connector(service);
  bound->set_user(*this);
  const broker::YieldWhileAsking yielding(owner_.nic().shards());
  const uint16_t granted =
      bound->bind({name, has_option(RDMA_OPTION_ID_REUSEADDR), has_option(RDMA_OPTION_ID_AFONLY)});
  connector_ = std::move(bound);
  route.local = name;
  route.local.port = granted;
  state = State::kBound;
}

void Id::listen(uint32_t backlog) {
  backlog_ = backlog == 0 ? kMaxBacklog : std::min(backlog, kMaxBacklog);
  const broker::YieldWhileAsking yielding(owner_.nic().shards());
  if (state != State::kListening) connector().listen(route.traffic_class);
  state = State::kListening;
  log(LogLevel::kInfo, "listening on {}", route.local.to_string());
}

void Id::connect(const rdma::Port& from, const rdma::ConnectionParameters& parameters) {
  follow_qp(parameters.qp_number);
  route.connect_retries = int(program_allowances().late_listener / allowance::kConnectRetryPause);
  connector().connect(route, from, parameters);
  state = State::kConnected;
  qp_number_ = parameters.qp_number;
  has_had_qp_ = true;
}

void Id::accept(const rdma::Port& from, const rdma::ConnectionParameters& parameters) {
  follow_qp(parameters.qp_number);
  connector().accept(from, parameters);
  qp_number_ = parameters.qp_number;
  has_had_qp_ = true;
  observe::tell<&observe::Observer::on_accepted>(parameters.qp_number);
  tell_if_established();
}

void Id::tell_if_established() const {
  const auto* const qp = qp_number_ ? owner_.nic().find_qp(*qp_number_) : nullptr;
  if (qp == nullptr || qp->pair->state() != IBV_QPS_RTS) return;
  observe::tell<&observe::Observer::on_established>(*qp->pair, route);
}

void Id::follow_qp(uint32_t number) {
  const provider::Nic::PlacedQp* const qp = owner_.nic().find_qp(number);
  if (qp == nullptr || has_had_qp_) return;
  if (connector().follow(provider::Nic::transport(*qp->shard))) connector_shard_ = qp->shard;
  qp_shard_ = connector_shard_->index() == 0 ? qp->shard : connector_shard_;
}

void Id::disconnect() {
  qp_number_.reset();
  release_disconnection();
  connector().disconnect();
}

rdma::Connector& Id::connector() const {
  if (!connector_) refuse(EINVAL, "the ID is not bound to an address");
  return *connector_;
}

void Id::set_option(uint32_t name, int value) {
  if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
    if (service.qp_type == IBV_QPT_UD || value > 31) {
      refuse(EINVAL, "the ACK time-out is a code up to 31, for a connected QP");
    }
    route.ack_timeout = uint8_t(value);
  } else if (name == RDMA_OPTION_ID_TOS) {
    route.traffic_class = uint8_t(value);
  } else if (state > State::kBound &&
             (name == RDMA_OPTION_ID_AFONLY || value == 0 || state == State::kListening)) {
    refuse(EINVAL, "the option must be set before the ID listens or resolves");
  }
  const bool changed = has_option(name) != (value != 0);
  options[name] = value;
  const bool binds = name == RDMA_OPTION_ID_AFONLY || name == RDMA_OPTION_ID_REUSEADDR;
  if (!binds || !changed || state != State::kBound || !connector_) return;
  connector_.reset();
  bind(net::SocketName(route.local));
}

bool Id::has_option(uint32_t name) const {
  const auto found = options.find(name);
  return found != options.end() && found->second != 0;
}

void Id::on_event(const rdma::CmEvent& event) {
  const Uninterrupted uninterrupted;
  const auto visit = owner_.nic().shards().visit(*connector_shard_, *qp_shard_);
  release_disconnection();
  if (event.type == rdma::CmEventType::kEstablished) tell_if_established();
  if (event.type != rdma::CmEventType::kDisconnected) return report(event);
  const Time now = Clock::now();
  held_status_ = event.status;
  held_until_ = now + allowance::kLastPoll;
  must_catch_up_ = qp_shard_ != connector_shard_;
  must_catch_up_ ? qp_shard_->worker().set_alarm(*this, kAtOnce) : on_alarm(now);
}

rdma::CompletionQueue* Id::cq_with_fresh_completion() const {
  const auto* const qp = qp_number_ ? owner_.nic().find_qp(*qp_number_) : nullptr;
  if (qp == nullptr || qp->shard != qp_shard_) return nullptr;
  for (rdma::CompletionQueue* const cq :
       {qp->pair->setup().send_cq, qp->pair->setup().receive_cq}) {
    if (cq != nullptr && cq->has_fresh_completion()) return cq;
  }
  return nullptr;
}

void Id::on_alarm(Time now) {
  const Uninterrupted uninterrupted;
  // What the peer sent before it disconnected may still lie in the QP's own queue of the link.
  if (std::exchange(must_catch_up_, false)) qp_shard_->worker().catch_up(now);
  PollWaiter::unlink();
  rdma::CompletionQueue* const cq = cq_with_fresh_completion();
  if (!held_status_ || cq == nullptr || now >= held_until_) return release_disconnection();
  cq->poll_waiters.push_back(*this);
  qp_shard_->worker().set_alarm(*this, held_until_);
}

// The event is not queued here, since a poll must not allocate.
void Id::on_polled() { qp_shard_->worker().set_alarm(*this, kAtOnce); }

void Id::release_disconnection() {
  if (const auto status = std::exchange(held_status_, std::nullopt)) {
    report({rdma::CmEventType::kDisconnected, *status});
  }
}

// Until a request is accepted, the library could not tell which ID an event belongs to.
void Id::report(const rdma::CmEvent& event) {
  if (uid == 0) return;
  rdma_ucm_event_resp response = write_event(event, service.qp_type);
  response.uid = uid;
  response.id = handle;
  if (service.qp_type == IBV_QPT_UD && event.type == rdma::CmEventType::kEstablished && port) {
    response.param.ud.ah_attr = write_address(route.address(*port));
  }
  push(response);
}

void Id::on_request(std::unique_ptr<rdma::Connector> request, const rdma::Route& request_route,
                    const rdma::ConnectionParameters& parameters) {
  const Uninterrupted uninterrupted;
  if (queued_ >= backlog_ || owner_.is_full()) {
    return log(LogLevel::kWarn, "rejected a request from {}: {}", request_route.remote.to_string(),
               owner_.is_full() ? "all IDs are in use" : "the listener's backlog is full");
  }
  Id& child = add_child();
  child.route = request_route;
  child.route.ack_timeout = route.ack_timeout;
  child.connector_ = std::move(request);
  child.connector_->set_user(child);
  rdma_ucm_event_resp response =
      write_event({rdma::CmEventType::kConnectRequest, 0, parameters}, service.qp_type);
  response.uid = uid;
  response.id = child.handle;
  push(response);
}

Id& Id::add_child() {
  Id& child = owner_.create_id(channel, service);
  child.state = State::kConnected;
  child.is_unannounced = true;
  return child;
}

void Id::push(const rdma_ucm_event_resp& response) {
  channel->push({response, this});
  ++queued_;
}

void Id::on_delivered() {
  --queued_;
  ++events_reported;
}

std::vector<Event> Id::withdraw_events() {
  std::vector<Event> events;
  if (std::exchange(queued_, 0) == 0) return events;
  channel->erase_if([&](const Event& event) {
    if (event.owner == this) events.push_back(event);
    return event.owner == this;
  });
  return events;
}

}  // namespace softrnic::cm
