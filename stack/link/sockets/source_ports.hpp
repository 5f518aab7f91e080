// Further sockets to send from, so that ECMP and a receiver's RSS can tell QPs apart.
#pragma once

#include <array>
#include <optional>

#include "stack/link/sockets/spare_socket.hpp"

namespace softrnic::link {

/// An RNIC gives each QP a source port. Here a port costs a descriptor, so QPs share a few.
class SourcePorts {
 public:
  static constexpr size_t kCount = 8;

  /// Returns the port for a QP, and opens it if need be. Returns nothing if that fails.
  std::optional<uint16_t> choose(uint16_t entropy);

  SpareSocket* find(uint16_t port) {
    for (std::optional<Port>& each : ports_) {
      if (each && each->number == port) return &each->sockets;
    }
    return nullptr;
  }

 private:
  struct Port {
    Port(Descriptor opened, uint16_t bound) : socket(std::move(opened)), number(bound) {}

    Descriptor socket;
    uint16_t number;
    SpareSocket sockets{SendLanes(socket.get(), true)};
  };

  std::array<std::optional<Port>, kCount> ports_;
};

}  // namespace softrnic::link
