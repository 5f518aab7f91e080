// Runs part of a test in a process of its own, where a target may have its sandbox.
#pragma once

#include <gtest/gtest.h>

#include "stack/base/error.hpp"
#include "tests/fuzz/sandbox.hpp"

namespace softrnic::fuzz {

/// Fails if `body` breaks an invariant, and skips if there can be no sandbox.
inline void in_child(const Target& target, const std::function<void()>& body) {
  constexpr int kNoSandbox = 77;
  const auto child = [&] {
    try {
      prepare(target, 5s);
    } catch (const Error&) {
      std::exit(kNoSandbox);
    }
    body();
    std::exit(0);
  };
  bool skipped = false;
  const auto ended_well = [&](int status) {
    skipped = testing::ExitedWithCode(kNoSandbox)(status);
    return status == 0 || skipped;
  };
  ASSERT_EXIT(child(), ended_well, "");
  if (skipped) GTEST_SKIP() << "this user may not make a network namespace";
}

}  // namespace softrnic::fuzz
