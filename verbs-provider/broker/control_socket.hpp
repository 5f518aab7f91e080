// The channel between a broker and its members: where it is, who may use it, and what it carries.
#pragma once

#include <sys/un.h>

#include <optional>

#include "stack/link/sockets/port_group.hpp"

namespace softrnic::broker {

/// A new broker finds its listening socket here, and the port group after it.
inline constexpr int kListenerFd = 3;
inline constexpr int kFirstSlotFd = 4;

/// Nothing if the port's broker, or a member that is starting one, has the name already.
std::optional<Descriptor> try_listen(uint16_t udp_port);
/// Nothing if there is no broker.
std::optional<Descriptor> try_connect(uint16_t udp_port);

bool peer_is_same_user(int socket);

/// The broker's one message: the sockets of the group, which start at `kFirstSlotFd`.
bool send_group(int socket);
/// Empty if the broker left instead.
link::PortGroup receive_group(const Descriptor& socket);

}  // namespace softrnic::broker
