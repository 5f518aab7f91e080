// Runs cases one after another, so that none spoils the next.
#pragma once

#include "tools/probe/bench.hpp"
#include "tools/probe/case.hpp"

namespace softrnic::probe {

class Runner {
 public:
  /// A failed case's packets go into `capture_directory`, unless that is empty.
  Runner(Bench& bench, std::string capture_directory)
      : bench_(bench), capture_directory_(std::move(capture_directory)) {}

  Result run(const Case& one);

 private:
  void attempt(const Case& one, Result& result);
  void save_capture(Result& result);

  Bench& bench_;
  std::string capture_directory_;
  /// Why no further case can run.
  std::string lost_;
};

}  // namespace softrnic::probe
