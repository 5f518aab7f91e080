// Who has bound which port, under the rules of `Binding`.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stack/base/random.hpp"
#include "stack/net/socket_name.hpp"

namespace softrnic::net::tcp {

struct Listener;

/// Has the last word on ports, when several processes share an address. It throws as PortTable
/// does.
class PortAuthority {
 public:
  virtual ~PortAuthority() = default;

  virtual uint16_t claim(uint32_t id, const Binding& binding) = 0;
  virtual void listen(uint32_t id) = 0;
  virtual void release(uint32_t id) = 0;
};

class PortTable {
 public:
  static constexpr uint16_t kFirstEphemeral = 32768;

  /// One socket's hold on a name, until it is destroyed.
  class Claim {
   public:
    Claim(PortTable& table, const Binding& binding, uint32_t id);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    const Binding& binding() const { return binding_; }
    /// Throws if another socket listens there. The listener must outlive the claim.
    void listen(Listener& listener);

   private:
    friend class PortTable;
    PortTable& table_;
    Binding binding_;
    uint32_t id_;
    Listener* listener_ = nullptr;
    std::multimap<uint16_t, Claim*>::iterator position_;
  };

  explicit PortTable(RandomSource random, PortAuthority* authority = nullptr)
      : random_(std::move(random)), authority_(authority) {}

  /// Port 0 asks for any free one. Throws if the name is taken.
  std::unique_ptr<Claim> claim(Binding binding) { return claim(binding, ++last_id_); }
  std::unique_ptr<Claim> claim(Binding binding, uint32_t id);
  Listener* listener_at(const IpAddress& address, uint16_t port) const;
  /// The IDs of the claims that cover the name.
  std::vector<uint32_t> ids_at(const IpAddress& address, uint16_t port) const;

 private:
  /// `self` is left out of the comparison.
  void check_free(const Binding& binding, const Claim* self) const;
  uint16_t free_port() const;

  RandomSource random_;
  PortAuthority* authority_;
  uint32_t last_id_ = 0;
  std::multimap<uint16_t, Claim*> claims_;
};

}  // namespace softrnic::net::tcp
