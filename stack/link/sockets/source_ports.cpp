#include "stack/link/sockets/source_ports.hpp"

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/base/random.hpp"
#include "stack/link/sockets/port_group.hpp"

namespace softrnic::link {

// The ports are of the range that RNICs use, and above the one that Linux gives out by default.
std::optional<uint16_t> SourcePorts::choose(uint16_t entropy) {
  constexpr uint32_t kFirstPort = 61000;
  constexpr int kTries = 8;
  std::optional<Port>& port = ports_[entropy % kCount];
  for (int tries = 0; !port && tries < kTries; ++tries) {
    const auto number = uint16_t(kFirstPort + secure_random() % (UINT16_MAX - kFirstPort));
    try {
      port.emplace(open_source_socket(number), number);
    } catch (const Error& error) {
      if (error.code() == EADDRINUSE) continue;
      log(LogLevel::kInfo, "a QP sends from the RoCE port itself: {}", error.what());
      break;
    }
  }
  return port ? std::optional(port->number) : std::nullopt;
}

}  // namespace softrnic::link
