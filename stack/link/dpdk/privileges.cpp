#include "stack/link/dpdk/privileges.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <fstream>

namespace softrnic::link {

bool has_capability(unsigned capability) {
  __user_cap_header_struct self{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> held{};
  return syscall(SYS_capget, &self, held.data()) != 0 ||
         (held[CAP_TO_INDEX(capability)].effective & 1U << capability % 32) != 0;
}

// The first user namespace maps every ID. A kernel that has no others has no map.
bool has_host_capability(unsigned capability) {
  std::ifstream map("/proc/self/uid_map");
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t count = 0;
  map >> inside >> outside >> count;
  return (!map.is_open() || count == UINT32_MAX) && has_capability(capability);
}

Privileges Privileges::of_this_process() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  if (!has_host_capability(CAP_IPC_LOCK)) getrlimit(RLIMIT_MEMLOCK, &limit);
  return {geteuid(), has_host_capability(CAP_SYS_ADMIN), limit.rlim_cur};
}

}  // namespace softrnic::link
