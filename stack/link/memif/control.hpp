// The thread that finds a memif port its peer, and the next when that one has gone.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "stack/base/watcher.hpp"
#include "stack/link/memif/connection.hpp"
#include "stack/link/memif/options.hpp"

namespace softrnic::link::memif {

class Control {
 public:
  /// Throws if a server cannot have its socket.
  explicit Control(Options options);
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  ~Control() { remove_socket_file(); }

  /// The count rises whenever a peer comes or goes.
  uint32_t changes() const { return changes_.load(std::memory_order_acquire); }
  /// Returns null while there is no peer, and notes the count of `changes`. A connection's memory
  /// lasts for as long as anyone holds it.
  std::shared_ptr<const Connection> connection(uint32_t& changes_seen);

  void remove_socket_file();

 private:
  Descriptor listen();
  std::optional<Descriptor> find_peer(Watcher& thread) const;
  void serve_one_peer(Watcher& thread);
  void publish(std::shared_ptr<const Connection> connection);

  const Options options_;
  bool owns_socket_file_ = false;
  const Descriptor listener_;
  std::string last_complaint_;

  std::mutex mutex_;
  std::shared_ptr<const Connection> connection_;
  std::atomic<uint32_t> changes_{0};

  Watcher thread_;
};

}  // namespace softrnic::link::memif
