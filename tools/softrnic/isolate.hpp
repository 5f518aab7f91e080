// `--isolate`: a private network for the program, which needs no root.
#pragma once

namespace softrnic::cli {

/// The interfaces there that have addresses, as `--netdev` takes them.
inline constexpr const char* kIsolatedInterfaces = "eth0,lo";

/// Moves the process, which must have one thread, to a new network namespace. The user stays the
/// same.
void isolate();

}  // namespace softrnic::cli
