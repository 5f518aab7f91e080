// The floor for a ping-pong between two hosts on sockets: the packets of 8-byte SENDs, with no
// protocol. RoCE's take the system calls of the sockets link. The client prints the median of half
// a round trip, in microseconds.

#include <netinet/tcp.h>

#include <array>

#include "stack/base/text.hpp"
#include "stack/link/sockets/port_group.hpp"
#include "stack/link/sockets/train_queue.hpp"
#include "stack/link/sockets/udp_sender.hpp"
#include "tools/devtools/bench/endpoint.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

constexpr size_t kAckSize = 20;
constexpr size_t kSendSize = 24;
constexpr size_t kFpduSize = 32;

class Player {
 public:
  /// On RoCE, the TCP connection only brings the ends together.
  Player(bool is_roce, uint16_t port, const std::optional<net::IpAddress>& server)
      : is_roce_(is_roce),
        datagrams_(link::open_port_socket(port, false)),
        trains_(datagrams_.get(), port) {
    SocketAddress peer;
    Endpoint own(SOCK_STREAM, net::IpAddress::any_v4(), server ? 0 : port);
    own.set(SOL_TCP, TCP_NODELAY, 1);
    socklen_t size = SocketAddress::size();
    if (server) {
      peer = SocketAddress(*server, port);
      checked(connect(own.socket.get(), peer.data(), size), "connect");
      stream_ = std::move(own.socket);
    } else {
      checked(listen(own.socket.get(), 1), "listen");
      stream_ = Descriptor(checked(accept(own.socket.get(), peer.data(), &size), "accept"));
    }
    SocketAddress local;
    checked(getsockname(stream_.get(), local.data(), &size), "name a socket");
    flow_ = {local.address(), peer.address(), port, port};
    flow_.set_ecn(net::Ecn::kCapable);
  }

  /// RoCE's ACK leaves ahead of the reply.
  void send(bool is_last) {
    bytes_.fill(is_last ? 1 : 0);
    if (!is_roce_) return void(checked(::send(stream_.get(), bytes_.data(), kFpduSize, 0), "send"));
    for (const size_t size : {kAckSize, kSendSize}) {
      Writer(sender_.reserve(flow_, size).value().payload).bytes(Bytes(bytes_).first(size));
      sender_.commit();
    }
    sender_.flush();
  }

  /// Polls for the peer's message, and returns whether that is its last.
  bool receive() {
    while (is_roce_) {
      if (trains_.empty()) trains_.fetch();
      if (trains_.empty()) continue;
      const Bytes bytes = trains_.front().bytes;
      trains_.pop();
      if (bytes.size() >= kSendSize) return bytes.front() != 0;
    }
    while (true) {
      const ssize_t size = recv(stream_.get(), bytes_.data(), bytes_.size(), MSG_DONTWAIT);
      if (size == 0) refuse(ECONNRESET, "the peer has gone");
      if (size > 0) return bytes_.front() != 0;
    }
  }

 private:
  bool is_roce_;
  Descriptor datagrams_;
  link::TrainQueue trains_;
  link::Egress egress_;
  Counters counters_;
  link::UdpSender sender_{datagrams_.get(), egress_,
                          [](MutableBytes, const net::Flow&, uint16_t) {}, counters_};
  net::Flow flow_;
  Descriptor stream_;
  std::array<uint8_t, kFpduSize> bytes_{};
};

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 4) refuse(EINVAL, "usage: RoCE|iWARP SECONDS -p PORT [SERVER]");
  const auto server = words.size() > 4 ? net::IpAddress::parse(words[4]) : std::nullopt;
  bench::Player player(words[0] == "RoCE", parse_number<uint16_t>(words[3], 1, UINT16_MAX).value(),
                       server);
  if (!server) {
    while (!player.receive()) player.send(false);
    return 0;
  }
  const auto round_trip = [&] {
    player.send(false);
    player.receive();
  };
  const Duration length = bench::from_seconds(std::stod(words[1]));
  fmt::print("{:.3f}\n", bench::time_round_trips(length, round_trip).median);
  player.send(true);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_ping_pong: %s\n", error.what());
  return 1;
}
