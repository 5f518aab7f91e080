// Wrappers of the control channel and the links, through which a defect acts.
#pragma once

#include "stack/link/link.hpp"
#include "stack/link/stream_link.hpp"
#include "tests/probe/defect.hpp"
#include "tools/probe/control/channel.hpp"

namespace softrnic::probe::test {

/// It is made anew for each case.
struct Stage {
  template <typename Thing>
  void apply(Change<Thing> change, Thing& thing) {
    if (change != nullptr) change(thing, scene);
  }

  Defect defect{};
  Scene scene;
  std::set<std::tuple<bool, unsigned, uint32_t>> seen;
};

std::unique_ptr<Control> tap(Control& inner, Stage& stage);
std::unique_ptr<link::Link> tap(std::unique_ptr<link::Link> inner, Stage& stage);
std::unique_ptr<link::StreamLink> tap(std::unique_ptr<link::StreamLink> inner, Stage& stage);

}  // namespace softrnic::probe::test
