// TCP as perfect pipes, on a virtual clock.
#pragma once

#include <deque>
#include <map>

#include "stack/link/stream_link.hpp"

namespace softrnic::test {

/// One object is the link of all hosts.
class Pipes final : public link::StreamLink {
 public:
  std::unique_ptr<net::Stream> bind(const net::Binding& binding) override;
  size_t receive(Time now) override;
  void flush(Time /*now*/) override {}
  Time next_deadline() const override;

  size_t segment_size = 1448;
  /// The most that one `on_data` brings.
  size_t piece = SIZE_MAX;
  /// What a connection holds before it pushes back.
  size_t capacity = 256 << 10;
  /// SYNs are lost.
  bool black_hole = false;

 private:
  class Pipe;

  std::map<uint64_t, Pipe*> pipes_;
  uint64_t next_id_ = 0;
};

}  // namespace softrnic::test
