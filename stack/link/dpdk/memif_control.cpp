#include "stack/link/dpdk/memif_control.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <rte_interrupts.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>

#include "stack/base/error.hpp"

namespace softrnic::link::memif {
namespace {

/// A control socket and the driver's handler for it. There is no lock, so that a forked child
/// can read the table: only one thread at a time changes it, at start-up or inside the guard.
struct Channel {
  std::atomic<int> fd{-1};
  rte_intr_callback_fn handler = nullptr;
  void* argument = nullptr;
};

std::array<Channel, 32> channels;
const Guard* guard = nullptr;
const std::string* socket_file = nullptr;
pid_t socket_owner = 0;

template <typename Function>
Function* original(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

#define ORIGINAL(name) original(name, #name)

bool is_memif(const rte_intr_handle* handle) {
  return guard != nullptr && rte_intr_type_get(handle) == RTE_INTR_HANDLE_EXT;
}

Channel* find_channel(int fd) {
  auto* const found = std::ranges::find(channels, fd, [](const Channel& c) { return c.fd.load(); });
  return found != channels.end() ? found : nullptr;
}

void keep_rings_from_children() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (std::filesystem::read_symlink(entry, ignored).string().starts_with("/memfd:memif")) {
      fcntl(std::stoi(entry.path().filename()), F_SETFD, FD_CLOEXEC);
    }
  }
}

void run_guarded(void* argument) {
  (*guard)([argument] {
    for (const Channel& channel : channels) {
      if (channel.fd >= 0 && channel.argument == argument) return channel.handler(argument);
    }
  });
  keep_rings_from_children();
}

void forget(const rte_intr_handle* handle) {
  if (Channel* const channel = find_channel(rte_intr_fd_get(handle))) channel->fd = -1;
}

// A child that kept a control socket would hide its parent's death from the peer.
void close_channels_in_child() {
  for (Channel& channel : channels) {
    if (const int fd = channel.fd.exchange(-1); fd >= 0) close(fd);
  }
}

}  // namespace

void guard_handlers(Guard new_guard) {
  guard = new Guard(std::move(new_guard));
  pthread_atfork(nullptr, nullptr, close_channels_in_child);
}

bool has_control_socket() {
  return std::ranges::any_of(channels, [](const Channel& channel) { return channel.fd >= 0; });
}

// The probe is of another socket type than memif's, so that a live server never sees it.
void clear_stale_socket(const std::string& path) {
  if (!std::filesystem::exists(path)) return;
  if (!std::filesystem::is_socket(path)) refuse(EEXIST, "{} exists and is not a socket", path);
  sockaddr_un address{AF_UNIX, {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const int probe = checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket");
  const bool stale = connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
                     errno == ECONNREFUSED;
  close(probe);
  if (!stale) refuse(EADDRINUSE, "{} has a server already; this end needs role=client", path);
  unlink(path.c_str());
}

void own_socket(const std::string& path) {
  checked(chmod(path.c_str(), S_IRUSR | S_IWUSR), "make the memif socket private");
  socket_file = new std::string(path);
  socket_owner = getpid();
  std::atexit([] {
    if (getpid() == socket_owner) unlink(socket_file->c_str());
  });
}

}  // namespace softrnic::link::memif

// The driver is one of this module's own dependencies, so it binds to these before EAL's.

using softrnic::link::memif::is_memif;
using softrnic::link::memif::original;
namespace memif = softrnic::link::memif;

#pragma GCC visibility push(default)
extern "C" {

int rte_intr_fd_set(rte_intr_handle* intr_handle, int fd) {
  if (fd >= 0) fcntl(fd, F_SETFD, FD_CLOEXEC);
  return ORIGINAL(rte_intr_fd_set)(intr_handle, fd);
}

int rte_intr_callback_register(const rte_intr_handle* intr_handle, rte_intr_callback_fn cb,
                               void* cb_arg) {
  if (!is_memif(intr_handle)) return ORIGINAL(rte_intr_callback_register)(intr_handle, cb, cb_arg);
  const int fd = rte_intr_fd_get(intr_handle);
  // If a client dies before its greeting, the driver closes the socket and leaves the handler.
  if (const memif::Channel* const stale = memif::find_channel(fd)) {
    rte_intr_callback_unregister(intr_handle, stale->handler, stale->argument);
  }
  memif::Channel* const channel = memif::find_channel(-1);
  if (channel == nullptr) return -ENOMEM;
  channel->handler = cb;
  channel->argument = cb_arg;
  channel->fd = fd;
  return ORIGINAL(rte_intr_callback_register)(intr_handle, memif::run_guarded, cb_arg);
}

int rte_intr_callback_unregister(const rte_intr_handle* intr_handle, rte_intr_callback_fn cb,
                                 void* cb_arg) {
  if (is_memif(intr_handle)) {
    memif::forget(intr_handle);
    cb = memif::run_guarded;
  }
  return ORIGINAL(rte_intr_callback_unregister)(intr_handle, cb, cb_arg);
}

int rte_intr_callback_unregister_pending(const rte_intr_handle* intr_handle,
                                         rte_intr_callback_fn cb_fn, void* cb_arg,
                                         rte_intr_unregister_callback_fn ucb_fn) {
  if (is_memif(intr_handle)) {
    memif::forget(intr_handle);
    cb_fn = memif::run_guarded;
  }
  return ORIGINAL(rte_intr_callback_unregister_pending)(intr_handle, cb_fn, cb_arg, ucb_fn);
}

}  // extern "C"
#pragma GCC visibility pop
