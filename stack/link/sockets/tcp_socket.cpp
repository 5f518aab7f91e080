#include "stack/link/sockets/tcp_socket.hpp"

#include <netinet/tcp.h>
#include <sys/epoll.h>

#include "stack/base/error.hpp"
#include "stack/base/linux.hpp"
#include "stack/base/log.hpp"
#include "stack/link/sockets/routes.hpp"
#include "stack/link/sockets/socket_address.hpp"

namespace softrnic::link {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr int kAcceptsPerTurn = 16;
constexpr Duration kAcceptPause = 100ms;
constexpr Duration kOwnInterfacePatience = 500ms;
/// The keep-alive times are those of the DPDK link.
constexpr Duration kKeepAlive = 30s;
constexpr Duration kBetweenProbes = 5s;
constexpr int kProbes = 6;
/// RFC 9293's default MSS, for a socket that does not say.
constexpr int kDefaultSegmentSize = 536;

}  // namespace

TcpSocket::TcpSocket(TcpLink& link, const net::Binding& binding, uint32_t twin_interface)
    : link_(&link), state_(State::kBound), binding_(binding) {
  open(twin_interface);
  binding_.name.port = local().port;
}

void TcpSocket::open(uint32_t twin_interface) {
  const SocketAddress address(binding_.name);
  socket_ = std::make_shared<Descriptor>(Descriptor(
      checked(socket(address.family(), SOCK_STREAM | kSocketFlags, 0), "open a TCP socket")));
  set_option(SOL_TCP, TCP_NODELAY, 1);
  // Without keep-alive, a READ would wait for ever on a host that has lost its power.
  set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(SOL_TCP, TCP_KEEPIDLE, kKeepAlive / 1s);
  set_option(SOL_TCP, TCP_KEEPINTVL, kBetweenProbes / 1s);
  set_option(SOL_TCP, TCP_KEEPCNT, kProbes);
  if (address.family() == AF_INET6) set_option(SOL_IPV6, IPV6_V6ONLY, int{binding_.v6_only});
  if (twin_interface != 0) {
    set_option(SOL_SOCKET, SO_BINDTOIFINDEX, int(twin_interface));
    set_option(SOL_SOCKET, SO_REUSEPORT, 1);
  }
  // Connections in TIME-WAIT must not hold a port, yet an ID that is only bound must. So the flag
  // is set just for the second try, and again before the socket makes connections.
  const auto try_bind = [&](bool reuse) {
    set_option(SOL_SOCKET, SO_REUSEADDR, int{reuse});
    return ::bind(socket_->get(), address.data(), SocketAddress::size()) == 0;
  };
  if (!try_bind(binding_.reuse) && !try_bind(true)) {
    const int code = errno;
    if (code == EADDRINUSE) decline(code, "TCP {} is in use", binding_.name.to_string());
    refuse(code, "cannot bind to TCP {}: {}", binding_.name.to_string(), describe_errno(code));
  }
  set_option(SOL_SOCKET, SO_REUSEADDR, int{binding_.reuse});
}

TcpSocket::TcpSocket(TcpLink& link, Descriptor accepted, const net::SocketName& remote)
    : link_(&link),
      socket_(std::make_shared<Descriptor>(std::move(accepted))),
      state_(State::kOpen),
      remote_(remote) {
  align_records();
  update_epoll();
}

// Closing alone would leave the socket in the epoll set while a child being spawned has a copy.
TcpSocket::~TcpSocket() {
  state_ = State::kDead;
  update_epoll();
  link_->forget(*this);
  if (is_lent_) link_->keeper_->give_back(socket_);
}

void TcpSocket::move_to(net::StreamNetwork& network) {
  const State state = std::exchange(state_, State::kDead);
  update_epoll();
  link_->forget(*this);
  link_ = &static_cast<TcpLink&>(network);
  state_ = state;
  update_epoll();
}

void TcpSocket::lend() {
  is_lent_ = link_->keeper_ != nullptr;
  if (is_lent_) link_->keeper_->lend(socket_);
}

// No RNIC is behind the loopback interface, whose MSS also grows as a connection goes on.
void TcpSocket::align_records() {
  if (remote_.address.is_loopback() || link_->egress_.is_own(remote_.address)) return;
  runs_ = SegmentRuns(segment_size());
}

void TcpSocket::set_option(int level, int name, int value) const {
  setsockopt(socket_->get(), level, name, &value, sizeof value);
}

void TcpSocket::set_traffic_class(uint8_t traffic_class) {
  traffic_class_ = traffic_class;
  if (traffic_class == 0) return;
  set_option(SOL_IP, IP_TOS, traffic_class);
  set_option(SOL_IPV6, IPV6_TCLASS, traffic_class);
}

