// Who has bound which port, under the rules of `Binding`.
#pragma once

#include <map>
#include <memory>

#include "stack/base/random.hpp"
#include "stack/net/socket_name.hpp"

namespace softrnic::net::tcp {

struct Listener;

class PortTable {
 public:
  static constexpr uint16_t kFirstEphemeral = 32768;

  /// One socket's hold on a name, until it is destroyed.
  class Claim {
   public:
    Claim(PortTable& table, const Binding& binding);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { table_.claims_.erase(position_); }

    const Binding& binding() const { return binding_; }
    /// Throws if another socket listens there. The listener must outlive the claim.
    void listen(Listener& listener);

   private:
    friend class PortTable;
    PortTable& table_;
    Binding binding_;
    Listener* listener_ = nullptr;
    std::multimap<uint16_t, Claim*>::iterator position_;
  };

  explicit PortTable(RandomSource random) : random_(std::move(random)) {}

  /// Port 0 asks for any free one. Throws if the name is taken.
  std::unique_ptr<Claim> claim(Binding binding);
  Listener* listener_at(const IpAddress& address, uint16_t port) const;

 private:
  /// `self` is left out of the comparison.
  void check_free(const Binding& binding, const Claim* self) const;
  uint16_t free_port() const;

  RandomSource random_;
  std::multimap<uint16_t, Claim*> claims_;
};

}  // namespace softrnic::net::tcp
