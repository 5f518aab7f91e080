// Keeps DPDK's epoll descriptor from the program's children. EAL's interrupt thread makes a new one
// whenever its sources change, and never marks it close-on-exec. The DPDK module cannot stand in
// front of the C library, because it is loaded later.

#include <sys/epoll.h>

#include <string_view>

#include "verbs-provider/abi/hook.hpp"

HOOK(int, epoll_create, (int size)) {
  Dl_info caller{};
  const bool from_eal =
      dladdr(__builtin_return_address(0), &caller) != 0 &&
      std::string_view(caller.dli_fname).find("/librte_eal.") != std::string_view::npos;
  return from_eal ? epoll_create1(EPOLL_CLOEXEC) : NEXT(epoll_create)(size);
}
