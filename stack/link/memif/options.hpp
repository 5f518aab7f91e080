// The device arguments of a memif port, which are those of DPDK's driver.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

namespace softrnic::link::memif {

struct Options {
  /// Throws, naming the argument that is wrong. A buffer must hold a frame of `frame_size`.
  static Options parse(const std::map<std::string, std::string>& arguments, uint32_t frame_size);

  bool is_server = false;
  /// This is an absolute path, or else an abstract name.
  std::string socket;
  bool is_abstract = false;
  std::optional<uid_t> owner;
  std::optional<gid_t> group;
  uint32_t id = 0;
  std::string secret;
  /// The client's sizes hold for both ends.
  uint32_t buffer_size = 0;
  uint8_t ring_order = 0;
};

}  // namespace softrnic::link::memif
