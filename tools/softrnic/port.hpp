// `softrnic port`: owns a DPDK port, and lets other processes use it.
#pragma once

#include <string>
#include <vector>

namespace softrnic::cli {

struct PortArguments {
  std::string name;
  /// Those who may attach, besides this user and root.
  std::vector<std::string> users;
  std::vector<std::string> groups;
};

/// Returns when it is interrupted or terminated.
void run_port(const PortArguments& arguments);

}  // namespace softrnic::cli
