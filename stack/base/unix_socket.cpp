#include "stack/base/unix_socket.hpp"

#include <fcntl.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include <thread>

#include "stack/base/error.hpp"

namespace softrnic {
namespace {

using Numbers = std::array<int, kMostPassedDescriptors>;

struct Address {
  explicit Address(const UnixName& name) {
    char* const start = name.is_abstract ? address.sun_path + 1 : address.sun_path;
    size = socklen_t(offsetof(sockaddr_un, sun_path) + 1 +
                     name.text.copy(start, sizeof address.sun_path - 1));
  }
  const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

struct RightsMessage {
  RightsMessage(const void* bytes, size_t size) : data{const_cast<void*>(bytes), size} {}
  RightsMessage(const RightsMessage&) = delete;
  RightsMessage& operator=(const RightsMessage&) = delete;

  iovec data;
  alignas(cmsghdr)
      std::array<uint8_t, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(Numbers))> control{};
  msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

Descriptor open_socket(int type) {
  return Descriptor(
      checked(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a control socket"));
}

}  // namespace

std::optional<Descriptor> try_listen(const UnixName& name) {
  const Address address(name);
  Descriptor socket = open_socket(name.type);
  const int result = bind(socket.get(), address.data(), address.size);
  if (result != 0 && errno == EADDRINUSE) return std::nullopt;
  checked(result, "bind a control socket");
  checked(listen(socket.get(), SOMAXCONN), "listen on a control socket");
  return socket;
}

std::optional<Descriptor> try_connect_to_anyone(const UnixName& name) {
  const Address address(name);
  Descriptor socket = open_socket(name.type);
  if (connect(socket.get(), address.data(), address.size) != 0) return std::nullopt;
  return socket;
}

void block_with_timeout(const Descriptor& socket, Duration limit) {
  const timeval seconds{limit / 1s, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    checked(setsockopt(socket.get(), SOL_SOCKET, option, &seconds, sizeof seconds),
            "set a time-out");
  }
  checked(fcntl(socket.get(), F_SETFL, 0), "make a control socket block");
}

ucred peer_credentials(int socket) {
  ucred peer{-1, uid_t(-1), gid_t(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool peer_is_same_user(int socket) { return peer_credentials(socket).uid == geteuid(); }

bool send_with_descriptors(int socket, Bytes data, std::span<const int> descriptors) {
  RightsMessage message(data.data(), data.size());
  cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::ranges::copy(descriptors, reinterpret_cast<int*>(CMSG_DATA(rights)));
  message.header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
  return sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) == ssize_t(data.size());
}

bool send_patiently(int socket, Bytes data, std::span<const int> descriptors) {
  for (const Time end = Clock::now() + kAnswerTimeout;
       !send_with_descriptors(socket, data, descriptors);) {
    if (!may_pass_later(errno) || Clock::now() > end) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

ssize_t receive_with_descriptors(int socket, MutableBytes data,
                                 std::vector<Descriptor>& descriptors, ucred* sender) {
  RightsMessage message(data.data(), data.size());
  const ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC));
  for (cmsghdr* part = received > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr; part != nullptr;
       part = CMSG_NXTHDR(&message.header, part)) {
    Reader in({CMSG_DATA(part), part->cmsg_len - CMSG_LEN(0)});
    if (part->cmsg_type == SCM_CREDENTIALS && sender != nullptr) {
      *sender = std::bit_cast<ucred>(in.array<sizeof(ucred)>());
    }
    while (part->cmsg_type == SCM_RIGHTS && in.remaining() != 0) {
      Descriptor passed(std::bit_cast<int>(in.array<sizeof(int)>()));
      descriptors.push_back(std::move(passed));
    }
  }
  return received;
}

}  // namespace softrnic
