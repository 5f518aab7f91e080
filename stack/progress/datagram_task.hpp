// Joins an engine to a link.
#pragma once

#include <concepts>

#include "stack/link/link.hpp"
#include "stack/progress/task.hpp"

namespace softrnic::link {

/// A task that knows the final types of its engine and its link makes no virtual calls to them.
template <std::derived_from<net::DatagramEngine> Engine, std::derived_from<Link> ItsLink = Link>
class DatagramTask final : public progress::Task {
 public:
  DatagramTask(Engine& engine, ItsLink& link) : engine_(engine), link_(link) {}

  [[gnu::flatten]] size_t receive(Time now) override {
    return engine_.is_full() ? 0 : link_.receive(engine_, now);
  }

  [[gnu::flatten]] size_t transmit(Time now) override {
    const size_t packets = engine_.transmit(link_, now);
    link_.flush(now);
    return packets;
  }

  [[gnu::flatten]] Time next_deadline() const override {
    Time deadline = link_.next_deadline();
    if (deadline != kAtOnce) deadline = std::min(deadline, engine_.next_deadline());
    return deadline;
  }

  uint64_t requests_received() const override { return engine_.requests_received(); }
  void release_held() override { engine_.release_held(); }
  void loop_back(Time now) override {
    if (link_.descriptor() < 0) receive(now);
  }
  int descriptor() const override { return engine_.is_full() ? -1 : link_.descriptor(); }

 private:
  Engine& engine_;
  ItsLink& link_;
};

}  // namespace softrnic::link
