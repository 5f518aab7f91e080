// A way to the wire for whole Ethernet frames.
#pragma once

#include <memory>
#include <span>

#include "stack/base/bytes.hpp"
#include "stack/base/counters.hpp"
#include "stack/base/time.hpp"
#include "stack/net/address.hpp"

namespace softrnic::link {

class FrameSender {
 public:
  virtual ~FrameSender() = default;

  /// Returns no room if the port pushes back. An uncommitted reservation lapses with the next.
  virtual MutableBytes reserve(size_t size) = 0;
  virtual bool offloads_checksums() const { return false; }
  /// If it does, the NIC is to fill in the checksum of the reserved frame, which holds a TCP
  /// segment behind headers of these sizes.
  virtual void offload_checksum(size_t /*ethernet_size*/, size_t /*ip_size*/) {}
  virtual void commit() = 0;
  /// Reserves as many of the `frames` as it can, all of that size, and returns their number.
  virtual size_t reserve_run(size_t size, std::span<uint8_t*> frames) {
    const MutableBytes room = reserve(size);
    frames.front() = room.data();
    return room.empty() ? 0 : 1;
  }
  /// Commits the first few of those.
  virtual void commit_run(size_t used) {
    if (used != 0) commit();
  }
  /// Returns false if committed frames are still waiting for room.
  virtual bool flush() = 0;
};

class FramePort : public FrameSender {
 public:
  /// The frames that the port can queue on receive.
  virtual size_t capacity() const = 0;

  /// One burst of frames, lent until the next call.
  virtual std::span<const Bytes> receive(Time now) = 0;
  /// Whether the NIC vouches for the TCP or UDP checksum of that frame of the burst.
  virtual bool has_verified(size_t /*index*/) const { return false; }

  /// Gives up the reserved frame, which a capture still shows as sent.
  virtual void lose() {}
  /// Returns a queue on which a further shard sends by itself, if the port has one for it.
  virtual std::unique_ptr<FrameSender> open_send_queue(size_t /*shard*/, Counters& /*counters*/) {
    return nullptr;
  }

  /// A port that holds frames back is told the time before each `flush`. The result is when
  /// the port wants to be told next.
  virtual Time on_time(Time /*now*/) { return kNever; }

  /// Whether the link has a carrier. Asking may take a system call.
  virtual bool is_up() { return true; }
  /// Only a port that filters multicast needs these. Each join has a leave of its own.
  virtual void join(const net::IpAddress& /*group*/) {}
  virtual void leave(const net::IpAddress& /*group*/) {}
  /// Gives the device back before the process exits. Frames are dropped from then on.
  virtual void close() {}
};

/// The base of a port that adds something to another. A wrapper offloads no checksum, so the frames
/// that it sees are finished.
class FramePortWrapper : public FramePort {
 public:
  explicit FramePortWrapper(std::unique_ptr<FramePort> inner) : inner_(std::move(inner)) {}

  size_t capacity() const final { return inner_->capacity(); }
  bool has_verified(size_t index) const final { return inner_->has_verified(index); }
  bool is_up() final { return inner_->is_up(); }
  void join(const net::IpAddress& group) final { inner_->join(group); }
  void leave(const net::IpAddress& group) final { inner_->leave(group); }
  void close() final { inner_->close(); }

 protected:
  std::unique_ptr<FramePort> inner_;
};

}  // namespace softrnic::link
