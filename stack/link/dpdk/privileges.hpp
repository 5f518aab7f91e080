// What the process may do with devices, memory and its network.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace softrnic::link {

struct Privileges {
  uid_t user = 0;
  /// CAP_SYS_ADMIN, without which physical addresses are hidden.
  bool administers = false;
  uint64_t lockable_bytes = 0;

  static Privileges of_this_process();
};

bool has_capability(unsigned capability);
/// What a user namespace grants is good for its own network, but not for memory, devices or BPF.
bool has_host_capability(unsigned capability);

}  // namespace softrnic::link
