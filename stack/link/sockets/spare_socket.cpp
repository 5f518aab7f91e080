#include "stack/link/sockets/spare_socket.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/link/sockets/port_group.hpp"
#include "stack/link/sockets/routes.hpp"

namespace softrnic::link {
namespace {

/// A working NIC frees even the longest train in this time.
constexpr Duration kClogged = 1ms;

int unsent_bytes(int socket) {
  int bytes = 0;
  ioctl(socket, SIOCOUTQ, &bytes);
  return bytes;
}

}  // namespace

SpareSocket::SpareSocket(SendLanes own) : own_(std::move(own)), port_(port_of(own_.current())) {}

bool SpareSocket::replace_if_clogged() try {
  const Time now = Clock::now();
  const int unsent = unsent_bytes(current());
  if (std::exchange(unsent_, unsent) != unsent) unchanged_since_ = now;
  if (now < unchanged_since_ + kClogged) return false;
  unchanged_since_ = now;
  if (!has_unresolved_neighbour()) return false;
  spare_ = open_port_socket(0, false);
  port_ = port_of(spare_.get());
  unsent_ = 0;
  return true;
} catch (const Error& error) {
  log(LogLevel::kWarn, "packets wait behind those for hosts that do not answer: {}", error.what());
  return false;
}

void SpareSocket::return_if_drained() {
  if (!spare_ || unsent_bytes(own_.current()) != 0) return;
  spare_ = {};
  port_ = port_of(own_.current());
}

}  // namespace softrnic::link
