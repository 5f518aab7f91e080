#include "verbs-provider/nic.hpp"

#include "stack/base/error.hpp"
#include "verbs-provider/stats_file.hpp"

namespace softrnic::provider {

Nic::Nic(Settings settings, std::filesystem::path library_directory)
    : settings_(std::move(settings)), library_directory_(std::move(library_directory)) {}

std::unique_lock<progress::FairMutex> Nic::enter() {
  if (inherited()) refuse(EIO, "the device was opened before a fork; open it again in the child");
  return std::unique_lock(worker_.mutex());
}

rdma::Transport& Nic::transport() {
  if (!running_) {
    auto running = std::make_unique<Running>(settings_, library_directory_, counters_);
    worker_.start(running->backend->task(), settings_.poll_core);
    running_ = std::move(running);
  }
  return running_->backend->transport();
}

void Nic::on_exit() {
  // A signal handler may call `exit` while its own thread holds the lock.
  if (!worker_.mutex().try_lock_for(500ms)) return;
  std::unique_lock lock(worker_.mutex(), std::adopt_lock);
  worker_.flush();
  before_exit();
  worker_.flush();
  // A packet that `--fault` delays counts as on the wire, so it must outlive its sender.
  const Duration delay = settings_.fault ? settings_.fault->delay : Duration();
  if (running_) running_->backend->drain(Clock::now() + 5ms + delay);
  const Counters counters = counters_;
  lock.unlock();
  worker_.stop();
  if (!settings_.stats_file.empty()) {
    write_stats_file(expand_process_id(settings_.stats_file), counters);
  }
}

}  // namespace softrnic::provider
