// A pcap file of Ethernet frames, with nanosecond times.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "stack/link/capture_options.hpp"
#include "stack/link/frame_sink.hpp"
#include "stack/link/spooler.hpp"

struct pcap_dumper;

namespace softrnic::link {

class CaptureFile final : public FrameSink {
 public:
  /// Throws if it cannot write there.
  explicit CaptureFile(std::string path, const CaptureOptions& options = {});
  CaptureFile(const CaptureFile&) = delete;
  CaptureFile& operator=(const CaptureFile&) = delete;
  ~CaptureFile() override { flush(); }

  void write(Bytes frame) override { write(frame, frame.size(), wall_time()); }
  /// `front` is what is left of a frame of `length` bytes.
  void write(Bytes front, size_t length, WallTime time);
  void flush() override;

  Spooler& spooler() { return *spooler_; }

 private:
  CaptureOptions options_;
  /// libpcap writes into this, and never to the file.
  Spooler::Batch batch_;
  std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> dumper_;
  size_t header_size_ = 0;
  uint64_t file_size_ = 0;
  std::unique_ptr<Spooler> spooler_;
};

}  // namespace softrnic::link
