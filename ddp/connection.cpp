#include "ddp/connection.hpp"

#include <utility>

#include "ddp/connector.hpp"
#include "ddp/engine.hpp"
#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::ddp {
namespace {

using enum rdma::CmEventType;

/// For a TCP handshake, a Request, an RTR or a FIN.
constexpr Duration kPeerLimit = 10s;
/// The Reply waits for the peer's program.
constexpr Duration kReplyLimit = 60s;
/// Long enough for an initiator to have left start-up, even in an emulator.
constexpr Duration kHold = 200ms;
/// A program that waits for a core may be this late in posting a receive.
constexpr Duration kReceivePatience = 100ms;
constexpr Duration kRetryPause = 50us;
/// rdma_cm counts private data in one byte.
constexpr size_t kMostPrivateData = UINT8_MAX;

uint8_t depth_of(uint16_t value) {
  return uint8_t(std::min<uint32_t>(value, rdma::kMaxReadsAndAtomics));
}

/// The peer's word, from our side. Without one, the programs must have agreed by other means.
rdma::ConnectionParameters parameters_of(const mpa::StartupFrame& frame) {
  const auto peer = frame.enhancement.value_or(
      mpa::Enhancement{.ird = mpa::kUnnegotiated, .ord = mpa::kUnnegotiated});
  rdma::ConnectionParameters parameters{.private_data = frame.private_data,
                                        .responder_resources = depth_of(peer.ord),
                                        .initiator_depth = depth_of(peer.ird)};
  if (frame.private_data.size() > kMostPrivateData) {
    log(LogLevel::kWarn, "the peer sent {} bytes of private data; rdma_cm passes on the first {}",
        frame.private_data.size(), kMostPrivateData);
    parameters.private_data.resize(kMostPrivateData);
  }
  return parameters;
}

mpa::Depths depths_of(const rdma::ConnectionParameters& parameters) {
  return {depth_of(parameters.responder_resources), depth_of(parameters.initiator_depth)};
}

}  // namespace

Connection::Connection(Engine& engine, std::unique_ptr<net::Stream> stream)
    : engine_(engine), stream_(std::move(stream)), route_{stream_->local(), stream_->remote()} {
  stream_->set_user(*this);
}

// Start-up.

void Connection::initiate(Endpoint& endpoint, const rdma::Route& route,
                          const rdma::ConnectionParameters& parameters) {
  route_ = route;
  endpoint_ = &endpoint;
  endpoint.connection = this;
  wanted_ = depths_of(parameters);
  request_ = mpa::make_request(engine_.options().mpa, wanted_, parameters.private_data);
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
  if (local.port == route_.remote.port && local.address == route_.remote.address) {
    stream_->abort();
    return on_end(ECONNREFUSED, now);
  }
  startup_frame_ = mpa::build_startup(request_);
  enter(State::kAwaitingReply, kReplyLimit);
}

void Connection::knock_again() try {
  --route_.knocks;
  auto fresh = engine_.network().bind({{route_.local.address, 0, route_.local.interface}});
  fresh->set_user(*this);
  fresh->set_traffic_class(route_.traffic_class);
  fresh->connect(route_.remote);
  stream_ = std::move(fresh);
  enter(State::kConnecting, kPeerLimit);
} catch (const Error& error) {
  fail_startup(kUnreachable, error.code(), error.what());
}

void Connection::take_startup_frame() {
  const bool initiator = state_ == State::kAwaitingReply;
  Reader in(held_);
  mpa::StartupFrame frame;
  const auto fault =
      mpa::parse_startup(in, initiator ? mpa::Role::kResponder : mpa::Role::kInitiator, frame);
  if (fault == mpa::StartupFault::kIncomplete) return;
  if (fault) return fail_startup(kConnectError, EPROTO, describe(*fault));
  held_.erase(held_.begin(), held_.end() - ptrdiff_t(in.remaining()));
  engine_.counters().add(Counter::kCmMessagesReceived);
  if (initiator) return on_reply(frame);
  on_request(std::move(frame));
}

void Connection::on_request(mpa::StartupFrame request) {
  request_ = std::move(request);
  enter(State::kAwaitingAccept);
  const auto listener = listener_.lock();
  if (!listener) return send_rejection();
  (*listener)->on_request(std::make_unique<Connector>(engine_, shared_from_this()), route_,
                          parameters_of(request_));
}

void Connection::accept(const rdma::ConnectionParameters& parameters) {
  if (state_ >= State::kClosing) refuse(ECONNRESET, "{} has given up", route_.remote.to_string());
  if (state_ != State::kAwaitingAccept) refuse(EINVAL, "the ID has no request to accept");
  endpoint_ = &engine_.unconnected_endpoint(parameters.qp_number);
  endpoint_->connection = this;
  mpa::Depths depths = mpa::settle_depths(depths_of(parameters), request_);
  const mpa::StartupFrame reply =
      mpa::make_reply(engine_.options().mpa, request_, depths, parameters.private_data);
  // The Reply raises an IRD of 0 for an RTR Read, and the initiator may go on using it.
  if (reply.enhancement && reply.enhancement->ird != mpa::kUnnegotiated) {
    depths.ird = reply.enhancement->ird;
  }
  startup_frame_ = mpa::build_startup(reply);
  const mpa::Agreement agreement(request_, reply);
  start_rdmap(mpa::Role::kResponder, agreement, depths);
  holding_ = true;
  if (agreement.peer_to_peer) return enter(State::kAwaitingRtr, kPeerLimit);
  establish();
}

