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

  size_t snap_length() const override { return options_.snap_length; }
  void write_front(Bytes front, size_t length) override { write_at(front, length, wall_time()); }
  void write_at(Bytes front, size_t length, WallTime time);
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
