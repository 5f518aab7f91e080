#include "rocev2/cm/communication.hpp"

#include <utility>

#include "rocev2/cm/manager.hpp"
#include "rocev2/wire/timing.hpp"
#include "stack/base/error.hpp"
#include "stack/base/log.hpp"

namespace softrnic::roce::cm {
namespace {

using enum rdma::CmEventType;

/// This is about a second, so a peer that never answers is unreachable after twelve.
constexpr uint8_t kResponseTimeout = 18;
constexpr uint8_t kRetries = 10;
/// Our MRA asks for this, about a minute, and we grant a peer no longer time-out.
constexpr uint8_t kServiceTimeout = 24;
/// Linux's rdma_cm gives QPs about two seconds.
constexpr uint8_t kDefaultAckTimeout = 19;
constexpr uint8_t kMostQpRetries = 7;

Message describe_qp(Message message, const rdma::Port& port,
                    const rdma::ConnectionParameters& parameters) {
  message.guid = port.guid();
  message.qp = parameters.qp_number;
  message.responder_resources = parameters.responder_resources;
  message.initiator_depth = parameters.initiator_depth;
  message.retry_count = std::min(parameters.retry_count, kMostQpRetries);
  message.rnr_retry_count = std::min(parameters.rnr_retry_count, kMostQpRetries);
  message.flow_control = parameters.flow_control;
  message.srq = parameters.srq;
  return message;
}

/// Returns what the peer's message tells the program. What the peer initiates, we respond to.
rdma::ConnectionParameters parameters_of(const Message& message, size_t header_size = 0) {
  return {.qp_number = message.qp,
          .qkey = message.qkey,
          .private_data = {message.private_data.begin() + ptrdiff_t(header_size),
                           message.private_data.end()},
          .responder_resources = message.initiator_depth,
          .initiator_depth = message.responder_resources,
          .retry_count = message.retry_count,
          .rnr_retry_count = message.rnr_retry_count,
          .flow_control = message.flow_control,
          .srq = message.srq};
}

Message without_private_data(Message message) {
  message.private_data = std::vector<uint8_t>();
  return message;
}

bool is_xrc(ibv_qp_type type) { return type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV; }

/// XRC has this number among the extended transport types.
constexpr uint8_t kXrcExtension = 1;

TransportType transport_type_of(ibv_qp_type type) {
  if (is_xrc(type)) return TransportType::kExtended;
  return type == IBV_QPT_UC ? TransportType::kUc : TransportType::kRc;
}

}  // namespace

// The program's calls.

void Communication::connect(const rdma::Route& route, const rdma::Port& port,
                            const rdma::ConnectionParameters& parameters) {
  expect(State::kIdle, "has connected already");
  const Kind kind = is_datagram() ? Kind::kSidrReq : Kind::kReq;
  if (const size_t most = private_data_size(kind) - IpHeader::kSize;
      parameters.private_data.size() > most) {
    refuse(EINVAL, "private_data_len is {}; a {} holds {}", parameters.private_data.size(),
           name_of(kind), most);
  }
  active_ = true;
  route_ = route;
  transaction_ = uint64_t{manager_.random_()} << 32 | id_;
  const IpHeader header{route.local.address, route.local.port, route.remote.address};
  AddressedMessage request = make_message(kind, header.before(parameters.private_data));
  Message& message = request.message = describe_qp(request.message, port, parameters);
  message.service_id = service_id(service_.space, route.remote.port);
  message.psn = Psn(manager_.random_()).value();
  message.transport_type = transport_type_of(service_.qp_type);
  message.extended_transport_type = is_xrc(service_.qp_type) ? kXrcExtension : 0;
  message.remote_response_timeout = message.local_response_timeout = kResponseTimeout;
  message.max_retries = kRetries;
  message.mtu = port.active_mtu;
  message.local_gid = route.local.address;
  message.remote_gid = route.remote.address;
  // Both ends take their UDP source port from the flow label.
  message.flow_label = manager_.random_() % 0xfffff + 1;
  message.traffic_class = route.traffic_class;
  message.hop_limit = net::kDefaultHopLimit;
  message.ack_timeout = route.ack_timeout.value_or(kDefaultAckTimeout);
  ours_ = without_private_data(message);
  send(request, State::kReqSent);
}

void Communication::confirm() {
  expect(State::kRepReceived, "has no reply to confirm");
  send(make_message(Kind::kRtu), State::kEstablished);
}

void Communication::accept(const rdma::Port& port, const rdma::ConnectionParameters& parameters) {
  expect(State::kReqReceived, "has no request to accept");
  AddressedMessage reply =
      make_message(is_datagram() ? Kind::kSidrRep : Kind::kRep, parameters.private_data);
  Message& message = reply.message = describe_qp(reply.message, port, parameters);
  if (is_datagram()) {
    message.qkey = parameters.qkey != 0 ? parameters.qkey : rdma::kDefaultQkey;
    return send(reply, State::kTimeWait);
  }
  message.psn = ours_.psn;
  message.ack_timeout = kLeastAckTimeout;
  ours_ = without_private_data(message);
  if (is_xrc(service_.qp_type)) {
    message.ee_context = std::exchange(message.qp, 0);
    message.srq = true;
  }
  send(reply, State::kRepSent);
}

void Communication::reject(Bytes private_data, Reason reason) {
  if (state_ != State::kRepReceived) expect(State::kReqReceived, "has nothing to reject");
  send(rejection(reason, private_data), State::kTimeWait);
}

void Communication::assume_established() {
  if (state_ == State::kEstablished) decline(EISCONN, "the ID is connected already");
  expect(State::kRepSent, "has not accepted a request");
  enter(State::kEstablished);
  report(kEstablished);
}

void Communication::disconnect() {
  if (state_ == State::kIdle || is_datagram()) refuse(EINVAL, "the ID is not connected");
  if (state_ == State::kEstablished || state_ == State::kRepSent) {
    send_dreq();
  } else if (state_ == State::kDreqReceived) {
    send(make_message(Kind::kDrep), State::kTimeWait);
  }
}

void Communication::send_dreq() {
  transaction_ = uint64_t{manager_.random_()} << 32 | id_;
  send(make_message(Kind::kDreq), State::kDreqSent);
}

int Communication::qp_attributes(const rdma::Port& port, ibv_qp_attr& attributes) const {
  constexpr int kInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  attributes.port_num = rdma::kPortNumber;
  if (is_datagram()) {
    attributes.qkey = rdma::kDefaultQkey;
    return kInit | IBV_QP_QKEY;
  }
  const bool has_peer = theirs_.kind == Kind::kReq || theirs_.kind == Kind::kRep;
  if (attributes.qp_state == IBV_QPS_INIT) {
    attributes.qp_access_flags = has_peer ? IBV_ACCESS_REMOTE_WRITE : 0;
    if (theirs_.initiator_depth != 0) {
      attributes.qp_access_flags |=
          IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | rdma::kAccessFlushGlobal;
    }
    return kInit | IBV_QP_ACCESS_FLAGS;
  }
  if (!has_peer) refuse(EINVAL, "the ID has not heard from a peer yet");
  const bool reliable = service_.qp_type != IBV_QPT_UC;
  if (attributes.qp_state == IBV_QPS_RTR) {
    attributes.ah_attr = route_.address(port);
    attributes.ah_attr.grh.flow_label = request().flow_label;
    attributes.path_mtu = ibv_mtu(request().mtu);
    attributes.dest_qp_num = theirs_.qp;
    attributes.rq_psn = ours_.psn;
    attributes.max_dest_rd_atomic = theirs_.initiator_depth;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  }
  if (attributes.qp_state != IBV_QPS_RTS) refuse(EINVAL, "qp_state must be INIT, RTR or RTS");
  attributes.sq_psn = theirs_.psn;
  attributes.timeout = request().ack_timeout;
  attributes.retry_cnt = request().retry_count;
  attributes.rnr_retry = theirs_.rnr_retry_count;
  attributes.max_rd_atomic = theirs_.responder_resources;
  return IBV_QP_STATE | IBV_QP_SQ_PSN |
         (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
                   : 0);
}

void Communication::abandon() {
  user = nullptr;
  try {
    // A DREQ is repeated until it is answered, since the peer may have no other sign of the end.
    if (state_ == State::kEstablished || state_ == State::kRepSent) send_dreq();
    if (state_ == State::kDreqSent) return;
    if (const auto closing = closing_message()) send(*closing, State::kTimeWait);
  } catch (const std::bad_alloc&) {
    manager_.counters_.drop(Drop::kNoMemory);
  }
  if (state_ == State::kIdle || state_ == State::kClosed) return manager_.erase(*this);
  if (state_ != State::kTimeWait) enter(State::kTimeWait);
}

void Communication::expect(State state, const char* what) const {
  if (state_ == state) return;
  // The peer can end the exchange at any moment, so the program could not have known.
  if (state_ >= State::kDreqReceived) decline(EINVAL, "the ID {}, since it has ended", what);
  refuse(EINVAL, "the ID {}", what);
}

// The peer's messages.

std::optional<Reason> Communication::check_request(const Message& request) const {
  if (is_datagram() != (request.kind == Kind::kSidrReq)) return Reason::kInvalidServiceId;
  if (is_datagram()) return std::nullopt;
  if (request.transport_type != transport_type_of(service_.qp_type)) {
    return Reason::kInvalidTransportType;
  }
  if (request.mtu < IBV_MTU_256 || request.mtu > IBV_MTU_4096) return Reason::kInvalidMtu;
  return std::nullopt;
}

rdma::ConnectionParameters Communication::take_request(const AddressedMessage& request,
                                                       const IpHeader& header) {
  theirs_ = without_private_data(request.message);
  transaction_ = theirs_.transaction;
  ours_.psn = Psn(manager_.random_()).value();
  route_ = {{request.to, uint16_t(theirs_.service_id), request.interface},
            {request.from, header.source_port, request.interface},
            is_datagram() ? request.traffic_class : theirs_.traffic_class};
  enter(State::kReqReceived);
  return parameters_of(request.message, IpHeader::kSize);
}

// Until its REP has come, the active end does not know the peer's ID.
bool Communication::is_from_peer(const AddressedMessage& received) const {
  const Message& message = received.message;
  return state_ != State::kIdle && received.from == peer_address() &&
         (peer_id() == 0 || message.local_id == peer_id());
}

void Communication::receive(const AddressedMessage& received, Time now) {
  const Message& message = received.message;
  const bool sidr = message.kind == Kind::kSidrReq || message.kind == Kind::kSidrRep;
  if (sidr != is_datagram()) return manager_.counters_.drop(Drop::kWrongState);
  if (retries_connect(message, now)) return;
  switch (message.kind) {
    case Kind::kReq:
    case Kind::kSidrReq:
      return on_repeated_request(received);
    case Kind::kMra:
      return on_mra(message, now);
    case Kind::kRej:
      return on_rej(message);
    case Kind::kRep:
      return on_rep(received);
    case Kind::kRtu:
      if (state_ == State::kRepSent) assume_established();
      return;
    case Kind::kDreq:
      if (state_ >= State::kTimeWait) return manager_.post(answer_to(received, Kind::kDrep));
      if (state_ != State::kReqSent) return on_dreq(message);
      // The REP has been lost, and its sender has left. No MRA of its counts any longer.
      deadline_ = std::min(deadline_, now + wait_in_state());
      return manager_.wake_by(*this, deadline_);
    case Kind::kDrep:
      if (state_ != State::kDreqSent) return;
      enter(State::kTimeWait);
      return report(kDisconnected);
    case Kind::kSidrRep:
      return on_sidr_rep(message);
  }
}

void Communication::on_repeated_request(const AddressedMessage& received) {
  manager_.counters_.add(Counter::kDuplicateRequests);
  const Kind last = last_sent_ ? last_sent_->message.kind : Kind::kReq;
  if (state_ == State::kRepSent || last == Kind::kRej || last == Kind::kSidrRep) {
    if (last_sent_) manager_.post(*last_sent_);
  } else if (state_ == State::kReqReceived && !is_datagram()) {
    AddressedMessage mra = make_message(Kind::kMra);
    mra.message.service_timeout = kServiceTimeout;
    manager_.post(mra);
  } else if (state_ >= State::kTimeWait || user == nullptr) {
    manager_.post(rejection_of(received, Reason::kStaleConnection));
  }
}

bool Communication::retries_connect(const Message& answer, Time now) {
  const bool no_listener = answer.kind == Kind::kRej ? answer.reason == Reason::kInvalidServiceId
                                                     : answer.status == SidrStatus::kUnsupported;
  if (!no_listener || state_ != State::kReqSent || route_.connect_retries == 0) return false;
  --route_.connect_retries;
  retries_left_ = kRetries;
  deadline_ = now + allowance::kConnectRetryPause;
  manager_.wake_by(*this, deadline_);
  return true;
}

void Communication::on_rep(const AddressedMessage& received) {
  if (state_ == State::kReqSent) {
    Message reply = received.message;
    if (is_xrc(service_.qp_type)) reply.qp = reply.ee_context;
    theirs_ = without_private_data(reply);
    enter(State::kRepReceived);
    return report(kConnectResponse, 0, parameters_of(reply));
  }
  manager_.counters_.add(Counter::kDuplicateRequests);
  if (state_ == State::kRepReceived) {
    AddressedMessage mra = answer_to(received, Kind::kMra);
    mra.message.service_timeout = kServiceTimeout;
    manager_.post(mra);
  } else if (state_ == State::kEstablished && active_) {
    manager_.post(answer_to(received, Kind::kRtu));
  } else if (state_ >= State::kTimeWait) {
    manager_.post(rejection_of(received, Reason::kStaleConnection));
  }
}

void Communication::on_mra(const Message& mra, Time now) {
  const bool awaited =
      mra.answered == Answered::kReq ? state_ == State::kReqSent : state_ == State::kRepSent;
  if (!awaited) return;
  deadline_ = now + timeout_of(std::min(mra.service_timeout, kServiceTimeout)) + wait_in_state();
}

void Communication::on_rej(const Message& rej) {
  if (state_ >= State::kDreqReceived) return;
  log(LogLevel::kInfo, "{} rejected the connection: {}", route_.remote.to_string(),
      describe(rej.reason));
  const bool leaving = state_ == State::kDreqSent;
  enter(state_ >= State::kRepSent ? State::kTimeWait : State::kClosed);
  if (leaving) return report(kDisconnected);
  report(kRejected, int(rej.reason), {.private_data = rej.private_data});
}

void Communication::on_dreq(const Message& dreq) {
  if (dreq.qp != ours_.qp || state_ < State::kRepSent || state_ == State::kDreqReceived) return;
  transaction_ = dreq.transaction;
  // When two DREQs cross, each program has disconnected already.
  if (state_ == State::kDreqSent) {
    send(make_message(Kind::kDrep), State::kTimeWait);
  } else {
    enter(State::kDreqReceived);
  }
  report(kDisconnected);
}

void Communication::on_sidr_rep(const Message& reply) {
  if (state_ != State::kReqSent) return;
  enter(State::kClosed);
  const bool found = reply.status == SidrStatus::kSuccess;
  report(found ? kEstablished : kUnreachable, int(reply.status), parameters_of(reply));
}

// Time.

void Communication::run_timer(Time now) {
  if (deadline_ == kAtOnce) {
    deadline_ = now + wait_in_state();
  } else if (now >= deadline_ && state_ == State::kTimeWait) {
    if (user == nullptr) return manager_.erase(*this);
    enter(State::kClosed);
    if (ours_.qp != 0 && theirs_.qp != 0) report(kTimeWaitExit);
  } else if (now >= deadline_ && retries_left_ == 0) {
    give_up();
  } else if (now >= deadline_ && last_sent_) {
    --retries_left_;
    manager_.counters_.add(Counter::kTimeouts);
    manager_.post(*last_sent_);
    deadline_ = now + wait_in_state();
  }
  manager_.wake_by(*this, deadline_);
}

void Communication::give_up() {
  if (state_ == State::kDreqSent) {
    enter(State::kTimeWait);
    return report(kDisconnected, -ETIMEDOUT);
  }
  const net::Flow flow{.source = route_.local.address,
                       .destination = peer_address(),
                       .interface = route_.local.interface};
  log(LogLevel::kWarn, "no answer from the CM at {}; {}", peer_address().to_string(),
      manager_.link_.advise_on_silence(flow, "check that an RDMA program runs there"));
  if (!is_datagram()) manager_.post(rejection(Reason::kTimeout));
  enter(State::kClosed);
  report(kUnreachable, -ETIMEDOUT);
}

// Time-wait lasts until the QP's packets have left the network, and the peer's next repeat is due.
Duration Communication::wait_in_state() const {
  const uint8_t answer = active_ || is_datagram() ? kResponseTimeout
                                                  : std::clamp(theirs_.local_response_timeout,
                                                               kLeastAckTimeout, kServiceTimeout);
  if (state_ != State::kTimeWait) return timeout_of(answer);
  return timeout_of(
      std::clamp<uint8_t>(request().ack_timeout, kResponseTimeout + 1, kServiceTimeout));
}

// Our messages.

AddressedMessage Communication::make_message(Kind kind, Bytes private_data) const {
  if (private_data.size() > private_data_size(kind)) {
    refuse(EINVAL, "private_data_len is {}; a {} holds {}", private_data.size(), name_of(kind),
           private_data_size(kind));
  }
  return {route_.local.address,
          route_.remote.address,
          route_.local.interface,
          {.kind = kind,
           .transaction = transaction_,
           .local_id = id_,
           .remote_id = peer_id(),
           .service_id = theirs_.service_id,
           .guid = ours_.guid,
           .qp = theirs_.qp,
           .private_data = {private_data.begin(), private_data.end()}},
          route_.traffic_class};
}

AddressedMessage Communication::rejection(Reason reason, Bytes private_data) const {
  AddressedMessage rej = make_message(is_datagram() ? Kind::kSidrRep : Kind::kRej, private_data);
  rej.message.status = SidrStatus::kRejected;
  rej.message.reason = reason;
  rej.message.answered = state_ == State::kReqReceived   ? Answered::kReq
                         : state_ == State::kRepReceived ? Answered::kRep
                                                         : Answered::kOther;
  return rej;
}

std::optional<AddressedMessage> Communication::closing_message() const {
  switch (state_) {
    case State::kReqSent:
      return is_datagram() ? std::nullopt : std::optional(rejection(Reason::kTimeout));
    case State::kReqReceived:
    case State::kRepReceived:
      return rejection(Reason::kConsumer);
    // The peer counts itself connected as soon as it has the REP.
    case State::kRepSent:
    case State::kEstablished:
    case State::kDreqSent:
      return make_message(Kind::kDreq);
    case State::kDreqReceived:
      return make_message(Kind::kDrep);
    default:
      return std::nullopt;
  }
}

void Communication::send(const AddressedMessage& outgoing, State next) {
  enter(next);
  manager_.post(outgoing);
  last_sent_ = outgoing;
}

void Communication::enter(State next) {
  state_ = next;
  if (next == State::kEstablished) manager_.counters_.add(Counter::kConnectionsEstablished);
  const bool timed = next == State::kReqSent || next == State::kRepSent ||
                     next == State::kDreqSent || next == State::kTimeWait;
  deadline_ = timed ? kAtOnce : kNever;
  retries_left_ = request().max_retries;
  manager_.wake_by(*this, deadline_);

  Registry* const registry = manager_.registry_;
  if (registry == nullptr) return;
  const auto closing = closing_message();
  if (closing) registry->register_disconnect_on_exit(id_, *closing);
  if (std::exchange(is_registered_on_exit_, closing.has_value()) && !closing) {
    registry->cancel_disconnect_on_exit(id_);
  }
}

void Communication::report(rdma::CmEventType type, int status,
                           rdma::ConnectionParameters parameters) {
  if (user != nullptr) user->on_event({type, status, std::move(parameters)});
}

}  // namespace softrnic::roce::cm
