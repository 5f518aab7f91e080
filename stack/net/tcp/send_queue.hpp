// What a connection has yet to see acknowledged, cut into segments once and for all.
#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/range/iterator_range_core.hpp>
#include <deque>
#include <memory>
#include <vector>

#include "stack/net/tcp/segment.hpp"

namespace softrnic::net::tcp {

/// A chunk fills one segment: whole records, a part of a long one, a SYN or a FIN. It is
/// retransmitted as it is, so that a record that began a segment always does (RFC 5044 5.1).
struct Chunk : boost::intrusive::list_base_hook<> {
  enum class Status : uint8_t { kUnsent, kInFlight, kLost, kSacked };

  Sequence begin;
  uint32_t size = 0;
  /// The control flag is kSyn, kFin or neither.
  uint8_t control = 0;
  /// The chunk begins with a record, so that more may be packed behind it until it is sent.
  bool aligned = false;
  bool resent = false;
  Status status = Status::kUnsent;
  /// These say when the latest transmission was, and how many came before it.
  Time sent;
  uint64_t order = 0;
  std::unique_ptr<uint8_t[]> storage;

  size_t length() const { return control != 0 ? 1 : size; }
  Sequence end() const { return begin + length(); }
  Bytes payload() const { return {storage.get(), size}; }
};

using ChunkList = boost::intrusive::list<Chunk>;

/// All connections share the pool, so that an idle one holds no buffer. It allocates only when more
/// chunks are in use than ever before, and hands out the one that is likeliest to be in the cache.
class ChunkPool {
 public:
  static constexpr size_t kBudget = 128 << 20;

  explicit ChunkPool(size_t chunk_size);

  bool over_budget() const { return (all_.size() - free_.size()) * chunk_size_ >= kBudget; }
  /// Returns the chunk that `take` will return.
  Chunk& peek();
  Chunk& take();
  void give_back(Chunk& chunk) { free_.push_front(chunk); }
  /// A record that is longer than a segment is written here, before it is cut up.
  MutableBytes staging() { return staging_; }

 private:
  size_t chunk_size_;
  std::deque<Chunk> all_;
  ChunkList free_;
  std::vector<uint8_t> staging_;
};

class SendQueue {
 public:
  SendQueue(ChunkPool& pool, size_t most_chunks, Sequence first, size_t segment_size)
      : pool_(&pool), most_chunks_(most_chunks), segment_size_(segment_size), tail_(first) {}
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue() { clear(); }

  /// The queue must be empty.
  void move_to(ChunkPool& pool) { pool_ = &pool; }

  size_t segment_size() const { return segment_size_; }
  void set_segment_size(size_t size) { segment_size_ = size; }

  bool has_room() const { return chunks_.size() < limit(); }
  /// Returns how many more chunks the queue takes.
  size_t room() const { return limit() - std::min(limit(), chunks_.size()); }
  /// Whether a record of this size goes into the last chunk, and so needs no room.
  bool packs(size_t size) const;
  /// These two behave as in `Stream`, but never push back. `commit` returns the record's size.
  MutableBytes reserve(size_t size);
  size_t commit();
  /// The same for a record that gets a chunk of its own, into which it must fit.
  MutableBytes reserve_chunk(size_t size) { return {pool_->peek().storage.get(), size}; }
  Chunk& commit_chunk(size_t size);
  void push_control(uint8_t flag) { push(0).control = flag; }

  bool empty() const { return chunks_.empty(); }
  Chunk& front() { return chunks_.front(); }
  const Chunk& front() const { return chunks_.front(); }
  void pop();
  void clear();

  /// Returns the chunks that have been sent, in order of sequence.
  boost::iterator_range<ChunkList::iterator> sent() { return {chunks_.begin(), unsent_}; }
  Chunk* first_unsent() { return unsent_ != chunks_.end() ? &*unsent_ : nullptr; }
  bool is_last(const Chunk& chunk) const { return &chunk == &chunks_.back(); }

  /// Returns how much sequence space has this status.
  size_t bytes(Chunk::Status status) const { return bytes_[size_t(status)]; }
  /// Unsent chunks must leave that status in order.
  void mark(Chunk& chunk, Chunk::Status status);
  /// Moves what is beyond `size` into a chunk of its own, for a narrow window or path.
  void split(Chunk& chunk, size_t size);

 private:
  size_t limit() const;
  Chunk& push(size_t size);

  ChunkPool* pool_;
  size_t most_chunks_;
  size_t segment_size_;
  ChunkList chunks_;
  ChunkList::iterator unsent_ = chunks_.end();
  Sequence tail_;
  size_t reserved_ = 0;
  std::array<size_t, 4> bytes_{};
};

}  // namespace softrnic::net::tcp
