// Joins an engine to a link.
#pragma once

#include <concepts>

#include "stack/link/link.hpp"
#include "stack/progress/task.hpp"

namespace softrnic::link {

/// The task knows its engine's type, which spares the virtual calls.
template <std::derived_from<net::DatagramEngine> Engine>
class DatagramTask final : public progress::Task {
 public:
  DatagramTask(Engine& engine, Link& link) : engine_(engine), link_(link) {}

  size_t receive(Time now) override { return engine_.is_full() ? 0 : link_.receive(engine_, now); }

  [[gnu::flatten]] size_t transmit(Time now) override {
    const size_t packets = engine_.transmit(link_, now);
    link_.flush(now);
    return packets;
  }

  [[gnu::flatten]] Time next_deadline() const override {
    const Time deadline = link_.next_deadline();
    return deadline == kAtOnce ? deadline : std::min(deadline, engine_.next_deadline());
  }

  uint64_t requests_received() const override { return engine_.requests_received(); }
  void release_held() override { engine_.release_held(); }
  void loop_back(Time now) override {
    if (link_.descriptor() < 0) receive(now);
  }
  int descriptor() const override { return engine_.is_full() ? -1 : link_.descriptor(); }

 private:
  Engine& engine_;
  Link& link_;
};

}  // namespace softrnic::link