void Connection::reject(Bytes private_data) {
  if (state_ != State::kAwaitingAccept) refuse(EINVAL, "the ID has no request to reject");
  send_rejection(private_data);
}

void Connection::send_rejection(Bytes private_data) {
  mpa::StartupFrame reply = mpa::make_reply(engine_.options().mpa, request_, {}, private_data);
  reply.reject = true;
  startup_frame_ = mpa::build_startup(reply);
  close();
}

void Connection::on_reply(const mpa::StartupFrame& reply) {
  if (reply.reject) {
    report(kRejected, -ECONNREFUSED, parameters_of(reply));
    return close();
  }
  const mpa::Agreement agreement(request_, reply);
  const mpa::Depths depths = mpa::settle_depths(wanted_, reply);
  start_rdmap(mpa::Role::kInitiator, agreement, {depth_of(depths.ird), depths.ord});

  const bool asked = request_.is_peer_to_peer();
  Check fault;
  if (depths.ird > rdma::kMaxReadsAndAtomics) {
    fault = {Cause::kInsufficientIrd, fmt::format("the peer's ORD is {}", depths.ird)};
  } else if (agreement.peer_to_peer ? agreement.rtr == mpa::kNoRtr
                                    : asked && reply.enhancement && engine_.options().strict) {
    fault = {Cause::kNoMatchingRtr, "the peer takes none of the kinds of --mpa-rtr"};
  }
  if (!fault) return establish(parameters_of(reply));
  rdmap_->terminate(*fault);
  report(kConnectError, -EPROTO);
  close();
}

void Connection::start_rdmap(mpa::Role role, const mpa::Agreement& agreement, mpa::Depths depths) {
  endpoint_->start(depths, route_.remote.address);
  const Duration patience = engine_.options().strict ? Duration() : kReceivePatience;
  rdmap_.emplace(endpoint_->qp(), *stream_, engine_.counters(),
                 RdmapStream::Setup{role, agreement, patience});
  log(LogLevel::kInfo, "QP {:#x}: connected to {}, IRD {}, ORD {}{}{}{}", endpoint_->number(),
      route_.remote.to_string(), depths.ird, depths.ord, agreement.crc ? ", CRC" : "",
      agreement.initiator_sends_markers || agreement.responder_sends_markers ? ", markers" : "",
      agreement.peer_to_peer ? ", peer-to-peer" : "");
}

void Connection::establish(rdma::ConnectionParameters parameters) {
  enter(State::kEstablished);
  owes_disconnect_ = true;
  engine_.counters().add(Counter::kConnectionsEstablished);
  report(kEstablished, 0, std::move(parameters));
}

void Connection::fail_startup(rdma::CmEventType type, int error, std::string_view reason) {
  const bool stranger = state_ == State::kAwaitingRequest;
  if (stranger) engine_.counters().drop(Drop::kBadStartup);
  log(type == kRejected ? LogLevel::kInfo : LogLevel::kWarn, "connection {} {}: {}",
      stranger ? "from" : "with", route_.remote.to_string(), reason);
  report(type, -error);
  stream_->abort();
  finish(0);
}

// Full operation.

void Connection::on_data(Bytes bytes, Time now) try {
  wake();
  last_arrival_ = now;
  Reader in(bytes);
  if (held_.empty() && endpoint_ != nullptr && rdmap_) feed_rdmap(in, now);
  if (state_ >= State::kClosing || in.remaining() == 0) return;
  held_.insert(held_.end(), in.rest().begin(), in.rest().end());
  if (state_ == State::kAwaitingReply || state_ == State::kAwaitingRequest) {
    take_startup_frame();
    if (state_ == State::kEstablished && !engine_.options().strict) nudger_.start(now);
    if (!rdmap_ && state_ != State::kAwaitingAccept) return;
  }
  if (!held_.empty() && state_ < State::kClosing) stream_->pause(true);
} catch (const std::bad_alloc&) {
  starve();
}

void Connection::feed_rdmap(Reader& in, Time now) {
  const bool was_waiting = rdmap_->is_waiting();
  rdmap_->receive(in, now);
  retry_ = rdmap_->is_waiting() ? now + kRetryPause : kNever;
  if (rdmap_->is_waiting() != was_waiting) stream_->pause(!was_waiting);
  if (endpoint_->qp().state() != IBV_QPS_RTS) {
    if (state_ == State::kAwaitingRtr) report(kConnectError, -EPROTO);
    return close();
  }
  if (!rdmap_->has_received()) return;
  holding_ = false;
  hold_end_ = kNever;
  if (state_ == State::kAwaitingRtr) establish();
}

