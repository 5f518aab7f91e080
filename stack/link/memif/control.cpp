#include "stack/link/memif/control.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/base/unix_socket.hpp"
#include "stack/link/memif/handshake.hpp"

namespace softrnic::link::memif {
namespace {

constexpr Duration kReconnectInterval = 10ms;

UnixName name_of(const Options& options) {
  return {options.socket, options.is_abstract, SOCK_SEQPACKET};
}

// The probe is of another socket type than memif's, so that a live server never sees it.
void clear_stale_socket(const std::string& path) {
  if (!std::filesystem::exists(path)) return;
  if (!std::filesystem::is_socket(path)) refuse(EEXIST, "{} exists and is not a socket", path);
  if (!try_connect_to_anyone(path) && errno == ECONNREFUSED) unlink(path.c_str());
}

}  // namespace

Control::Control(Options options)
    : options_(std::move(options)),
      listener_(options_.is_server ? listen() : Descriptor()),
      thread_("softrnic-memif", [this](Watcher& thread) { serve_one_peer(thread); }) {}

Descriptor Control::listen() {
  const char* const path = options_.socket.c_str();
  if (!options_.is_abstract) clear_stale_socket(path);
  auto listener = try_listen(name_of(options_));
  if (!listener) refuse(EADDRINUSE, "{} has a server already; this end needs role=client", path);
  if (options_.is_abstract) return std::move(*listener);
  owns_socket_file_ = true;
  checked(chmod(path, options_.group ? 0660 : 0600), "make the memif socket private");
  checked(chown(path, options_.owner.value_or(-1), options_.group.value_or(-1)),
          "give the memif socket to its owner");
  return std::move(*listener);
}

void Control::remove_socket_file() {
  if (std::exchange(owns_socket_file_, false)) unlink(options_.socket.c_str());
}

std::optional<Descriptor> Control::find_peer(Watcher& thread) const {
  if (!options_.is_server) return try_connect_to_anyone(name_of(options_));
  if (thread.wait(listener_.get(), POLLIN) == 0) return std::nullopt;
  return Descriptor(
      checked(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK),
              "accept a memif client"));
}

// Once connected, a peer has nothing more to say but that it is leaving.
void Control::serve_one_peer(Watcher& thread) {
  if (const std::optional<Descriptor> peer = find_peer(thread)) {
    const auto await_message = [&](Time deadline) {
      return thread.wait(peer->get(), POLLIN, deadline) != 0;
    };
    try {
      if (auto connection = shake_hands(*peer, options_, await_message)) {
        publish(std::move(connection));
        await_message(kNever);
        publish(nullptr);
      }
    } catch (const Error& error) {
      if (std::exchange(last_complaint_, error.what()) != error.what())
        log(LogLevel::kWarn, "memif on {}: {}", options_.socket, error.what());
    }
  }
  if (!options_.is_server) thread.wait(-1, 0, Clock::now() + kReconnectInterval);
}

void Control::publish(std::shared_ptr<const Connection> connection) {
  log(LogLevel::kInfo, "memif on {}: {}", options_.socket,
      connection ? "a peer has come" : "the peer has gone");
  last_complaint_.clear();
  const std::lock_guard lock(mutex_);
  connection_.swap(connection);
  ++changes_;
}

std::shared_ptr<const Connection> Control::connection(uint32_t& changes_seen) {
  const std::lock_guard lock(mutex_);
  changes_seen = changes_;
  return connection_;
}

}  // namespace softrnic::link::memif
