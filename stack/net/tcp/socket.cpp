#include "stack/net/tcp/socket.hpp"

#include <utility>

#include "stack/base/error.hpp"

namespace softrnic::net::tcp {

Socket::Socket(Endpoint& endpoint, std::unique_ptr<PortClaim> claim)
    : endpoint_(&endpoint), claim_(std::move(claim)) {}

Socket::Socket(Endpoint& endpoint, std::shared_ptr<Connection> accepted)
    : endpoint_(&endpoint), connection_(std::move(accepted)) {}

Socket::~Socket() {
  if (listener_) endpoint_->stop_listening(*listener_);
  if (connection_) connection_->orphan(std::move(claim_));
}

void Socket::set_user(StreamUser& user) {
  user_ = &user;
  if (connection_) connection_->set_user(user_);
}

void Socket::set_traffic_class(uint8_t traffic_class) {
  traffic_class_ = traffic_class;
  if (listener_) listener_->traffic_class = traffic_class;
  if (connection_) connection_->set_traffic_class(traffic_class);
}

void Socket::listen(int backlog, Acceptor acceptor) {
  if (connection_) refuse(EINVAL, "{} is connected, and cannot listen", local().to_string());
  if (!listener_) {
    auto listener = std::make_unique<Listener>();
    claim_->listen(*listener);
    listener_ = std::move(listener);
  }
  listener_->backlog = size_t(std::clamp(backlog, kLeastBacklog, kMostBacklog));
  listener_->traffic_class = traffic_class_;
  listener_->acceptor = std::move(acceptor);
}

void Socket::connect(const SocketName& remote) {
  if (connection_ || listener_) refuse(EISCONN, "{} is in use already", local().to_string());
  const IpAddress& peer = remote.address;
  const Binding& binding = claim_->binding();
  const auto source = binding.name.address.is_unspecified() ? endpoint_->ip_.source_for(peer)
                                                            : binding.name.address;
  if (!source || source->is_v4() != peer.is_v4() || !binding.covers(*source) ||
      peer.is_unspecified() || peer.is_multicast()) {
    refuse(ENETUNREACH, "{} cannot be reached from {}; see --addr", remote.to_string(),
           local().to_string());
  }
  connection_ = endpoint_->connect({*source, peer, binding.name.port, remote.port, traffic_class_});
  connection_->set_user(user_);
  connection_->pause(paused_);
}

// Only the first shard has ports to give.
std::unique_ptr<Stream> Socket::pass_on_port() {
  return endpoint_->shard_ != 0 ? std::make_unique<Socket>(*endpoint_, std::move(claim_)) : nullptr;
}

void Socket::move_to(StreamNetwork& network) {
  auto& next = static_cast<Endpoint&>(network.base());
  if (claim_) claim_->leave_shard();
  if (connection_) endpoint_->pass_on(*connection_, next);
  endpoint_ = &next;
}

SocketName Socket::local() const {
  if (!connection_) return claim_->binding().name;
  return {connection_->flow().source, connection_->flow().source_port};
}

SocketName Socket::remote() const {
  if (!connection_) return {};
  return {connection_->flow().destination, connection_->flow().destination_port};
}

[[gnu::flatten]] void Socket::flush(Time now) {
  if (connection_) connection_->flush(now);
}

// What the windows do not let through at once is queued.
size_t Socket::commit_run(size_t size, size_t most, RecordWriter& writer, Time now) {
  const size_t count = connection_ ? connection_->send_run(size, most, writer, now) : 0;
  return count != 0 ? count : Stream::commit_run(size, most, writer, now);
}

void Socket::pause(bool paused) {
  paused_ = paused;
  if (connection_) connection_->pause(paused);
}

void Socket::finish() {
  if (connection_) connection_->finish();
}

void Socket::abort() {
  if (connection_) connection_->abort();
}

}  // namespace softrnic::net::tcp
