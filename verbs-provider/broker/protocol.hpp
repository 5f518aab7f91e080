// What a member asks of its broker, and the answer. Both ends are of one build on one host.
#pragma once

#include <array>
#include <type_traits>

#include "rocev2/cm/letter.hpp"
#include "stack/net/socket_name.hpp"

namespace softrnic::broker {

/// The calls of `roce::cm::Registry`, after a greeting whose ID has the member's prefix.
enum class Verb : uint8_t { kHello, kClaim, kListen, kRelease, kLeaveWill, kRevokeWill };

struct Request {
  Verb verb{};
  bool wants_answer = false;
  uint32_t id = 0;

  uint16_t space = 0;
  net::Binding binding;

  net::IpAddress from;
  net::IpAddress to;
  uint32_t interface = 0;
  roce::cm::Mad will{};
};

struct Answer {
  int error = 0;
  uint16_t port = 0;
  std::array<char, 122> reason{};
};

static_assert(std::is_trivially_copyable_v<Request> && std::is_trivially_copyable_v<Answer>);

}  // namespace softrnic::broker
