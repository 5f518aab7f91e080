// iWARP hosts on simulated pipes, and a peer that sends whatever bytes a test gives it.
#pragma once

#include "ddp/engine.hpp"
#include "ddp/terminate.hpp"
#include "stack/progress/stream_task.hpp"
#include "tests/support/node.hpp"
#include "tests/support/pipes.hpp"
#include "tests/support/simulated_network.hpp"

namespace softrnic::test {

using Buffer = std::vector<uint8_t>;

struct IwarpStack {
  IwarpStack(SimulatedNetwork& clock, Pipes& pipes, const ddp::Options& options)
      : engine(pipes, options, counters), task(engine, pipes) {
    clock.add_task(task);
  }

  Counters counters;
  ddp::Engine engine;
  link::StreamTask<ddp::Engine> task;
};

struct IwarpHost : IwarpStack, Node {
  IwarpHost(SimulatedNetwork& clock, Pipes& pipes, const char* own, const ddp::Options& options)
      : IwarpStack(clock, pipes, options), Node(engine, ip(own)) {}
};

/// A DDP segment that owns its payload.
struct Message : ddp::Header {
  Buffer payload;
};

Buffer ulpdu_of(const ddp::Header& header, Bytes payload = {});

template <typename Rdmap>
Buffer payload_of(const Rdmap& header) {
  Buffer payload(Rdmap::kSize);
  Writer out(payload);
  header.write(out);
  return payload;
}

/// A peer without an engine. Its FPDUs have CRCs and no markers.
class RawPeer final : public net::StreamUser {
 public:
  explicit RawPeer(std::unique_ptr<net::Stream> opened) : stream(std::move(opened)) {
    stream->set_user(*this);
  }

  void send(Bytes bytes) const;
  Buffer frame(Bytes ulpdu);
  void send(const ddp::Header& header, Bytes payload = {}) {
    send(frame(ulpdu_of(header, payload)));
  }

  /// These parse `received`: the start-up frame of `sender`, and the segments behind that frame.
  std::optional<mpa::StartupFrame> startup(mpa::Role sender = mpa::Role::kResponder) const;
  std::vector<Message> messages(mpa::Role sender = mpa::Role::kResponder) const;

  void on_connected(Time /*now*/) override {}
  void on_data(Bytes bytes, Time /*now*/) override {
    received.insert(received.end(), bytes.begin(), bytes.end());
  }
  void on_writable() override {}
  void on_end(int error, Time /*now*/) override { end = error; }

  std::unique_ptr<net::Stream> stream;
  Buffer received;
  std::optional<int> end;

 private:
  mpa::Framer framer_{{}};
};

/// `b` listens, and `a` or a raw peer connects to it.
class IwarpPair {
 public:
  explicit IwarpPair(const ddp::Options& a_options = {}, const ddp::Options& b_options = {});

  static constexpr uint8_t kDepth = 4;
  static rdma::ConnectionParameters depths(uint8_t ird = kDepth, uint8_t ord = kDepth) {
    return {.responder_resources = ird, .initiator_depth = ord};
  }

  void connect();
  /// Accepts the latest request with `b`'s QP.
  CmUser& accept(rdma::ConnectionParameters parameters = depths());
  /// Opens a TCP connection to `b`, and sends nothing.
  RawPeer& dial();
  /// Opens a TCP connection to `b` and sends an MPA Request, which `b` accepts.
  RawPeer& connect_raw(const mpa::StartupFrame& request = {.crc = true});
  /// Lets everything happen that needs no time.
  void settle() { clock.run_for(1us); }

  /// The network only keeps the time and runs the engines. The pipes carry the bytes.
  SimulatedNetwork clock;
  Pipes pipes;
  IwarpHost a;
  IwarpHost b;
  CmUser client{a};
  CmUser listener{b};
  std::deque<RawPeer> raw_peers;
};

}  // namespace softrnic::test
