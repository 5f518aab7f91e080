#include "ddp/connection.hpp"

#include <utility>

#include "ddp/connector.hpp"
#include "ddp/engine.hpp"
#include "stack/base/error.hpp"
#include "stack/base/log.hpp"

namespace softrnic::ddp {
namespace {

using enum rdma::CmEventType;

/// The peer has this long for a TCP handshake, a Request, an RTR or a FIN.
constexpr Duration kPeerLimit = 10s;
/// The Reply waits for the peer's program.
constexpr Duration kReplyLimit = 60s;

}  // namespace

Connection::Connection(Engine& engine, std::unique_ptr<net::Stream> stream)
    : engine_(&engine),
      stream_(std::move(stream)),
      route_{stream_->local(), stream_->remote()},
      startup_(engine.options()) {
  stream_->set_user(*this);
}

// Start-up.

void Connection::initiate(Endpoint& endpoint, const rdma::Route& route,
                          const rdma::ConnectionParameters& parameters) {
  route_ = route;
  endpoint_ = &endpoint;
  endpoint.connection = this;
  startup_.prepare_request(parameters);
  look_up_port();
  enter(State::kConnecting, kPeerLimit);
}

void Connection::await_request(Listener listener, Time now) {
  listener_ = std::move(listener);
  enter(State::kAwaitingRequest);
  deadline_ = now + kPeerLimit;
}

void Connection::on_connected(Time now) {
  if (state_ != State::kConnecting) return;
  // Where nobody listens, TCP may choose that very port for us, and then connects it to itself.
  const net::SocketName local = stream_->local();
  if (local.port == stream_->remote().port && local.address == route_.remote.address) {
    stream_->abort();
    return on_end(ECONNREFUSED, now);
  }
  startup_.queue_request();
  enter(State::kAwaitingReply, kReplyLimit);
}

void Connection::look_up_port() {
  net::PortMapClient* const client = engine_->network().port_mapper();
  if (client == nullptr) return;
  lookup_ = std::make_unique<PortLookup>(*client, route_.local, route_.remote, [this] { wake(); });
}

[[gnu::noinline]] void Connection::follow_lookup(Time now) {
  lookup_->run_timer(now);
  const std::optional<uint16_t> port = lookup_->port();
  if (!port) return;
  lookup_.reset();
  if (*port == route_.remote.port) {
    if (state_ == State::kAwaitingMapper) fail_to_connect(connect_error_);
    return;
  }
  log(LogLevel::kInfo, "the port mapper has moved {} to port {}", route_.remote.to_string(), *port);
  // Whatever has answered at the named port is another service.
  if (state_ >= State::kConnecting) stream_->abort();
  unread_.clear();
  startup_.withdraw_frame();
  connect_again(*port);
}

[[gnu::noinline]] void Connection::fail_to_connect(int error) {
  if (error == ECONNREFUSED && route_.connect_retries != 0) {
    return enter(State::kPausing, allowance::kConnectRetryPause);
  }
  const bool refused = error == ECONNREFUSED || error == ECONNRESET;
  fail_startup(refused ? kRejected : kUnreachable, error, describe_errno(error));
}

[[gnu::noinline]] void Connection::connect_again(uint16_t port) try {
  auto fresh = stream_->pass_on_port();
  if (!fresh) fresh = engine_->network().bind({{route_.local.address, 0, route_.local.interface}});
  fresh->set_user(*this);
  fresh->set_traffic_class(route_.traffic_class);
  fresh->connect({route_.remote.address, port, route_.remote.interface});
  stream_ = std::move(fresh);
  enter(State::kConnecting, kPeerLimit);
} catch (const Error& error) {
  fail_startup(kUnreachable, error.code(), error.what());
}

void Connection::take_startup_frame() {
  const bool initiator = state_ == State::kAwaitingReply;
  Reader in(unread_);
  mpa::StartupFrame frame;
  const auto fault =
      mpa::parse_startup(in, initiator ? mpa::Role::kResponder : mpa::Role::kInitiator, frame);
  if (fault == mpa::StartupFault::kIncomplete) return;
  if (fault) return fail_startup(kConnectError, EPROTO, describe(*fault));
  unread_.erase(unread_.begin(), unread_.end() - ptrdiff_t(in.remaining()));
  engine_->counters().add(Counter::kCmMessagesReceived);
  if (initiator) return on_reply(frame);
  on_request(frame);
}

void Connection::on_request(const mpa::StartupFrame& request) {
  startup_.on_request(request);
  enter(State::kAwaitingAccept);
  const auto listener = listener_.lock();
  if (!listener) return send_rejection();
  (*listener)->on_request(std::make_unique<Connector>(*engine_, shared_from_this()), route_,
                          parameters_of(request));
}

void Connection::move_to(Engine& engine) {
  cancel();
  Hook<Ready>::unlink();
  engine_ = &engine;
  stream_->move_to(engine.network());
  wake();
}

void Connection::accept(const rdma::ConnectionParameters& parameters) {
  if (state_ >= State::kClosing) decline(ECONNRESET, "{} has given up", route_.remote.to_string());
  if (state_ != State::kAwaitingAccept) refuse(EINVAL, "the ID has no request to accept");
  endpoint_ = &engine_->unconnected_endpoint(parameters.qp_number);
  endpoint_->connection = this;
  const Terms terms = startup_.accept(parameters);
  start_rdmap(terms);
  if (terms.agreement.peer_to_peer) return enter(State::kAwaitingRtr, kPeerLimit);
  establish();
}

void Connection::reject(Bytes private_data) {
  if (state_ >= State::kClosing) decline(EINVAL, "{} has given up", route_.remote.to_string());
  if (state_ != State::kAwaitingAccept) refuse(EINVAL, "the ID has no request to reject");
  send_rejection(private_data);
}

void Connection::send_rejection(Bytes private_data) {
  startup_.reject(private_data);
  close();
}

void Connection::on_reply(const mpa::StartupFrame& reply) {
  if (reply.reject) {
    report(kRejected, -ECONNREFUSED, parameters_of(reply));
    return close();
  }
  const Terms terms = startup_.on_reply(reply);
  start_rdmap(terms);
  if (!terms.fault) return establish(parameters_of(reply));
  rdmap_->terminate(*terms.fault);
  report(kConnectError, -EPROTO);
  close();
}

void Connection::start_rdmap(const Terms& terms) {
  const auto& [role, agreement, depths, fault] = terms;
  endpoint_->start(depths, route_.remote.address);
  rdmap_.emplace(endpoint_->qp(), *stream_, engine_->counters(), terms, engine_->options().strict);
  log(LogLevel::kInfo, "QP {:#x}: connected to {}, IRD {}, ORD {}{}{}{}", endpoint_->number(),
      route_.remote.to_string(), depths.ird, depths.ord, agreement.crc ? ", CRC" : "",
      agreement.initiator_sends_markers || agreement.responder_sends_markers ? ", markers" : "",
      agreement.peer_to_peer ? ", peer-to-peer" : "");
}

void Connection::establish(rdma::ConnectionParameters parameters) {
  enter(State::kEstablished);
  owes_disconnect_ = true;
  engine_->counters().add(Counter::kConnectionsEstablished);
  report(kEstablished, 0, std::move(parameters));
}

[[gnu::noinline]] void Connection::fail_startup(rdma::CmEventType type, int error,
                                                std::string_view reason) {
  const bool pending = state_ == State::kAwaitingRequest;
  if (pending) engine_->counters().drop(Drop::kBadStartup);
  // An initiator may withdraw, as one of two does when they connect to each other at once.
  const bool withdrawn = state_ >= State::kAwaitingRequest && error == ECONNRESET;
  log(type == kRejected || withdrawn ? LogLevel::kInfo : LogLevel::kWarn, "connection {} {}: {}",
      pending ? "from" : "with", route_.remote.to_string(), reason);
  report(type, -error);
  stream_->abort();
  finish(0);
}

// Full operation.

void Connection::wake_unless_at_rest() {
  const bool is_at_rest = state_ == State::kEstablished && !startup_.has_unsent_frame() &&
                          unread_.empty() && !rdmap_->is_waiting() && rdmap_->is_at_rest();
  if (!is_at_rest) wake();
}

void Connection::on_writable() {
  if (rdmap_) rdmap_->complete_delivered();
  wake_unless_at_rest();
}

void Connection::on_data(Bytes bytes, Time now) try {
  shutdown_.on_data(now);
  Reader in(bytes);
  if (unread_.empty() && endpoint_ != nullptr && rdmap_) feed_rdmap(in, now);
  if (state_ >= State::kClosing || in.remaining() == 0) return wake_unless_at_rest();
  wake();
  unread_.insert(unread_.end(), in.rest().begin(), in.rest().end());
  if (state_ == State::kAwaitingReply || state_ == State::kAwaitingRequest) {
    take_startup_frame();
    if (state_ == State::kEstablished) rdmap_->on_established(now);
    if (!rdmap_ && state_ != State::kAwaitingAccept) return;
  }
  if (!unread_.empty() && state_ < State::kClosing) stream_->pause(true);
} catch (const std::bad_alloc&) {
  on_out_of_memory();
}

bool Connection::is_record_with_crc(Bytes bytes) const {
  return unread_.empty() && endpoint_ != nullptr && rdmap_ && rdmap_->expects(bytes);
}

// A completion that came of the segment's ACK may have failed the QP meanwhile.
void Connection::on_checked_record(Bytes record, Time now) try {
  if (!is_record_with_crc(record)) return on_data(record, now);
  shutdown_.on_data(now);
  rdmap_->receive_checked(record, now);
  on_rdmap_fed(false);
  wake_unless_at_rest();
} catch (const std::bad_alloc&) {
  on_out_of_memory();
}

void Connection::feed_rdmap(Reader& in, Time now) {
  const bool was_waiting = rdmap_->is_waiting();
  rdmap_->receive(in, now);
  on_rdmap_fed(was_waiting);
}

void Connection::on_rdmap_fed(bool was_waiting) {
  if (rdmap_->is_waiting() != was_waiting) stream_->pause(!was_waiting);
  if (endpoint_->qp().state() != IBV_QPS_RTS) {
    if (state_ == State::kAwaitingRtr) report(kConnectError, -EPROTO);
    return close();
  }
  if (state_ == State::kAwaitingRtr && rdmap_->has_received()) establish();
}

[[gnu::noinline]] void Connection::feed_unread(Time now) {
  const std::vector<uint8_t> bytes = std::exchange(unread_, {});
  Reader in(bytes);
  feed_rdmap(in, now);
  if (state_ >= State::kClosing) return;
  unread_.assign(in.rest().begin(), in.rest().end());
  stream_->pause(rdmap_->is_waiting());
}

bool Connection::transmit(Time now) try {
  run_timer(now);
  if (state_ == State::kClosed) stream_.reset();
  if (state_ == State::kClosed || !send_startup_frame(now)) return false;
  const bool running = endpoint_ != nullptr && rdmap_;
  if (running && (!unread_.empty() || rdmap_->is_waiting())) feed_unread(now);

  const bool more = rdmap_ && rdmap_->transmit(now);
  if (endpoint_ != nullptr && rdmap_ && endpoint_->qp().state() != IBV_QPS_RTS) close();
  if (state_ != State::kClosing || (rdmap_ && rdmap_->is_terminating())) return more;
  if (shutdown_.advance(*stream_, now)) finish(0);
  return false;
} catch (const std::bad_alloc&) {
  on_out_of_memory();
  return false;
}

Time Connection::next_deadline() const {
  if (is_closed()) return kNever;
  const Time rdmap = rdmap_ ? rdmap_->next_deadline() : kNever;
  return std::min(
      {deadline_, rdmap, shutdown_.next_deadline(), lookup_ ? lookup_->next_deadline() : kNever});
}

bool Connection::send_startup_frame(Time now) {
  if (!startup_.has_unsent_frame()) return true;
  if (!startup_.send_frame(*stream_, now)) return false;
  engine_->counters().add(Counter::kCmMessagesSent);
  if (state_ == State::kEstablished) rdmap_->on_established(now);
  return true;
}

void Connection::run_timer(Time now) {
  if (lookup_) follow_lookup(now);
  if (limit_ != Duration()) deadline_ = now + std::exchange(limit_, {});
  if (rdmap_) rdmap_->run_timers(now);
  if (now < deadline_) return;
  switch (state_) {
    case State::kAwaitingMapper:
      return fail_to_connect(connect_error_);
    case State::kPausing:
      --route_.connect_retries;
      look_up_port();
      return connect_again(route_.remote.port);
    case State::kConnecting:
      return fail_startup(kUnreachable, ETIMEDOUT, "TCP gets no answer");
    case State::kAwaitingReply:
      return fail_startup(kUnreachable, ETIMEDOUT, "no MPA Reply has come");
    case State::kAwaitingRequest:
      return fail_startup(kConnectError, ETIMEDOUT, "no whole MPA Request has come");
    case State::kAwaitingRtr:
      return fail_startup(kConnectError, ETIMEDOUT, "no RTR message has come");
    default:
      return finish(ETIMEDOUT);
  }
}

// Closing.

void Connection::on_end(int error, Time now) {
  if (state_ == State::kConnecting && error != 0) {
    if (!lookup_ || error != ECONNREFUSED) return fail_to_connect(error);
    connect_error_ = error;
    enter(State::kAwaitingMapper);
    deadline_ = lookup_->on_refused(now);
    return;
  }
  shutdown_.on_peer_finished();
  const int code = error != 0 ? error : ECONNRESET;
  if (state_ < State::kEstablished) {
    const bool refused =
        state_ <= State::kAwaitingReply && (code == ECONNREFUSED || code == ECONNRESET);
    return fail_startup(refused                        ? kRejected
                        : state_ == State::kConnecting ? kUnreachable
                                                       : kConnectError,
                        code, error != 0 ? describe_errno(error) : "it was closed during start-up");
  }
  const bool abortive = error != 0 || (rdmap_ && rdmap_->in_mid_fpdu());
  if (abortive && endpoint_ != nullptr) {
    endpoint_->qp().fail(
        fmt::format("the connection with {} broke: {}", route_.remote.to_string(),
                    error != 0 ? describe_errno(error) : "it was closed within an FPDU"));
    endpoint_->qp().raise(IBV_EVENT_QP_FATAL);
  }
  if (error != 0) return finish(0);
  close();
}

void Connection::disconnect() {
  if (state_ == State::kAwaitingAccept) return send_rejection();
  if (state_ >= State::kClosing) return;
  if (state_ < State::kEstablished) report(kConnectError, -ECONNABORTED);
  if (state_ <= State::kConnecting) {
    stream_->abort();
    return finish(0);
  }
  // A message that has begun cannot be ended in good order. A reset would take along the messages
  // before it, which have completed.
  if (rdmap_ && rdmap_->in_mid_message()) {
    release_qp();
    rdmap_->terminate({Cause::kLocalFailure, {}});
  }
  close();
}

void Connection::abandon() try {
  if (state_ == State::kEstablished) shutdown_.delay_fin();
  disconnect();
} catch (const std::bad_alloc&) {
  on_out_of_memory();
}

// A stream cannot go on once some of its bytes are lost.
[[gnu::noinline]] void Connection::on_out_of_memory() {
  engine_->counters().drop(Drop::kNoMemory);
  const bool starting = state_ < State::kEstablished;
  stream_->abort();
  finish(ENOMEM);
  if (starting) report(kConnectError, -ENOMEM);
}

// An orderly close sends what is owed and a FIN, and then discards what comes until the peer's FIN.
[[gnu::noinline]] void Connection::close() {
  release_qp();
  unread_.clear();
  stream_->pause(false);
  if (state_ != State::kClosing) enter(State::kClosing, kPeerLimit);
  wake();
  const bool terminated = rdmap_ && (rdmap_->has_ended() || rdmap_->is_terminating());
  if ((terminated || shutdown_.peer_has_finished()) && std::exchange(owes_disconnect_, false)) {
    report(kDisconnected);
  }
}

[[gnu::noinline]] void Connection::finish(int error) {
  release_qp();
  enter(State::kClosed);
  if (std::exchange(owes_disconnect_, false)) report(kDisconnected, -error);
}

void Connection::release_qp() {
  if (endpoint_ == nullptr) return;
  if (rdmap_) rdmap_->detach();
  std::exchange(endpoint_, nullptr)->stop();
}

void Connection::enter(State next, Duration limit) {
  state_ = next;
  limit_ = limit;
  deadline_ = kNever;
  if (next > State::kAwaitingReply) lookup_.reset();
  if (next != State::kAwaitingRequest) Hook<Pending>::unlink();
  wake();
}

void Connection::wake() { engine_->wake(*this); }

void Connection::report(rdma::CmEventType type, int status, rdma::ConnectionParameters parameters) {
  if (user != nullptr) user->on_event({type, status, std::move(parameters)});
}

}  // namespace softrnic::ddp
