// The sockets through which all of a host's processes share one UDP port.
#pragma once

#include <cstddef>
#include <cstdint>

#include "stack/base/descriptor.hpp"

namespace softrnic::link {

/// Whether any socket at all is bound to the port.
bool udp_port_is_taken(uint16_t udp_port);

/// gVisor, for one, runs no steering program.
bool kernel_can_steer();
/// Whether a port socket was opened as `steered`.
bool is_steered(int socket);

/// Returns a socket on the port. If it is `steered`, it joins the port's SO_REUSEPORT group, which
/// takes the sockets of one user only.
Descriptor open_port_socket(uint16_t udp_port, bool steered);
/// Each returns a socket that is never read. The second has the port of the `first`.
Descriptor open_source_socket(uint16_t udp_port, bool is_shared = false);
Descriptor open_source_socket_beside(int first);
/// Returns a socket on the loopback address, for what the broker relays.
Descriptor open_relayed_socket();

/// The socket's port, or zero for a descriptor that is no bound IP socket.
uint16_t port_of(int socket);

/// These sizes are in the kernel's reckoning, which includes the kernel's overhead.
size_t receive_buffer_size(int socket);
size_t send_buffer_size(int socket);
size_t receive_buffer_use(int socket);
/// Asks for ample buffers. The kernel may grant less.
void enlarge_buffers(const Descriptor& socket);
/// Has the kernel tell when each datagram arrived.
void stamp_arrivals(int socket);
/// Whether a full window needs more than one socket's buffer of this size, and the process has
/// descriptors to spare.
bool wants_lanes(size_t buffer_size);
/// The buffer that a socket is granted: `net.core.rmem_max`, up to all that it asks for.
size_t largest_receive_buffer();

}  // namespace softrnic::link