void Connection::feed_held(Time now) {
  const std::vector<uint8_t> bytes = std::exchange(held_, {});
  Reader in(bytes);
  feed_rdmap(in, now);
  if (state_ >= State::kClosing) return;
  held_.assign(in.rest().begin(), in.rest().end());
  stream_->pause(rdmap_->is_waiting());
}

bool Connection::transmit(Time now) try {
  run_timer(now);
  if (state_ == State::kClosed) stream_.reset();
  if (state_ == State::kClosed || !send_startup_frame(now)) return false;
  const bool running = endpoint_ != nullptr && rdmap_;
  if (running && (!held_.empty() || rdmap_->is_waiting())) feed_held(now);

  const bool more = rdmap_ && (!holding_ || rdmap_->is_terminating()) && rdmap_->transmit(now);
  if (endpoint_ != nullptr && rdmap_ && endpoint_->qp().state() != IBV_QPS_RTS) close();
  if (state_ != State::kClosing || (rdmap_ && rdmap_->is_terminating())) return more;
  retry_ = now < finish_not_before_ && !peer_has_finished_ ? finish_not_before_ : kNever;
  if (retry_ != kNever) return false;
  if (!std::exchange(has_finished_, true)) stream_->finish();
  if (peer_has_finished_ && stream_->backlog() == 0) finish(0);
  return false;
} catch (const std::bad_alloc&) {
  starve();
  return false;
}

bool Connection::send_startup_frame(Time now) {
  if (startup_frame_.empty()) return true;
  const MutableBytes room = stream_->reserve(startup_frame_.size());
  if (room.empty()) return false;
  Writer(room).bytes(std::exchange(startup_frame_, {}));
  stream_->commit();
  stream_->flush(now);
  engine_.counters().add(Counter::kCmMessagesSent);
  // RFC 5044 section 7.1.2 has no such limit, but a server that speaks first needs one.
  if (holding_ && state_ == State::kEstablished && !engine_.options().strict) {
    hold_end_ = now + kHold;
  }
  return true;
}

void Connection::run_timer(Time now) {
  if (limit_ != Duration()) deadline_ = now + std::exchange(limit_, {});
  if (now >= hold_end_) {
    holding_ = false;
    hold_end_ = kNever;
  }
  if (rdmap_ && nudger_.is_due(now, rdmap_->bytes_sent(), rdmap_->has_received())) rdmap_->nudge();
  if (now < deadline_) return;
  switch (state_) {
    case State::kPausing:
      return knock_again();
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

void Connection::on_end(int error, Time /*now*/) {
  if (state_ == State::kConnecting && error == ECONNREFUSED && route_.knocks != 0) {
    return enter(State::kPausing, rdma::kKnockPause);
  }
  peer_has_finished_ = true;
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
  // A message that has begun cannot be ended in good order.
  if (state_ <= State::kConnecting || (rdmap_ && rdmap_->in_mid_message())) {
    stream_->abort();
    return finish(0);
  }
  close();
}

void Connection::abandon() try {
  if (state_ == State::kEstablished) finish_not_before_ = last_arrival_ + kPartingPause;
  disconnect();
} catch (const std::bad_alloc&) {
  starve();
}

// A stream cannot go on once some of its bytes are lost.
void Connection::starve() {
  engine_.counters().drop(Drop::kNoMemory);
  const bool starting = state_ < State::kEstablished;
  stream_->abort();
  finish(ENOMEM);
  if (starting) report(kConnectError, -ENOMEM);
}

// Sends what is owed and a FIN, and then discards what comes until the peer's FIN.
void Connection::close() {
  release_qp();
  held_.clear();
  stream_->pause(false);
  if (state_ != State::kClosing) enter(State::kClosing, kPeerLimit);
  wake();
  const bool terminated = rdmap_ && (rdmap_->has_ended() || rdmap_->is_terminating());
  if ((terminated || peer_has_finished_) && std::exchange(owes_disconnect_, false)) {
    report(kDisconnected);
  }
}

void Connection::finish(int error) {
  release_qp();
  enter(State::kClosed);
  if (std::exchange(owes_disconnect_, false)) report(kDisconnected, -error);
}

void Connection::release_qp() {
  hold_end_ = retry_ = kNever;
  nudger_ = {};
  if (endpoint_ == nullptr) return;
  if (rdmap_) rdmap_->detach();
  std::exchange(endpoint_, nullptr)->stop();
}

void Connection::enter(State next, Duration limit) {
  state_ = next;
  limit_ = limit;
  deadline_ = kNever;
  if (next != State::kAwaitingRequest) engine_.on_named(*this);
  wake();
}

void Connection::wake() { engine_.wake(*this); }

void Connection::report(rdma::CmEventType type, int status, rdma::ConnectionParameters parameters) {
  if (user != nullptr) user->on_event({type, status, std::move(parameters)});
}

}  // namespace softrnic::ddp
