// What a transport protocol needs of the IP under it.
#pragma once

#include "stack/net/frame.hpp"

namespace softrnic::net {

class IpLayer {
 public:
  virtual ~IpLayer() = default;

  virtual bool is_own(const IpAddress& address) const = 0;
  /// Nothing if the host has no address of that family.
  virtual std::optional<IpAddress> source_for(const IpAddress& destination) const = 0;

  /// Room for one packet's payload. Empty when the link pushes back. A reservation that is not
  /// committed lapses with the next one.
  virtual MutableBytes reserve(const Flow& flow, Protocol protocol, size_t size, Time now) = 0;
  virtual void commit() = 0;
};

/// The flow in which an answer travels.
inline Flow reversed(const Flow& flow) {
  return {flow.destination, flow.source, flow.destination_port, flow.source_port};
}

}  // namespace softrnic::net
