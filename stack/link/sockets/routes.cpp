#include "stack/link/sockets/routes.hpp"

#include "stack/base/descriptor.hpp"
#include "stack/base/error.hpp"
#include "stack/link/sockets/socket_address.hpp"

namespace softrnic::link {

// Connecting a UDP socket sends nothing.
net::SocketName source_for(const net::SocketName& remote) {
  SocketAddress address(remote.address, 1, remote.interface);
  const Descriptor socket(
      checked(::socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket"));
  checked(connect(socket.get(), address.data(), SocketAddress::size()), "find a route");
  socklen_t size = SocketAddress::size();
  checked(getsockname(socket.get(), address.data(), &size), "find a route");
  return {address.address(), 0, address.name().interface};
}

}  // namespace softrnic::link
