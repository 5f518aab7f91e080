// What a CM leaves to a party outside its process, when several processes share an address.
#pragma once

#include "rocev2/cm/letter.hpp"
#include "stack/net/socket_name.hpp"

namespace softrnic::roce::cm {

/// The top byte of a communication ID is its process's QP number prefix.
inline constexpr unsigned kPrefixShift = 24;

class Registry {
 public:
  virtual ~Registry() = default;

  /// As in PortTable.
  virtual uint16_t claim(uint32_t id, uint16_t space, const net::Binding& binding) = 0;
  virtual void listen(uint32_t id) = 0;
  virtual void release(uint32_t id) = 0;

  /// What the ID's peer is to be sent if this process dies. It replaces any earlier will.
  virtual void leave_will(uint32_t id, const Letter& will) = 0;
  virtual void revoke_will(uint32_t id) = 0;
};

}  // namespace softrnic::roce::cm
