// An MPI program that checks every result: collectives, large messages and one-sided operations.

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <vector>

namespace {

using Words = std::vector<uint64_t>;

/// Differs for every pair of ranks and every position.
Words pattern(int from, int to, size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), uint64_t(from + 1) << 48 | uint64_t(to + 1) << 32);
  return words;
}

class Rank {
 public:
  Rank() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  void collectives(int count) const {
    const auto length = size_t(count);
    Words words = pattern(rank_, 0, length);
    MPI_Bcast(words.data(), count, MPI_UINT64_T, size_ - 1, MPI_COMM_WORLD);
    expect(words == pattern(size_ - 1, 0, length), "MPI_Bcast");

    Words sums(length);
    Words sent;
    Words expected;
    for (int other = 0; other < size_; ++other) {
      std::ranges::transform(sums, pattern(other, 0, length), sums.begin(), std::plus());
      std::ranges::copy(pattern(rank_, other, length), std::back_inserter(sent));
      std::ranges::copy(pattern(other, rank_, length), std::back_inserter(expected));
    }
    MPI_Allreduce(pattern(rank_, 0, length).data(), words.data(), count, MPI_UINT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
    expect(words == sums, "MPI_Allreduce");

    Words received(sent.size());
    MPI_Alltoall(sent.data(), count, MPI_UINT64_T, received.data(), count, MPI_UINT64_T,
                 MPI_COMM_WORLD);
    expect(received == expected, "MPI_Alltoall");
  }

  void ring(int count) const {
    Words words = pattern(rank_, next(), size_t(count));
    MPI_Sendrecv_replace(words.data(), count, MPI_UINT64_T, next(), 0, previous(), 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect(words == pattern(previous(), rank_, size_t(count)), "MPI_Sendrecv_replace");
  }

  void put_and_get(int count) const {
    const Words ours = pattern(rank_, next(), size_t(count));
    Words exposed(ours.size());
    Words fetched(ours.size());
    MPI_Win window = expose(exposed);
    MPI_Win_fence(0, window);
    MPI_Put(ours.data(), count, MPI_UINT64_T, next(), 0, count, MPI_UINT64_T, window);
    MPI_Win_fence(0, window);
    MPI_Get(fetched.data(), count, MPI_UINT64_T, next(), 0, count, MPI_UINT64_T, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    expect(exposed == pattern(previous(), rank_, ours.size()), "MPI_Put");
    expect(fetched == ours, "MPI_Get");
  }

  /// Each rank draws tickets from a counter at rank 0. Every ticket must be drawn once.
  void draw_tickets(int count) const {
    Words counter(1);
    Words tickets(static_cast<size_t>(count));
    MPI_Win window = expose(counter);
    MPI_Win_lock_all(0, window);
    const uint64_t one = 1;
    for (uint64_t& ticket : tickets) {
      MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, 0, 0, MPI_SUM, window);
      MPI_Win_flush(0, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    Words all(tickets.size() * size_t(size_));
    MPI_Allgather(tickets.data(), count, MPI_UINT64_T, all.data(), count, MPI_UINT64_T,
                  MPI_COMM_WORLD);
    std::ranges::sort(all);
    expect(all == pattern(-1, -1, all.size()), "MPI_Fetch_and_op");
  }

  void report() const {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank_ == 0) std::printf("%d ranks verified\n", size_);
  }

 private:
  int next() const { return (rank_ + 1) % size_; }
  int previous() const { return (rank_ + size_ - 1) % size_; }

  static MPI_Win expose(Words& words) {
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(words.data(), MPI_Aint(words.size() * sizeof(uint64_t)), sizeof(uint64_t),
                   MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    return window;
  }

  void expect(bool ok, const char* call) const {
    if (ok) return;
    std::fprintf(stderr, "rank %d: %s gave a wrong result\n", rank_, call);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

  int rank_ = 0;
  int size_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const Rank rank;
  for (const int count : {1, 1000, 40'000}) {
    rank.collectives(count);
    rank.put_and_get(count);
  }
  rank.ring(1 << 20);
  rank.draw_tickets(20);
  rank.report();
  MPI_Finalize();
}
