// The kernel's routing table.
#pragma once

#include "stack/net/socket_name.hpp"

namespace softrnic::link {

/// The address, without a port, that the kernel would send to `remote` from. Throws if it has no
/// route.
net::SocketName source_for(const net::SocketName& remote);

}  // namespace softrnic::link