// A socket sends on a chosen interface only if it is bound to that, and then hears no other. Any
// interface answers ARP for any of the host's addresses, so a peer may come in by another. A
// listener therefore stays unbound, and has a bound twin for each interface that needs one.
void TcpSocket::listen(int backlog, Acceptor acceptor) {
  start_listening(backlog, std::move(acceptor));
  mapper_ = link_->serve_port_mapping(binding_);
  for (const uint32_t interface : link_->egress_.interfaces_under(binding_)) {
    set_option(SOL_SOCKET, SO_REUSEPORT, 1);
    TcpSocket& twin =
        *twins_.emplace_back(std::make_unique<TcpSocket>(*link_, binding_, interface));
    twin.set_traffic_class(traffic_class_);
    twin.start_listening(backlog, acceptor_);
  }
}

void TcpSocket::start_listening(int backlog, Acceptor acceptor) {
  set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  checked(::listen(socket_->get(), backlog), "listen on the TCP port");
  acceptor_ = std::move(acceptor);
  state_ = State::kListening;
  update_epoll();
}

void TcpSocket::connect(const net::SocketName& remote) {
  remote_ = remote;
  const uint32_t interface = link_->egress_.interface_for(binding_.name.address, remote.address);
  tries_own_interface_ = interface != 0;
  if (tries_own_interface_) {
    set_option(SOL_SOCKET, SO_BINDTOIFINDEX, int(interface));
    set_option(SOL_TCP, TCP_USER_TIMEOUT, kOwnInterfacePatience / 1ms);
  }
  start_connecting();
}

void TcpSocket::start_connecting() {
  set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  const SocketAddress address(remote_);
  const int result = ::connect(socket_->get(), address.data(), SocketAddress::size());
  if (errno != EINPROGRESS) checked(result, "connect");
  state_ = State::kConnecting;
  update_epoll();
}

// The peer may have answered by way of another interface. Only root can unbind a socket.
void TcpSocket::connect_again_unbound(Time now) try {
  tries_own_interface_ = false;
  state_ = State::kBound;
  update_epoll();
  open(0);
  set_traffic_class(traffic_class_);
  start_connecting();
} catch (const Error& error) {
  end(error.code(), now);
}

net::SocketName TcpSocket::local() const {
  SocketAddress address;
  socklen_t size = SocketAddress::size();
  getsockname(socket_->get(), address.data(), &size);
  return address.name();
}

size_t TcpSocket::segment_size() const {
  int size = kDefaultSegmentSize;
  socklen_t length = sizeof size;
  getsockopt(socket_->get(), SOL_TCP, TCP_MAXSEG, &size, &length);
  return size_t(size);
}

// Sending.

// A turn is one send. A short packet behind its full ones would cost as much as they do, and would
// wait for a timer under a congestion control that paces, such as BBR.
size_t TcpSocket::turn_size() const {
  if (!runs_.aligns()) return TcpLink::kBufferSize - segment_size();
  return 2 * runs_.offload_size();
}

MutableBytes TcpSocket::reserve(size_t size) {
  if (staged_ + size > TcpLink::kBufferSize) send_staged();
  if (!backlog_.empty()) return {};
  reserved_ = size;
  return {link_->outbound_.get() + staged_, size};
}

void TcpSocket::flush(Time /*now*/) { send_staged(); }

size_t TcpSocket::send(Bytes bytes) {
  const int flags = MSG_NOSIGNAL | (runs_.aligns() ? MSG_EOR : 0);
  size_t total = 0;
  for (bool has_room = true; has_room && total != bytes.size();) {
    const Bytes run = bytes.subspan(total, runs_.next_send(bytes.size() - total));
    const ssize_t sent = ::send(socket_->get(), run.data(), run.size(), flags);
    if (sent < 0 && errno != EAGAIN && errno != EINTR && error_ == 0) error_ = errno;
    if (sent <= 0) break;
    runs_.on_sent(size_t(sent));
    total += size_t(sent);
    has_room = size_t(sent) == run.size();
  }
  return total;
}

void TcpSocket::send_staged() {
  if (staged_ == 0) return;
  runs_.end_run();
  const Bytes bytes(link_->outbound_.get(), std::exchange(staged_, 0));
  const Bytes rest = bytes.subspan(send(bytes));
  if (rest.empty()) return;
  backlog_.assign(rest.begin(), rest.end());
  update_epoll();
}

