// Frames that wait in memory, end to end in one buffer.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "stack/base/bytes.hpp"

namespace softrnic::link {

/// The list keeps its storage when it is cleared, so a steady flow allocates nothing.
class FrameList {
 public:
  size_t size() const { return count_; }
  bool empty() const { return count_ == 0; }
  size_t byte_count() const { return used_; }
  std::span<const Bytes> frames() const { return {frames_.data(), count_}; }
  /// A note is for the list's user.
  uint16_t note(size_t index) const { return notes_[index]; }

  bool has_room_for(size_t size) const {
    return used_ + size <= capacity_ && count_ != most_frames_;
  }
  /// A reservation may move the earlier frames. One that is not committed lapses with the next.
  MutableBytes reserve(size_t size) {
    if (!has_room_for(size)) grow(1, size);
    const MutableBytes room(&storage_[used_], size);
    frames_[count_] = room;
    return room;
  }

  void commit() { used_ += frames_[count_++].size(); }
  void commit(uint16_t note) {
    notes_[count_] = note;
    commit();
  }

  /// These two are as in `FrameSender`.
  size_t reserve_run(size_t size, std::span<uint8_t*> frames) {
    if (used_ + frames.size() * size > capacity_ || count_ + frames.size() > most_frames_)
      grow(frames.size(), frames.size() * size);
    for (size_t index = 0; index < frames.size(); ++index) {
      frames[index] = &storage_[used_ + index * size];
      frames_[count_ + index] = {frames[index], size};
    }
    return frames.size();
  }
  void commit_run(size_t used) {
    used_ += used * frames_[count_].size();
    count_ += used;
  }

  void push(Bytes frame, uint16_t note = 0) {
    Writer(reserve(frame.size())).bytes(frame);
    commit(note);
  }

  void clear() { count_ = used_ = 0; }

 private:
  [[gnu::cold, gnu::noinline]] void grow(size_t count, size_t size) {
    if (count_ + count > most_frames_) {
      frames_.resize(2 * count_ + count);
      notes_.resize(frames_.size());
      most_frames_ = frames_.size();
    }
    if (used_ + size <= capacity_) return;
    auto larger = std::make_unique_for_overwrite<uint8_t[]>(2 * (used_ + size));
    std::copy_n(storage_.get(), used_, larger.get());
    for (Bytes& frame : std::span(frames_).first(count_))
      frame = {larger.get() + (frame.data() - storage_.get()), frame.size()};
    storage_ = std::move(larger);
    capacity_ = 2 * (used_ + size);
  }

  std::unique_ptr<uint8_t[]> storage_;
  size_t capacity_ = 0;
  size_t used_ = 0;
  size_t count_ = 0;
  size_t most_frames_ = 0;
  std::vector<Bytes> frames_;
  std::vector<uint16_t> notes_;
};

}  // namespace softrnic::link
