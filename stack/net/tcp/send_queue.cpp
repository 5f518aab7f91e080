#include "stack/net/tcp/send_queue.hpp"

#include "stack/base/rarely.hpp"
#include "stack/net/stream.hpp"

namespace softrnic::net::tcp {
namespace {

using enum Chunk::Status;

/// A connection gets this many chunks whatever others hold, so it waits only for its own ACKs.
constexpr size_t kGuaranteedChunks = 2;

}  // namespace

ChunkPool::ChunkPool(size_t chunk_size) : chunk_size_(chunk_size), staging_(Stream::kMaxRecord) {}

Chunk& ChunkPool::peek() {
  if (free_.empty()) {
    rarely([this] {
      Chunk& chunk = all_.emplace_back();
      chunk.storage = std::make_unique_for_overwrite<uint8_t[]>(chunk_size_);
      free_.push_front(chunk);
    });
  }
  return free_.front();
}

Chunk& ChunkPool::take() {
  Chunk& chunk = peek();
  free_.pop_front();
  chunk.control = 0;
  chunk.aligned = chunk.resent = false;
  chunk.status = kUnsent;
  return chunk;
}

size_t SendQueue::limit() const { return pool_->over_budget() ? kGuaranteedChunks : most_chunks_; }

MutableBytes SendQueue::reserve(size_t size) {
  reserved_ = size;
  if (packs(size)) return {chunks_.back().storage.get() + chunks_.back().size, size};
  if (size > segment_size_) return pool_->staging().first(size);
  return reserve_chunk(size);
}

size_t SendQueue::commit() {
  if (reserved_ > segment_size_) {
    for (Reader in(pool_->staging().first(reserved_)); in.remaining() > 0;) {
      const Bytes part = in.take(std::min(in.remaining(), segment_size_));
      std::copy_n(part.data(), part.size(), push(part.size()).storage.get());
    }
  } else if (packs(reserved_)) {
    chunks_.back().size += uint32_t(reserved_);
    bytes_[size_t(kUnsent)] += reserved_;
    tail_ += reserved_;
  } else if (reserved_ > 0) {
    commit_chunk(reserved_);
  }
  return reserved_;
}

Chunk& SendQueue::commit_chunk(size_t size) {
  Chunk& chunk = push(size);
  chunk.aligned = true;
  return chunk;
}

void SendQueue::pop() {
  Chunk& chunk = chunks_.front();
  if (unsent_ == chunks_.begin()) ++unsent_;
  bytes_[size_t(chunk.status)] -= chunk.length();
  chunks_.pop_front();
  pool_->give_back(chunk);
}

void SendQueue::clear() {
  while (!empty()) pop();
}

void SendQueue::mark(Chunk& chunk, Chunk::Status status) {
  if (chunk.status == kUnsent) ++unsent_;
  bytes_[size_t(chunk.status)] -= chunk.length();
  bytes_[size_t(status)] += chunk.length();
  chunk.status = status;
}

[[gnu::noinline]] void SendQueue::split(Chunk& chunk, size_t size) {
  const Bytes moved = chunk.payload().subspan(size);
  Chunk& rest = pool_->take();
  std::copy_n(moved.data(), moved.size(), rest.storage.get());
  rest.begin = chunk.begin + size;
  rest.size = uint32_t(moved.size());
  rest.status = chunk.status;
  rest.resent = chunk.resent;
  rest.sent = chunk.sent;
  rest.order = chunk.order;
  chunk.size = uint32_t(size);
  chunks_.insert(std::next(chunks_.iterator_to(chunk)), rest);
}

// A size of 0 is for a SYN or a FIN.
Chunk& SendQueue::push(size_t size) {
  Chunk& chunk = pool_->take();
  chunk.begin = tail_;
  chunk.size = uint32_t(size);
  chunks_.push_back(chunk);
  if (unsent_ == chunks_.end()) --unsent_;
  const size_t length = std::max<size_t>(size, 1);
  bytes_[size_t(kUnsent)] += length;
  tail_ += length;
  return chunk;
}

bool SendQueue::packs(size_t size) const {
  return unsent_ != chunks_.end() && chunks_.back().aligned &&
         chunks_.back().size + size <= segment_size_;
}

}  // namespace softrnic::net::tcp
