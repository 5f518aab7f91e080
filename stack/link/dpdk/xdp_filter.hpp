// An XDP program that gives an af_xdp port its own frames, and leaves the rest to the kernel.
#pragma once

#include <set>

#include "stack/base/descriptor.hpp"
#include "stack/link/dpdk/module.hpp"

namespace softrnic::link {

/// It stands in for the driver's program, which takes every frame. It is attached through a link,
/// so it goes with the process.
class XdpFilter {
 public:
  /// Before the port is set up.
  explicit XdpFilter(const DpdkRequest& request);
  XdpFilter(const XdpFilter&) = delete;
  XdpFilter& operator=(const XdpFilter&) = delete;
  /// Puts the driver's program back, for the driver to remove.
  ~XdpFilter();

  /// Once the driver has its socket. Throws.
  void attach(const DpdkRequest& request);

 private:
  int interface_;
  std::set<int> earlier_descriptors_;
  /// The user has a program of their own there.
  bool stays_out_;
  uint32_t mode_ = 0;
  Descriptor drivers_program_;
  Descriptor link_;
};

}  // namespace softrnic::link
