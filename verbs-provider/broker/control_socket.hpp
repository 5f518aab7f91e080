// The channel between a broker and its members: where it is, who may use it, and what it carries.
#pragma once

#include <sys/un.h>

#include <optional>

#include "stack/base/time.hpp"
#include "stack/link/sockets/port_group.hpp"

namespace softrnic::broker {

/// A new broker finds its listening socket here, and the port group after it.
inline constexpr int kListenerFd = 3;
inline constexpr int kFirstSlotFd = 4;

inline constexpr Duration kAnswerTimeout = 10s;

/// Nothing if the port's broker, or a member that is starting one, has the name already.
std::optional<Descriptor> try_listen(uint16_t udp_port);
/// Nothing if there is no broker.
std::optional<Descriptor> try_connect(uint16_t udp_port);

bool peer_is_same_user(int socket);

/// The broker's first message: the sockets of the group, which start at `kFirstSlotFd`.
bool send_group(int socket);
/// Empty if the broker left instead.
link::PortGroup receive_group(const Descriptor& socket);
/// For a member that has the group. Closing a second copy would drop its slot's lock, but one that
/// is never taken out of the message is not closed in this process. False if the broker left.
bool discard_group(const Descriptor& socket);

[[noreturn]] void refuse_silent_broker();

}  // namespace softrnic::broker
