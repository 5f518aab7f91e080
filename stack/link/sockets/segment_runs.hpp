// Keeps records at the starts of TCP segments, though the kernel cuts the segments (RFC 5044
// section 5.1).
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace softrnic::link {

/// The kernel begins a segment after each send with MSG_EOR, and then at each multiple of the MSS.
/// So a run of records can be one send, until a record would lie across such a multiple.
class SegmentRuns {
 public:
  /// With a `segment_size` of 0, any records are one run.
  explicit SegmentRuns(size_t segment_size = 0) : segment_size_(segment_size) {}

  bool aligns() const { return segment_size_ != 0; }
  /// Returns how much the kernel puts in one packet for segmentation offload: the whole segments
  /// that fit in 64 KiB, beside room for the longest headers (`sk_setup_caps`).
  size_t offload_size() const {
    constexpr size_t kRoom = (64 << 10) - 320 - 1;
    return std::max<size_t>(kRoom / segment_size_, 1) * segment_size_;
  }

  void add(size_t record_size) {
    if (!aligns()) return;
    if (filled_ != 0 && filled_ + record_size > segment_size_) end_run();
    open_ += record_size;
    filled_ = (filled_ + record_size) % segment_size_;
  }

  void end_run() {
    if (open_ != 0) ended_.push_back(open_);
    open_ = filled_ = 0;
  }

  /// Returns how many of the `unsent` bytes the next send is to have. The last run has been ended.
  size_t next_send(size_t unsent) const { return ended_.empty() ? unsent : ended_.front(); }
  void on_sent(size_t size) {
    if (!ended_.empty() && (ended_.front() -= size) == 0) ended_.erase(ended_.begin());
  }

 private:
  size_t segment_size_;
  /// The bytes of the run that is growing, and of its last segment.
  size_t open_ = 0;
  size_t filled_ = 0;
  std::vector<size_t> ended_;
};

}  // namespace softrnic::link
