// What a user can choose about iWARP.
#pragma once

#include "mpa/negotiation.hpp"

namespace softrnic::ddp {

struct Options {
  mpa::Options mpa;
  /// No allowance for programs and peers that an RNIC would fail.
  bool strict = false;
};

}  // namespace softrnic::ddp
