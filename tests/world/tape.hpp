// Every frame of a run as it was sent, in a pcap in memory.
#pragma once

#include <memory>
#include <string>

#include "stack/base/bytes.hpp"
#include "stack/base/time.hpp"

struct pcap_dumper;

namespace softrnic::world {

class Tape {
 public:
  Tape();

  void record(Bytes frame, Time now);
  uint64_t frames() const { return frames_; }

  /// Throws at the first violation that `softrnic check` finds.
  void judge() const;
  void save(const std::string& path) const;

 private:
  std::string flushed_path() const;

  int descriptor_;
  std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> dumper_;
  uint64_t frames_ = 0;
};

}  // namespace softrnic::world
