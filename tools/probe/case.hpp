// A named test of one rule, and the list of them all.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <string>
#include <vector>

namespace softrnic::probe {

class Bench;

struct Case {
  std::string name;
  std::string rule;
  /// It returns if the device passes. It must be given the bench of its transport.
  std::function<void(Bench&)> run;

  bool is_iwarp() const { return name.starts_with("iwarp."); }
};

/// An operation, as a case's name and its rule have it.
struct Kind {
  ibv_wr_opcode opcode;
  std::string name;
  std::string words;
};

/// Adds cases whose names begin alike, and which take a bench of one kind.
template <typename KindOfBench>
class Chapter {
 public:
  Chapter(std::vector<Case>& cases, std::string prefix)
      : cases_(cases), prefix_(std::move(prefix)) {}

  void operator()(const std::string& name, std::string rule,
                  std::function<void(KindOfBench&)> run) const {
    cases_.push_back({prefix_ + '.' + name, std::move(rule), [body = std::move(run)](Bench& bench) {
                        body(dynamic_cast<KindOfBench&>(bench));
                      }});
  }

 private:
  std::vector<Case>& cases_;
  std::string prefix_;
};

/// The cases that match a filter, if there is any, and no exclusion. Each of those is a part of a
/// name, or a pattern with * and ? for a whole one. Throws if one of them matches nothing.
std::vector<Case> select_cases(const std::vector<std::string>& filters,
                               const std::vector<std::string>& exclusions = {});

}  // namespace softrnic::probe
