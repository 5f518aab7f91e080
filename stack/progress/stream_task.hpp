// Joins an engine to a link that carries TCP.
#pragma once

#include <concepts>

#include "stack/link/stream_link.hpp"
#include "stack/progress/task.hpp"

namespace softrnic::link {

/// A task that knows the final types of its engine and its link makes no virtual calls to them.
template <std::derived_from<net::StreamEngine> Engine,
          std::derived_from<StreamLink> ItsLink = StreamLink>
class StreamTask final : public progress::Task {
 public:
  StreamTask(Engine& engine, ItsLink& link) : engine_(engine), link_(link) {}

  [[gnu::flatten]] size_t receive(Time now) override { return link_.receive(now); }

  [[gnu::flatten]] size_t transmit(Time now) override {
    const size_t records = engine_.transmit(now);
    link_.flush(now);
    return records;
  }

  [[gnu::flatten]] Time next_deadline() const override {
    return std::min(engine_.next_deadline(), link_.next_deadline());
  }

  uint64_t requests_received() const override { return engine_.requests_received(); }
  int descriptor() const override { return link_.descriptor(); }

 private:
  Engine& engine_;
  ItsLink& link_;
};

}  // namespace softrnic::link
