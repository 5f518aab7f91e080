// Lets the library have only so much more memory, or so many more descriptors.
#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <cstddef>

namespace softrnic::test {

enum class Resource { kMemory, kDescriptors };

class Budget {
 public:
  /// Memory is counted in calls of `operator new`, which this program replaces.
  Budget(Resource resource, size_t amount);

  /// The errno that says that it has run out.
  int shortage() const { return resource_ == Resource::kMemory ? ENOMEM : EMFILE; }

  /// The budget holds only within such calls, so that the test itself lacks nothing.
  template <typename Function, typename... Arguments>
  auto operator()(Function function, Arguments... arguments) {
    impose();
    const auto result = function(arguments...);
    lift();
    return result;
  }

 private:
  void impose();
  void lift();

  Resource resource_;
  size_t amount_;
  rlimit usual_{};
};

/// While it lives, `operator new` fails on every other thread.
class Famine {
 public:
  Famine();
  ~Famine();
  Famine(const Famine&) = delete;
  Famine& operator=(const Famine&) = delete;

  /// How often it has.
  static size_t refusals();
};

}  // namespace softrnic::test
