// A pcap file of Ethernet frames, with nanosecond times.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "stack/base/bytes.hpp"

struct pcap_dumper;

namespace softrnic::link {

class CaptureFile {
 public:
  /// The time since 1970. A simulation gives its own.
  using WallClock = std::function<std::chrono::nanoseconds()>;

  /// Only the user can read the file, since it holds payloads.
  explicit CaptureFile(
      std::string path,
      WallClock clock = [] { return std::chrono::system_clock::now().time_since_epoch(); });

  void write(Bytes frame);
  /// Hands everything to the kernel, where it survives a crash. A failure ends the capture.
  void flush();

 private:
  std::string path_;
  WallClock clock_;
  std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> dumper_;
  bool unflushed_ = true;
};

}  // namespace softrnic::link
