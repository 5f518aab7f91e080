// Unix sockets between processes, and the descriptors that pass over them.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

#include "stack/base/bytes.hpp"
#include "stack/base/descriptor.hpp"
#include "stack/base/time.hpp"

namespace softrnic {

inline constexpr Duration kAnswerTimeout = 10s;
inline constexpr size_t kMostPassedDescriptors = 10;

struct UnixName {
  /// softrnic's own sockets are streams. A name that starts with a slash is a file.
  // NOLINTNEXTLINE(google-explicit-constructor)
  UnixName(const std::string& name) : UnixName(name, !name.starts_with('/'), SOCK_STREAM) {}
  UnixName(std::string name, bool abstract, int socket_type)
      : text(std::move(name)), is_abstract(abstract), type(socket_type) {}

  std::string text;
  bool is_abstract;
  int type;
};

/// Returns nothing if another socket has the name already.
std::optional<Descriptor> try_listen(const UnixName& name);
/// Returns a socket that does not block, or nothing, with `errno` set, if no one listens.
std::optional<Descriptor> try_connect_to_anyone(const UnixName& name);
void block_with_timeout(const Descriptor& socket, Duration limit = kAnswerTimeout);

/// The IDs are -1 if the kernel does not tell them.
ucred peer_credentials(int socket);
bool peer_is_same_user(int socket);

/// Sends one message, and never waits.
bool send_with_descriptors(int socket, Bytes data, std::span<const int> descriptors);
/// Whether such a failure means only that the receiver is behind. A user may have no more
/// descriptors in flight than one process may have open.
inline bool may_pass_later(int error) { return error == EAGAIN || error == ETOOMANYREFS; }
/// Waits while the receiver is behind, for `kAnswerTimeout` at most.
bool send_patiently(int socket, Bytes data, std::span<const int> descriptors);
/// With SO_PASSCRED on the socket, `sender` is who the peer was when it sent the message.
ssize_t receive_with_descriptors(int socket, MutableBytes data,
                                 std::vector<Descriptor>& descriptors, ucred* sender = nullptr);

}  // namespace softrnic
