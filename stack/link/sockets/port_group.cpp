#include "stack/link/sockets/port_group.hpp"

#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "stack/base/error.hpp"
#include "stack/base/linux.hpp"
#include "stack/link/sockets/multicast_groups.hpp"
#include "stack/link/sockets/socket_address.hpp"
#include "stack/net/datagram.hpp"

namespace softrnic::link {
namespace {

/// The kernel grants this or `net.core.rmem_max`, whichever is less, and uses it only as needed.
constexpr int kBufferSize = 4 << 20;

void set_option(const Descriptor& socket, int level, int name, int value) {
  checked(setsockopt(socket.get(), level, name, &value, sizeof value), "set a UDP socket option");
}

size_t size_option(int socket, int name) {
  int size = 0;
  socklen_t length = sizeof size;
  getsockopt(socket, SOL_SOCKET, name, &size, &length);
  return size_t(size);
}

/// The socket is dual-stack, unless the kernel has no IPv6.
std::pair<Descriptor, SocketAddress> open_wildcard(uint16_t udp_port) {
  constexpr int kType = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  const int dual_stack = socket(AF_INET6, kType, 0);
  if (dual_stack < 0 && errno == EAFNOSUPPORT) {
    return {Descriptor(checked(socket(AF_INET, kType, 0), "open a UDP socket")),
            SocketAddress(net::IpAddress::any_v4(), udp_port)};
  }
  Descriptor socket(checked(dual_stack, "open a UDP socket"));
  set_option(socket, SOL_IPV6, IPV6_V6ONLY, 0);
  return {std::move(socket), SocketAddress(net::IpAddress(), udp_port)};
}

}  // namespace

Descriptor open_port_socket(uint16_t udp_port, bool steered) {
  auto [socket, address] = open_wildcard(udp_port);
  if (steered) set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
  enlarge_buffers(socket);
  // With DF, an unconnected socket gives IPv4 ID 0, and then 1, 2, ... within a segmented send.
  set_option(socket, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
  set_option(socket, SOL_IP, IP_TTL, net::kDefaultHopLimit);
  for (const int name : {IP_RECVTOS, IP_RECVTTL}) set_option(socket, SOL_IP, name, 1);
  if (address.family() == AF_INET6) {
    set_option(socket, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    for (const int name : {IPV6_RECVPKTINFO, IPV6_RECVTCLASS, IPV6_RECVHOPLIMIT}) {
      set_option(socket, SOL_IPV6, name, 1);
    }
    // RoCE's UDP checksum is zero over IPv6 too.
    set_option(socket, SOL_UDP, UDP_NO_CHECK6_RX, 1);
    set_option(socket, SOL_IPV6, IPV6_UNICAST_HOPS, net::kDefaultHopLimit);
  }
  // gVisor gives a dual-stack socket no IPV6_PKTINFO for an IPv4 packet.
  if (address.family() == AF_INET || !steered) set_option(socket, SOL_IP, IP_PKTINFO, 1);
  // GRO, which came in Linux 5.0, does not run the steering program. It asks whichever socket the
  // flow hashes to whether to merge, so all must want it.
  const int on = 1;
  setsockopt(socket.get(), SOL_UDP, UDP_GRO, &on, sizeof on);
  take_all_groups(socket.get(), false);
  checked(bind(socket.get(), address.data(), SocketAddress::size()), "bind the RoCE UDP port");
  return std::move(socket);
}

Descriptor open_source_socket(uint16_t udp_port, bool is_shared) {
  Descriptor socket = open_port_socket(udp_port, is_shared);
  set_option(socket, SOL_SOCKET, SO_RCVBUF, 0);
  return socket;
}

// The first was bound without the option, so no other process has the port.
Descriptor open_source_socket_beside(int first) {
  const int on = 1;
  checked(setsockopt(first, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on), "share a UDP port");
  return open_source_socket(port_of(first), true);
}

Descriptor open_relayed_socket() {
  Descriptor relayed(
      checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a UDP socket"));
  enlarge_buffers(relayed);
  const SocketAddress address(net::IpAddress::loopback(true), 0);
  checked(bind(relayed.get(), address.data(), SocketAddress::size()), "bind a UDP socket");
  return relayed;
}

// gVisor accepts any program and runs none. A kernel that reads them refuses an empty one.
bool kernel_can_steer() {
  const Descriptor socket = open_wildcard(0).first;
  set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
  const sock_fprog empty{};
  return setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &empty, sizeof empty) !=
             0 &&
         errno == EINVAL;
}

bool is_steered(int socket) {
  int shares = 0;
  socklen_t size = sizeof shares;
  getsockopt(socket, SOL_SOCKET, SO_REUSEPORT, &shares, &size);
  return shares != 0;
}

bool udp_port_is_taken(uint16_t udp_port) {
  const auto [socket, address] = open_wildcard(udp_port);
  return bind(socket.get(), address.data(), SocketAddress::size()) != 0 && errno == EADDRINUSE;
}

uint16_t port_of(int socket) {
  SocketAddress address;
  socklen_t size = SocketAddress::size();
  getsockname(socket, address.data(), &size);
  return address.family() == AF_INET || address.family() == AF_INET6 ? address.port() : 0;
}

void enlarge_buffers(const Descriptor& socket) {
  for (const int name : {SO_RCVBUF, SO_SNDBUF}) set_option(socket, SOL_SOCKET, name, kBufferSize);
}

void stamp_arrivals(int socket) {
  const int on = 1;
  setsockopt(socket, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on);
}

bool wants_lanes(size_t buffer_size) {
  constexpr rlim_t kAmpleDescriptors = 1024;
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return buffer_size < kBufferSize && descriptors.rlim_cur >= kAmpleDescriptors;
}

// The kernel reports twice what it has granted, to allow for its own overhead.
size_t largest_receive_buffer() {
  const Descriptor socket = open_wildcard(0).first;
  set_option(socket, SOL_SOCKET, SO_RCVBUF, kBufferSize);
  return receive_buffer_size(socket.get()) / 2;
}

size_t receive_buffer_size(int socket) { return size_option(socket, SO_RCVBUF); }
size_t send_buffer_size(int socket) { return size_option(socket, SO_SNDBUF); }

size_t receive_buffer_use(int socket) {
  std::array<uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t length = sizeof memory;
  getsockopt(socket, SOL_SOCKET, SO_MEMINFO, &memory, &length);
  return memory[SK_MEMINFO_RMEM_ALLOC];
}

}  // namespace softrnic::link