void TcpSocket::send_backlog() {
  backlog_sent_ += send(Bytes(backlog_).subspan(backlog_sent_));
  if (backlog() != 0) return;
  backlog_ = std::vector<uint8_t>();
  backlog_sent_ = 0;
  if (finishing_) shutdown(socket_->get(), SHUT_WR);
  update_epoll();
  user_->on_writable();
}

void TcpSocket::finish() {
  finishing_ = true;
  if (backlog_.empty()) shutdown(socket_->get(), SHUT_WR);
}

// Connecting to no address resets a connection at once, and keeps the descriptor.
void TcpSocket::abort() {
  const sockaddr nowhere{AF_UNSPEC, {}};
  std::ignore = ::connect(socket_->get(), &nowhere, sizeof nowhere);
  state_ = State::kDead;
  update_epoll();
}

// Receiving.

void TcpSocket::pause(bool paused) {
  paused_ = paused;
  update_epoll();
}

bool TcpSocket::on_events(uint32_t events, Time now) {
  if (state_ == State::kListening) accept_some(now);
  if (state_ == State::kConnecting) {
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(socket_->get(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == EHOSTUNREACH) {
      if (const auto cause = describe_silent_neighbour(remote_.address, remote_.interface))
        log(LogLevel::kWarn, "{}", *cause);
    }
    if (error != 0) {
      error == ETIMEDOUT&& tries_own_interface_ ? connect_again_unbound(now) : end(error, now);
      return false;
    }
    if (tries_own_interface_) set_option(SOL_TCP, TCP_USER_TIMEOUT, 0);
    state_ = State::kOpen;
    align_records();
    lend();
    update_epoll();
    user_->on_connected(now);
  }
  if (state_ != State::kOpen && state_ != State::kPeerFinished) return false;
  if (!backlog_.empty() && events != EPOLLIN) send_backlog();
  const bool data = events != EPOLLOUT && read(now);
  if (data || error_ == 0 || state_ == State::kDead) return data;
  has_unread_before_error() ? update_epoll() : end(error_, now);
  return false;
}

bool TcpSocket::read(Time now) {
  if (state_ != State::kOpen || paused_) return false;
  const ssize_t size = recv(socket_->get(), link_->inbound_.get(), TcpLink::kBufferSize, 0);
  if (size > 0) {
    user_->on_data({link_->inbound_.get(), size_t(size)}, now);
  } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
    end(size == 0 ? error_ : errno, now);
  }
  return size > 0;
}

// A send after the peer's FIN ends in EPIPE, though the peer has closed in good order.
void TcpSocket::end(int error, Time now) {
  const bool reported = state_ == State::kPeerFinished;
  state_ = error == 0 ? State::kPeerFinished : State::kDead;
  update_epoll();
  if (error == EPIPE && !reported) user_->on_end(0, now);
  user_->on_end(error, now);
}

void TcpSocket::accept_some(Time now) {
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    SocketAddress peer;
    socklen_t size = SocketAddress::size();
    const int fd = accept4(socket_->get(), peer.data(), &size, kSocketFlags);
    if (fd < 0) {
      if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return;
      log(LogLevel::kWarn, "cannot accept a connection: {}; raise `ulimit -n`",
          describe_errno(errno));
      link_->paused_listeners_.insert(this);
      link_->retry_accept_ = now + kAcceptPause;
      return pause(true);
    }
    auto accepted = std::make_unique<TcpSocket>(*link_, Descriptor(fd), peer.name());
    if (link_->is_ours_(accepted->local().address)) {
      accepted->lend();
      acceptor_(std::move(accepted), now);
    } else {
      accepted->abort();
    }
  }
}

// A socket that awaits no event leaves the epoll set, since epoll always reports a hang-up.
void TcpSocket::update_epoll() {
  const bool reads = !paused_ && (state_ == State::kListening || state_ == State::kOpen);
  const bool writes = state_ == State::kConnecting ||
                      (state_ != State::kDead && !backlog_.empty() && !has_unread_before_error());
  epoll_event event{(reads ? EPOLLIN : 0U) | (writes ? EPOLLOUT : 0U),
                    {static_cast<TcpLink::Watched*>(this)}};
  if (event.events == epoll_events_) return;
  const int change = epoll_events_ == 0  ? EPOLL_CTL_ADD
                     : event.events == 0 ? EPOLL_CTL_DEL
                                         : EPOLL_CTL_MOD;
  if (epoll_ctl(link_->epoll_.get(), change, socket_->get(), &event) != 0) {
    return log(LogLevel::kError, "cannot watch a TCP socket: {}", describe_errno(errno));
  }
  epoll_events_ = event.events;
}

}  // namespace softrnic::link
