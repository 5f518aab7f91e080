// Builds packets of one size for one path, with two calls to the link for a whole run of them.
#pragma once

#include <array>

#include "rocev2/qp/outbox.hpp"

namespace softrnic::roce {

/// While it lasts, nothing else may be sent through its `Outbox`.
class RunOutbox {
 public:
  /// No more than `most` packets will be sent.
  RunOutbox(Outbox& out, const Path& path, size_t packet_size, size_t most)
      : out_(out), path_(path), size_(packet_size), unreserved_(most) {}
  RunOutbox(const RunOutbox&) = delete;
  RunOutbox& operator=(const RunOutbox&) = delete;
  ~RunOutbox() { commit(); }

  /// Returns false if the link pushes back.
  bool make_room() { return used_ != reserved_ || reserve(); }

  /// This is as in `Outbox`, but needs `make_room` first.
  template <typename Fill>
  bool send(const Path& path, Headers& headers, size_t payload_size, Fill fill) {
    headers.destination_qp = path.remote_qp;
    if (!fill(write_packet({rooms_[used_].payload, size_}, headers, payload_size))) return false;
    ++used_;
    return true;
  }

 private:
  [[gnu::noinline]] bool reserve() {
    commit();
    const auto rooms = std::span(rooms_).first(std::min(unreserved_, rooms_.size()));
    reserved_ = out_.sender_.reserve_run(path_.flow_id, path_.flow, size_, out_.now_, rooms);
    unreserved_ -= reserved_;
    out_.blocked_ = out_.blocked_ || reserved_ == 0;
    return reserved_ != 0;
  }

  // The CRC of a packet that had only just been written would wait for its stores.
  [[gnu::flatten, gnu::noinline]] void commit() {
    if (reserved_ == 0) return;
    for (const net::Room& room : std::span(rooms_).first(used_))
      path_.icrc.seal({room.payload, size_}, room.ip_id);
    out_.sender_.commit_run(used_);
    out_.sent_ += used_;
    out_.bytes_ += used_ * size_;
    used_ = reserved_ = 0;
  }

  Outbox& out_;
  const Path& path_;
  size_t size_;
  size_t unreserved_;
  size_t reserved_ = 0;
  size_t used_ = 0;
  std::array<net::Room, net::kLongestRun> rooms_;
};

}  // namespace softrnic::roce
