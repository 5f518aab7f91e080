// The RNIC of one process: the worker, link, engine and keys that all its devices share.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>

#include "stack/progress/worker.hpp"
#include "stack/rdma/memory.hpp"
#include "verbs-provider/backend.hpp"

namespace softrnic::provider {

class Nic {
 public:
  Nic(Settings settings, std::filesystem::path library_directory);

  /// Whether this is a forked child's copy of its parent's RNIC, which has no thread and no link.
  bool inherited() const { return generation_ != fork_generation(); }
  /// Takes the worker's lock, which guards all that follows. Throws if `inherited`.
  [[nodiscard]] std::unique_lock<progress::FairMutex> enter();

  const Settings& settings() const { return settings_; }
  progress::Worker& worker() { return worker_; }
  rdma::KeyTable& keys() { return keys_; }
  /// Opens the link at the first call, so that a program that only queries needs no UDP port.
  rdma::Transport& transport();
  std::optional<net::MacAddress> mac() const {
    return running_ ? running_->wire.mac() : std::nullopt;
  }

  /// Ends the connections that rdma_cm has made.
  std::function<void()> before_exit = [] {};
  /// Sends held ACKs, ends the progress thread and writes the statistics. Takes the lock itself.
  void on_exit();

 private:
  struct Running {
    Running(const Settings& settings, const std::filesystem::path& directory, Counters& counters)
        : wire(settings, directory, counters), backend(open_backend(settings, wire, counters)) {}

    Wire wire;
    std::unique_ptr<Backend> backend;
  };

  Settings settings_;
  std::filesystem::path library_directory_;
  uint32_t generation_ = fork_generation();
  Counters counters_;
  rdma::KeyTable keys_{secure_random};
  std::unique_ptr<Running> running_;
  progress::Worker worker_;
};

}  // namespace softrnic::provider
