// The RNIC of one process: the worker, link, engine and keys that all its devices share.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "rocev2/engine.hpp"
#include "stack/link/datagram_task.hpp"
#include "stack/progress/worker.hpp"
#include "stack/rdma/memory.hpp"
#include "verbs-provider/wire.hpp"

namespace softrnic::provider {

class Nic {
 public:
  Nic(Settings settings, std::filesystem::path library_directory);

  /// Whether this is a forked child's copy of its parent's RNIC, which has no thread and no link.
  bool inherited() const { return generation_ != fork_generation(); }
  /// Takes the worker's lock, which guards all that follows. Throws if `inherited`.
  [[nodiscard]] std::unique_lock<progress::FairMutex> enter();

  progress::Worker& worker() { return worker_; }
  rdma::KeyTable& keys() { return keys_; }
  /// Opens the link at the first call, so that a program that only queries needs no UDP port.
  rdma::Transport& transport();
  std::optional<net::MacAddress> mac() const {
    return running_ ? running_->wire.mac : std::nullopt;
  }

  /// Sends held ACKs, ends the progress thread and writes the statistics. Takes the lock itself.
  void on_exit();

 private:
  struct Running {
    Running(Wire opened, Counters& counters)
        : wire(std::move(opened)),
          engine(wire.link->properties(), counters, secure_random),
          task(engine, *wire.link) {}

    Wire wire;
    roce::Engine engine;
    link::DatagramTask task;
  };

  void drain_link(link::Link& link) const;

  Settings settings_;
  std::filesystem::path library_directory_;
  uint32_t generation_ = fork_generation();
  Counters counters_;
  rdma::KeyTable keys_{secure_random};
  std::unique_ptr<Running> running_;
  progress::Worker worker_;
};

}  // namespace softrnic::provider
