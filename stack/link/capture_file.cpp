#include "stack/link/capture_file.hpp"

#include <pcap/pcap.h>
#include <stdio_ext.h>

#include <cstdio>
#include <utility>

namespace softrnic::link {
namespace {

constexpr size_t kRecordHeaderSize = 16;

/// Without a buffer, so that a forked child has nothing of it to flush.
FILE* stream_into(std::vector<uint8_t>& bytes) {
  const auto append = [](void* target, const char* data, size_t size) {
    auto& all = *static_cast<std::vector<uint8_t>*>(target);
    const auto* const first = reinterpret_cast<const uint8_t*>(data);
    all.insert(all.end(), first, first + size);
    return ssize_t(size);
  };
  FILE* const stream = fopencookie(&bytes, "w", {.write = append});
  if (stream == nullptr) throw std::bad_alloc();
  setvbuf(stream, nullptr, _IONBF, 0);
  __fsetlocking(stream, FSETLOCKING_BYCALLER);
  return stream;
}

}  // namespace

CaptureFile::CaptureFile(std::string path, const CaptureOptions& options)
    : options_(options), dumper_(nullptr, pcap_dump_close) {
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> format(
      pcap_open_dead_with_tstamp_precision(DLT_EN10MB, int(options.snap_length),
                                           PCAP_TSTAMP_PRECISION_NANO),
      pcap_close);
  if (format) dumper_.reset(pcap_dump_fopen(format.get(), stream_into(batch_.bytes)));
  if (!dumper_) throw std::bad_alloc();
  file_size_ = header_size_ = batch_.bytes.size();
  spooler_ = std::make_unique<Spooler>(std::move(path), std::exchange(batch_.bytes, {}),
                                       options.kept_files);
  if (!spooler_->is_regular()) options_.rotate_size = 0;
}

void CaptureFile::write_at(Bytes front, size_t length, WallTime time) {
  const auto size = uint32_t(std::min<size_t>(front.size(), options_.snap_length));
  const bool full = options_.rotate_size != 0 && file_size_ != header_size_ &&
                    file_size_ + kRecordHeaderSize + size > options_.rotate_size;
  if (full) {
    flush();
    batch_.rotates = true;
    file_size_ = header_size_;
  }
  const pcap_pkthdr header{{time / 1s, time % 1s / 1ns}, size, uint32_t(length)};
  pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header, front.data());
  ++batch_.records;
  file_size_ += kRecordHeaderSize + size;
}

void CaptureFile::flush() {
  if (batch_.records == 0) return;
  spooler_->add(batch_);
  batch_.bytes.clear();
  batch_.records = 0;
  batch_.rotates = false;
}

}  // namespace softrnic::link
