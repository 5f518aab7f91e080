// `softrnic check`: its arguments, its progress bar, and where its reports go.
#pragma once

#include <CLI/App.hpp>

#include "tools/check/checker.hpp"

namespace softrnic::cli {

class CheckCommand {
 public:
  explicit CheckCommand(CLI::App& app);

  bool chosen() const { return command_.parsed(); }
  /// Returns the exit status.
  int run();

 private:
  CLI::App& command_;
  std::string file_;
  bool json_ = false;
  std::string html_;
  check::Options options_;
};

}  // namespace softrnic::cli
