// A memif port, whose frames are built and read in the shared memory itself.
//
// DPDK's driver copies each frame into the ring and out of it, which a NIC's driver does not do. It
// also unmaps the rings in mid-burst when the peer exits. This port works with that driver as its
// peer.
#pragma once

#include "stack/base/relaxed.hpp"
#include "stack/link/frame_port.hpp"
#include "stack/link/memif/control.hpp"
#include "stack/link/memif/ring_reader.hpp"
#include "stack/link/memif/ring_writer.hpp"

namespace softrnic::link::memif {

/// One thread may receive while another sends. The port is up before its peer has come, or perftest
/// would not wait for one.
class Port final : public FramePort {
 public:
  Port(const Options& options, Counters& counters)
      : capacity_(size_t{1} << options.ring_order), counters_(counters), control_(options) {}

  size_t capacity() const override { return capacity_; }
  std::span<const Bytes> receive(Time now) override;
  MutableBytes reserve(size_t size) override;
  void commit() override;
  size_t reserve_run(size_t size, std::span<uint8_t*> frames) override;
  void commit_run(size_t used) override;
  bool flush() override;
  void close() override { control_.remove_socket_file(); }

 private:
  template <typename End>
  struct alignas(64) Follower {
    End end;
    uint32_t changes_seen = 0;
  };

  template <typename End>
  void follow(Follower<End>& follower);
  void expect_exchange(std::span<const Bytes> frames);

  size_t capacity_;
  Counters& counters_;
  Control control_;
  Follower<RingReader> reader_;
  Follower<RingWriter> writer_;
  /// The writer's next buffers, from a flush until the next burst arrives.
  std::array<Relaxed<const uint8_t*>, 2> next_buffers_;
};

}  // namespace softrnic::link::memif
