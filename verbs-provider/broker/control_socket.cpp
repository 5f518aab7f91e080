#include "verbs-provider/broker/control_socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <numeric>

#include "stack/base/error.hpp"

namespace softrnic::broker {
namespace {

using Slots = std::array<int, link::kSlotCount>;

struct Address {
  explicit Address(const std::string& text) {
    size = socklen_t(offsetof(sockaddr_un, sun_path) + 1 + text.copy(address.sun_path + 1, 64));
  }
  const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

struct GroupMessage {
  GroupMessage() = default;
  GroupMessage(const GroupMessage&) = delete;
  GroupMessage& operator=(const GroupMessage&) = delete;

  uint8_t version = 1;
  iovec data{&version, 1};
  alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(Slots))> control{};
  msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

Descriptor open_socket() {
  return Descriptor(checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                            "open a control socket"));
}

}  // namespace

std::string broker_name(uint16_t udp_port) {
  return fmt::format("softrnic/{}/udp-{}", geteuid(), udp_port);
}

std::optional<Descriptor> try_listen(const std::string& name) {
  const Address address(name);
  Descriptor socket = open_socket();
  const int result = bind(socket.get(), address.data(), address.size);
  if (result != 0 && errno == EADDRINUSE) return std::nullopt;
  checked(result, "bind a control socket");
  checked(listen(socket.get(), SOMAXCONN), "listen on a control socket");
  return socket;
}

std::optional<Descriptor> try_connect(const std::string& name, Duration limit) {
  const Address address(name);
  Descriptor socket = open_socket();
  if (connect(socket.get(), address.data(), address.size) != 0) return std::nullopt;
  if (!peer_is_same_user(socket.get())) {
    refuse(EACCES, "another user holds the socket name {}; for RoCE, choose another --udp-port",
           name);
  }
  block_for_a_while(socket, limit);
  return socket;
}

void block_for_a_while(const Descriptor& socket, Duration limit) {
  const timeval seconds{limit / 1s, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    checked(setsockopt(socket.get(), SOL_SOCKET, option, &seconds, sizeof seconds),
            "set a time-out");
  }
  checked(fcntl(socket.get(), F_SETFL, 0), "make a control socket block");
}

bool peer_is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

bool send_group(int socket) {
  Slots slots{};
  std::iota(slots.begin(), slots.end(), kFirstSlotFd);
  GroupMessage message;
  cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof slots);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), slots.data(), sizeof slots);
  return sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

link::PortGroup receive_group(const Descriptor& socket) {
  GroupMessage message;
  const ssize_t received =
      TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC));
  if (received < 0 && errno == EAGAIN) refuse_silent_broker();
  if (received != 1) return {};
  link::PortGroup group;
  if (const cmsghdr* const rights = CMSG_FIRSTHDR(&message.header)) {
    Slots slots{};
    const size_t size = rights->cmsg_len - CMSG_LEN(0);
    std::memcpy(slots.data(), CMSG_DATA(rights), size);
    for (size_t slot = 0; slot < size / sizeof(int); ++slot) group.emplace_back(slots[slot]);
  }
  if (group.size() != link::kSlotCount) {
    refuse(EMFILE, "sharing the UDP port takes {} descriptors; raise `ulimit -n`",
           link::kSlotCount);
  }
  return group;
}

bool discard_group(const Descriptor& socket) {
  uint8_t version = 0;
  return TEMP_FAILURE_RETRY(recv(socket.get(), &version, sizeof version, 0)) == 1;
}

void refuse_silent_broker() {
  refuse(ETIMEDOUT, "softrnic-broker does not answer; if it is stopped, resume or kill it");
}

}  // namespace softrnic::broker
