#include "stack/link/capture_file.hpp"

#include <fcntl.h>
#include <pcap/pcap.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/base/time.hpp"

namespace softrnic::link {
namespace {

constexpr int kSnapLength = 262144;

FILE* open_private(const std::string& path) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
  FILE* const file = fd < 0 ? nullptr : fdopen(fd, "w");
  if (file == nullptr) {
    const int code = errno;
    if (fd >= 0) close(fd);
    refuse(code, "--capture: cannot write {}: {}", path, describe_errno(code));
  }
  struct stat status {};
  if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) fchmod(fd, S_IRUSR | S_IWUSR);
  return file;
}

}  // namespace

CaptureFile::CaptureFile(std::string path, WallClock clock)
    : path_(std::move(path)), clock_(std::move(clock)), dumper_(nullptr, pcap_dump_close) {
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> format(
      pcap_open_dead_with_tstamp_precision(DLT_EN10MB, kSnapLength, PCAP_TSTAMP_PRECISION_NANO),
      pcap_close);
  if (!format) throw std::bad_alloc();
  dumper_.reset(pcap_dump_fopen(format.get(), open_private(path_)));
  if (!dumper_) refuse(EIO, "--capture: cannot write {}: {}", path_, pcap_geterr(format.get()));
  flush();
}

void CaptureFile::write(Bytes frame) {
  if (!dumper_) return;
  const std::chrono::nanoseconds time = clock_();
  const auto size = uint32_t(frame.size());
  const pcap_pkthdr header{{time / 1s, time % 1s / 1ns}, size, size};
  pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header, frame.data());
  unflushed_ = true;
}

void CaptureFile::flush() {
  if (!std::exchange(unflushed_, false)) return;
  if (pcap_dump_flush(dumper_.get()) == 0 && ferror(pcap_dump_file(dumper_.get())) == 0) return;
  log(LogLevel::kError, "--capture: cannot write {}: {}; traffic goes on without it", path_,
      describe_errno(errno));
  dumper_.reset();
}

}  // namespace softrnic::link
