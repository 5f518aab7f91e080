#include "rocev2/cm/manager.hpp"

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"

namespace softrnic::roce::cm {
namespace {

constexpr size_t kMaxCommunications = 1 << 18;
/// A flood of requests leaves the rest to the program's own IDs.
constexpr size_t kMaxCommunicationsToAccept = kMaxCommunications / 2;
constexpr size_t kMaxQueuedMessages = 1 << 16;

bool is_request(Kind kind) { return kind == Kind::kReq || kind == Kind::kSidrReq; }

}  // namespace

/// The program holds this end of an ID. The communication outlives it by the time-wait.
class Connector final : public rdma::Connector {
 public:
  Connector(Manager& manager, rdma::Service service)
      : manager_(manager), communication_(manager.create(service)) {}
  Connector(const Connector&) = delete;
  Connector& operator=(const Connector&) = delete;

  ~Connector() override {
    if (bound_) manager_.ports_.release(id());
    communication_.abandon();
  }

  Communication& communication() const { return communication_; }

  void set_user(rdma::ConnectorUser& user) override { communication_.user = &user; }

  uint16_t bind(const net::Binding& binding) override {
    bound_ = true;
    return manager_.ports_.claim(id(), communication_.service().space, binding);
  }
  void listen(uint8_t /*traffic_class*/) override { manager_.ports_.listen(id()); }

  void connect(const rdma::Route& route, const rdma::Port& port,
               const rdma::ConnectionParameters& parameters) override {
    communication_.connect(route, port, parameters);
  }
  void confirm() override { communication_.confirm(); }
  void accept(const rdma::Port& port, const rdma::ConnectionParameters& parameters) override {
    communication_.accept(port, parameters);
  }
  void reject(Bytes private_data, uint8_t reason) override {
    communication_.reject(private_data, Reason(reason));
  }
  void assume_established() override { communication_.assume_established(); }
  void disconnect() override { communication_.disconnect(); }
  int qp_attributes(const rdma::Port& port, ibv_qp_attr& attributes) const override {
    return communication_.qp_attributes(port, attributes);
  }

 private:
  uint32_t id() const { return communication_.id(); }

  Manager& manager_;
  Communication& communication_;
  bool bound_ = false;
};

Manager::Manager(const net::LinkProperties& link, Counters& counters, RandomSource random,
                 Registry* registry)
    : link_(link),
      counters_(counters),
      random_(std::move(random)),
      registry_(registry),
      ports_(
          net::PortTable::Rules::kRdmaCm, [this] { return random_(); }, registry) {}

std::unique_ptr<rdma::Connector> Manager::open_connector(rdma::Service service) {
  if (by_id_.size() >= kMaxCommunications) {
    refuse(ENOMEM, "all {} communication IDs are in use or in time-wait", kMaxCommunications);
  }
  return std::make_unique<Connector>(*this, service);
}

Communication& Manager::create(rdma::Service service) {
  while (true) {
    const uint32_t id = random_id(link_, random_());
    if (id == 0) continue;
    const auto [entry, is_new] = by_id_.try_emplace(id, *this, id, service);
    if (is_new) return entry->second;
  }
}

void Manager::erase(const Communication& communication) {
  const auto passive = by_peer_.find({communication.peer_address(), communication.peer_id()});
  if (passive != by_peer_.end() && passive->second == &communication) by_peer_.erase(passive);
  by_id_.erase(communication.id());
}

[[gnu::noinline]] void Manager::receive(const Packet& packet, const net::Flow& flow, Time now) try {
  AddressedMessage addressed;
  if (const auto drop = parse_message(packet, flow, addressed)) return counters_.drop(*drop);
  counters_.add(Counter::kCmMessagesReceived);
  if (Communication* const known = find(addressed)) return known->receive(addressed, now);
  if (is_request(addressed.message.kind)) return on_new_request(addressed);
  if (const auto answer = answer_stray(addressed)) return post(*answer);
  counters_.drop(Drop::kUnexpectedResponse);
} catch (const std::bad_alloc&) {
  counters_.drop(Drop::kNoMemory);
}

// A peer that gives up before it has an answer does not know our ID.
Communication* Manager::find(const AddressedMessage& received) {
  const Message& message = received.message;
  if (message.remote_id == 0) {
    const auto found = by_peer_.find({received.from, message.local_id});
    return found != by_peer_.end() ? found->second : nullptr;
  }
  const auto found = by_id_.find(message.remote_id);
  return found != by_id_.end() && found->second.is_from_peer(received) ? &found->second : nullptr;
}

void Manager::on_new_request(const AddressedMessage& request) {
  const Message& message = request.message;
  const auto refuse_with = [&](Reason reason) {
    log(LogLevel::kInfo, "rejected a request from {}: {}", request.from.to_string(),
        describe(reason));
    post(rejection_of(request, reason));
  };
  const auto listener_id = ports_.find_listener(message.service_id, request.to);
  const auto header = IpHeader::parse(message.private_data);
  // While a broker is being replaced, a request may reach a process that is not its listener's.
  if (!listener_id && registry_ != nullptr) return counters_.drop(Drop::kClosedPort);
  if (!listener_id || !header) return refuse_with(Reason::kInvalidServiceId);
  const Communication& listener = by_id_.at(*listener_id);
  if (const auto reason = listener.check_request(message)) return refuse_with(*reason);
  if (by_id_.size() >= kMaxCommunicationsToAccept) return refuse_with(Reason::kNoResources);

  auto handle = std::make_unique<Connector>(*this, listener.service());
  Communication& passive = handle->communication();
  const rdma::ConnectionParameters parameters = passive.take_request(request, *header);
  by_peer_[{request.from, message.local_id}] = &passive;
  const rdma::Route route = passive.route();
  listener.user->on_request(std::move(handle), route, parameters);
}

void Manager::post(const AddressedMessage& addressed) {
  auto& queue = addressed.message.kind == Kind::kDreq ? disconnects_ : outbox_;
  if (queue.size() >= kMaxQueuedMessages) return counters_.drop(Drop::kSendFailed);
  queue.push_back(addressed);
  update_deadline();
}

void Manager::update_deadline() {
  due_ = has_messages()
             ? kAtOnce
             : std::min(timers_.next_deadline(), has_disconnects() ? pace_.next_turn() : kNever);
}

void Manager::transmit(Outbox& out) {
  while (Communication* const due = timers_.pop_due(out.now())) due->run_timer(out.now());
  for (; has_disconnects() && pace_.next_turn() <= out.now(); disconnects_.pop_front()) {
    outbox_.push_back(std::move(disconnects_.front()));
    pace_.on_sent(out.now());
  }
  for (; !outbox_.empty() && send_message(out, outbox_.front(), link_, psn_); outbox_.pop_front()) {
    counters_.add(Counter::kCmMessagesSent);
    psn_ = psn_ + 1;
  }
  update_deadline();
}

}  // namespace softrnic::roce::cm
