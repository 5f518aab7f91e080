// One of two hosts, with the system calls of the sockets link and no protocol.
#pragma once

#include <netinet/tcp.h>

#include "stack/base/text.hpp"
#include "stack/link/sockets/port_group.hpp"
#include "stack/link/sockets/train_queue.hpp"
#include "stack/link/sockets/udp_sender.hpp"
#include "tools/devtools/bench/endpoint.hpp"

namespace softrnic::bench {

/// The ends meet on a TCP connection, and each has a UDP socket with the same port.
struct BarePeer {
  /// The `words` are `-p PORT [SERVER]`.
  explicit BarePeer(std::span<const std::string> words)
      : port(parse_number<uint16_t>(words[1], 1, UINT16_MAX).value()), is_client(words.size() > 2) {
    SocketAddress peer;
    Endpoint own(SOCK_STREAM, net::IpAddress::any_v4(), is_client ? 0 : port);
    own.set(SOL_TCP, TCP_NODELAY, 1);
    socklen_t size = SocketAddress::size();
    if (is_client) {
      peer = SocketAddress(net::IpAddress::parse(words[2]).value(), port);
      checked(connect(own.socket.get(), peer.data(), size), "connect");
      stream = std::move(own.socket);
    } else {
      checked(listen(own.socket.get(), 1), "listen");
      stream = Descriptor(checked(accept(own.socket.get(), peer.data(), &size), "accept"));
    }
    SocketAddress local;
    checked(getsockname(stream.get(), local.data(), &size), "name a socket");
    flow = {local.address(), peer.address(), port, port};
    flow.set_ecn(net::Ecn::kCapable);
  }

  uint16_t port;
  bool is_client;
  Descriptor datagrams = link::open_port_socket(port, false);
  link::TrainQueue trains{datagrams.get(), port};
  link::Egress egress;
  Counters counters;
  link::UdpSender sender{datagrams.get(), egress, [](MutableBytes, const net::Flow&, uint16_t) {},
                         counters};
  net::Flow flow;
  Descriptor stream;
};

}  // namespace softrnic::bench
