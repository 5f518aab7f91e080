// Builds the link that the settings ask for, with its capture and fault wrappers.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "stack/base/counters.hpp"
#include "stack/link/flight_recorder.hpp"
#include "stack/link/ip_host.hpp"
#include "stack/link/link.hpp"
#include "stack/link/stream_link.hpp"
#include "verbs-provider/broker/membership.hpp"
#include "verbs-provider/settings.hpp"

namespace softrnic::provider {

/// A capture lies under the faults, so it shows what they did.
class Wire {
 public:
  Wire(const Settings& settings, std::filesystem::path library_directory, Counters& counters);

  // One of these is called, once. What it returns must not outlive the wire.

  std::unique_ptr<link::Link> open_datagrams();
  std::unique_ptr<link::StreamLink> open_streams();

  void on_qp_failure();
  /// Waits for the captures to be written.
  void finish();
  /// Adds what the capture has written and lost.
  void count_captured(Counters& counters);

  /// Where other processes share the addresses.
  roce::cm::Registry* registry() { return membership_ ? &membership_->registry() : nullptr; }
  /// On the DPDK link.
  std::optional<net::MacAddress> mac() const { return mac_; }

 private:
  std::unique_ptr<link::Link> open_udp();
  std::unique_ptr<link::FramePort> open_dpdk(const link::DpdkPortSpec& spec);
  link::EthernetSettings ethernet_settings() const;

  const Settings& settings_;
  std::filesystem::path library_directory_;
  Counters& counters_;
  std::optional<link::CaptureFile> capture_;
  std::optional<link::FlightRecorder> recorder_;
  /// The first of those two, if there is either.
  link::FrameSink* sink_ = nullptr;
  std::optional<broker::Membership> membership_;
  std::optional<net::MacAddress> mac_;
};

}  // namespace softrnic::provider
