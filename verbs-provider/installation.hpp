// The files that lie together in the library directory.
#pragma once

namespace softrnic::provider {

inline constexpr const char* kShimFile = "libibverbs.so.1";
/// A link to the system's libibverbs, which the shim needs under a name other than its own.
inline constexpr const char* kSystemVerbsFile = "libibverbs-system.so.1";
inline constexpr const char* kBrokerFile = "softrnic-broker";
inline constexpr const char* kDpdkModuleFile = "softrnic-dpdk.so";
inline constexpr const char* kDpdkModuleAdvice =
    "install the softrnic-dpdk package, or build with -DSOFTRNIC_DPDK=ON";

}  // namespace softrnic::provider
