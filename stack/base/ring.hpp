// A bounded queue that allocates once, and whose entries keep a position for life.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace softrnic {

/// Positions count every entry ever pushed, so a cursor into the ring survives pops.
template <typename T>
class Ring {
 public:
  explicit Ring(size_t capacity = 0)
      : capacity_(capacity),
        mask_(std::bit_ceil(capacity) - 1),
        entries_(std::make_unique_for_overwrite<T[]>(mask_ + 1)) {}

  size_t capacity() const { return capacity_; }
  size_t size() const { return tail_ - head_; }
  bool empty() const { return head_ == tail_; }
  bool full() const { return size() == capacity_; }

  /// The position of the oldest entry.
  uint64_t head() const { return head_; }
  /// The position that the next entry will get.
  uint64_t tail() const { return tail_; }

  /// For arrays that run beside the ring: their length, and a position's index in them.
  size_t slots() const { return mask_ + 1; }
  size_t slot(uint64_t position) const { return position & mask_; }

  T& operator[](uint64_t position) { return entries_[slot(position)]; }
  const T& operator[](uint64_t position) const { return entries_[slot(position)]; }
  T& front() { return (*this)[head_]; }
  const T& front() const { return (*this)[head_]; }
  /// Returns at most so many of the entries from `position` on, as far as they lie side by side.
  std::span<T> run_from(uint64_t position, size_t most) {
    return {&(*this)[position],
            std::min({most, size_t(tail_ - position), slots() - slot(position)})};
  }

  /// The entry that `push()` will add, so that it can be filled where it lies.
  T& next() { return (*this)[tail_]; }
  void push() { ++tail_; }
  T& push(const T& value) { return (*this)[tail_++] = value; }
  void pop(size_t count = 1) { head_ += count; }
  /// Takes back the entries from `position` on.
  void truncate(uint64_t position) { tail_ = position; }
  void clear() { head_ = tail_; }

  template <typename Predicate>
  void erase_if(Predicate unwanted) {
    uint64_t kept = head_;
    for (uint64_t position = head_; position != tail_; ++position) {
      if (!unwanted((*this)[position])) (*this)[kept++] = (*this)[position];
    }
    tail_ = kept;
  }

 private:
  size_t capacity_;
  size_t mask_;
  std::unique_ptr<T[]> entries_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
};

}  // namespace softrnic
