// The exchange on memif's control socket, by which a client gives a server its rings.
#pragma once

#include <functional>
#include <memory>

#include "stack/base/time.hpp"
#include "stack/link/memif/connection.hpp"
#include "stack/link/memif/options.hpp"

namespace softrnic::link::memif {

/// Waits until the socket is readable, and returns false if that is not so by the deadline.
using AwaitMessage = std::function<bool(Time deadline)>;

/// Returns null if the peer leaves or falls silent. Throws if either end refuses the other, which
/// is told why.
std::unique_ptr<Connection> shake_hands(const Descriptor& socket, const Options& options,
                                        const AwaitMessage& await_message);

}  // namespace softrnic::link::memif
