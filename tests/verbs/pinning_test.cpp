// A region keeps its pages, whatever the program does to its own mapping of them.

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <functional>
#include <thread>

#include "stack/base/linux.hpp"
#include "tests/verbs/connected.hpp"

namespace softrnic::test {
namespace {

using Memory = std::span<uint8_t>;

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
const size_t page = size_t(getpagesize());

Memory map(size_t size, int flags = MAP_PRIVATE, int fd = -1, void* address = nullptr) {
  void* const mapped = mmap(address, size, kReadWrite, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  require(mapped != MAP_FAILED, "mmap");
  return {static_cast<uint8_t*>(mapped), size};
}

int file_of(size_t size) {
  const int fd = memfd_create("pinned", MFD_ALLOW_SEALING);
  require(ftruncate(fd, off_t(size)) == 0, "ftruncate");
  return fd;
}

void unmap(Memory pages) { require(munmap(pages.data(), pages.size()) == 0, "munmap"); }
void replace(Memory pages) { map(pages.size(), MAP_PRIVATE | MAP_FIXED, -1, pages.data()); }

/// The byte depends on its place, so that a page in the wrong place shows.
uint8_t pattern(size_t offset, uint8_t seed) { return uint8_t(offset % 251 + seed); }

void fill(Memory bytes, uint8_t seed) {
  for (size_t at = 0; at < bytes.size(); ++at) bytes[at] = pattern(at, seed);
}

bool has_pattern(Memory bytes, uint8_t seed) {
  size_t at = 0;
  return std::ranges::all_of(bytes, [&](uint8_t byte) { return byte == pattern(at++, seed); });
}

size_t mapped_bytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * page;
}

class Pinning : public Connected {
 protected:
  void SetUp() override { connect(); }

  /// Fills the memory with pattern 1.
  Handle<ibv_mr> pin(Memory bytes, int rights = kAllRights | IBV_ACCESS_MW_BIND) {
    fill(bytes, 1);
    return own((ibv_reg_mr)(pd.get(), bytes.data(), bytes.size(), rights), ibv_dereg_mr, "pin");
  }

  /// Works on all of the region, from or to `local`.
  ibv_wc_status transfer(ibv_wr_opcode opcode, const ibv_mr& remote) {
    ibv_sge sge = sge_of(*local_region, 0, uint32_t(remote.length));
    ibv_send_wr request{0, nullptr, &sge, 1, opcode};
    request.wr.rdma = {sge_of(remote, 0, 0).addr, remote.rkey};
    return run(client, request);
  }

  bool peer_reads(const ibv_mr& remote, uint8_t seed) {
    std::ranges::fill(local.first(remote.length), 0);
    return transfer(IBV_WR_RDMA_READ, remote) == IBV_WC_SUCCESS &&
           has_pattern(local.first(remote.length), seed);
  }

  bool peer_writes(const ibv_mr& remote, uint8_t seed) {
    fill(local.first(remote.length), seed);
    return transfer(IBV_WR_RDMA_WRITE, remote) == IBV_WC_SUCCESS && peer_reads(remote, seed);
  }

  /// Adds to the region's last word, and leaves its old value in `local`.
  ibv_wc_status add(const ibv_mr& remote, uint64_t amount) {
    ibv_sge sge = sge_of(*local_region, 0, 8);
    ibv_send_wr request{0, nullptr, &sge, 1, IBV_WR_ATOMIC_FETCH_AND_ADD};
    request.wr.atomic = {sge_of(remote, remote.length - 8, 0).addr, amount, 0, remote.rkey};
    return run(client, request);
  }

  /// The region has pattern 1, and is left with pattern 2.
  void expect_kept(const ibv_mr& remote) {
    EXPECT_TRUE(peer_reads(remote, 1));
    EXPECT_TRUE(peer_writes(remote, 2));
    const uint64_t& original = *reinterpret_cast<uint64_t*>(local.data());
    ASSERT_EQ(add(remote, 5), IBV_WC_SUCCESS);
    const uint64_t before = original;
    ASSERT_EQ(add(remote, -uint64_t{5}), IBV_WC_SUCCESS);
    EXPECT_EQ(original, before + 5);
  }

  /// What the program has at the region's address now is none of the peer's business.
  void expect_kept_apart_from(const ibv_mr& remote, Memory other) {
    fill(other, 9);
    expect_kept(remote);
    EXPECT_TRUE(has_pattern(other, 9));
  }

  Memory local = map(1 << 20);
  Handle<ibv_mr> local_region = pin(local);
};

struct Way {
  const char* name;
  std::function<void(Memory)> drop;
};

void PrintTo(const Way& way, std::ostream* out) { *out << way.name; }

/// Each leaves other pages at the same address.
const Way ways[] = {
    {"munmap",
     [](Memory pages) {
       unmap(pages);
       map(pages.size(), MAP_PRIVATE | MAP_FIXED_NOREPLACE, -1, pages.data());
     }},
    {"mmap", replace},
    {"mremap",
     [](Memory pages) {
       ASSERT_EQ(mremap(map(pages.size()).data(), pages.size(), pages.size(),
                        MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()),
                 pages.data());
     }},
    {"shmat",
     [](Memory pages) {
       const int id = shmget(IPC_PRIVATE, pages.size(), 0600);
       EXPECT_EQ(shmat(id, pages.data(), SHM_REMAP), pages.data());
       shmctl(id, IPC_RMID, nullptr);
     }},
    {"mprotect_and_mmap",
     [](Memory pages) {
       ASSERT_EQ(mprotect(pages.data(), pages.size(), PROT_NONE), 0);
       replace(pages);
     }},
};

class Replacing : public Pinning, public testing::WithParamInterface<std::tuple<Way, int>> {
 protected:
  void drop(Memory part) const { std::get<Way>(GetParam()).drop(part); }

  Memory pages = map(8 * page, std::get<int>(GetParam()));
};

INSTANTIATE_TEST_SUITE_P(Ways, Replacing,
                         testing::Combine(testing::ValuesIn(ways),
                                          testing::Values(MAP_PRIVATE, MAP_SHARED)));

TEST_P(Replacing, AllOfARegion) {
  const auto remote = pin(pages.subspan(24, 7 * page));
  drop(pages);
  expect_kept_apart_from(*remote, pages);
}

TEST_P(Replacing, TheMiddleOfARegionLeavesItsEndsInPlace) {
  const auto remote = pin(pages);
  drop(pages.subspan(2 * page, page));
  drop(pages.subspan(3 * page, 2 * page));
  expect_kept_apart_from(*remote, pages.subspan(2 * page, 3 * page));
  EXPECT_TRUE(has_pattern(pages.first(2 * page), 2));
  EXPECT_EQ(pages.back(), pattern(pages.size() - 1, 2));
}

TEST_P(Replacing, RegionsThatOverlapStillShareTheirBytes) {
  auto whole = pin(pages);
  const auto part = pin(pages.first(2 * page + 8));
  drop(pages);
  ASSERT_TRUE(peer_writes(*whole, 4));
  whole.reset();
  EXPECT_TRUE(peer_reads(*part, 4));
}

TEST_F(Pinning, ARegionOverSeveralMappings) {
  const Memory pages = map(6 * page);
  const int fd = file_of(2 * page);
  map(2 * page, MAP_SHARED | MAP_FIXED, fd, &pages[page]);
  map(page, MAP_PRIVATE | MAP_FIXED, file_of(page), &pages[4 * page]);
  const auto remote = pin(pages);
  replace(pages);
  expect_kept_apart_from(*remote, pages);
  EXPECT_EQ(map(page, MAP_SHARED, fd)[0], pattern(page, 2));
}

TEST_F(Pinning, AWindowALocalListAndNewRightsFollowThePages) {
  const Memory pages = map(4 * page);
  const auto remote = pin(pages);
  ibv_mr view = *remote;
  {
    const auto window = own(ibv_alloc_mw(pd.get(), IBV_MW_TYPE_1), ibv_dealloc_mw, "a window");
    ibv_mw_bind bind{.bind_info = {remote.get(), sge_of(view, 0, 0).addr, view.length,
                                   kAllRights & ~IBV_ACCESS_LOCAL_WRITE}};
    ASSERT_EQ(ibv_bind_mw(server->qp, window.get(), &bind), 0);
    ASSERT_EQ(await(server_cq.get()).status, IBV_WC_SUCCESS);
    view.rkey = window->rkey;
    unmap(pages);
    expect_kept(view);
  }
  ASSERT_EQ(ibv_rereg_mr(remote.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0), 0);
  post_receive();
  ibv_sge sge = sge_of(*remote, 0, 5000);
  ASSERT_EQ(run(client, {0, nullptr, &sge, 1, IBV_WR_SEND}), IBV_WC_SUCCESS);
  ASSERT_EQ(await(server_cq.get()).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(std::span(memory).subspan(kTarget, 5000), 2));
}

TEST_F(Pinning, FollowsAMappingThatMoves) {
  const Memory pages = map(4 * page);
  const Memory moved = map(8 * page);
  const auto remote = pin(pages);
  ASSERT_EQ(
      mremap(pages.data(), pages.size(), moved.size(), MREMAP_MAYMOVE | MREMAP_FIXED, moved.data()),
      moved.data());
  expect_kept(*remote);
  EXPECT_TRUE(has_pattern(moved.first(pages.size()), 2));
  ASSERT_EQ(mremap(moved.data(), moved.size(), page, 0), moved.data());
  EXPECT_TRUE(peer_reads(*remote, 2));
}

TEST_F(Pinning, IgnoresTheProgramsProtection) {
  for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
    for (const int protection : {PROT_NONE, PROT_READ}) {
      const Memory pages = map(4 * page, sharing);
      const auto remote = pin(pages);
      ASSERT_EQ(mprotect(&pages[page], 3 * page, protection), 0);
      expect_kept(*remote);
      ASSERT_EQ(mprotect(pages.data(), pages.size(), kReadWrite), 0);
      EXPECT_TRUE(has_pattern(pages, 2));
      EXPECT_TRUE(peer_writes(*remote, 3));
      EXPECT_TRUE(has_pattern(pages, 3));
    }
  }
}

TEST_F(Pinning, KeepsPagesThatTheProgramDiscards) {
  for (const auto& [sharing, advice] : {std::pair(MAP_PRIVATE, MADV_DONTNEED),
                                        {MAP_PRIVATE, MADV_FREE},
                                        {MAP_SHARED, MADV_REMOVE}}) {
    const Memory pages = map(4 * page, sharing);
    const auto remote = pin(pages);
    ASSERT_EQ(madvise(pages.data(), pages.size(), advice), 0);
    EXPECT_TRUE(advice == MADV_FREE || std::ranges::count(pages, 0) == std::ssize(pages));
    expect_kept_apart_from(*remote, pages);
  }
}

TEST_F(Pinning, KeepsPagesThatAFileLoses) {
  for (const bool punches : {false, true}) {
    const int fd = file_of(4 * page);
    const Memory pages = map(4 * page, MAP_SHARED, fd);
    const auto remote = pin(pages);
    unmap(pages.last(page));
    ASSERT_EQ(punches ? fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t(page),
                                  off_t(3 * page))
                      : ftruncate(fd, off_t(page)),
              0);
    expect_kept(*remote);
    EXPECT_TRUE(has_pattern(pages.first(page), 2));
  }
}

TEST_F(Pinning, KeepsASegmentThatIsDetached) {
  const int id = shmget(IPC_PRIVATE, 4 * page, 0600);
  const Memory first(static_cast<uint8_t*>(shmat(id, nullptr, 0)), 4 * page);
  const Memory second(static_cast<uint8_t*>(shmat(id, nullptr, 0)), 4 * page);
  ASSERT_EQ(shmctl(id, IPC_RMID, nullptr), 0);
  const auto remote = pin(first);
  ASSERT_EQ(shmdt(first.data()), 0);
  expect_kept(*remote);
  EXPECT_TRUE(has_pattern(second, 2));
}

TEST_F(Pinning, KeepsPagesAboveTheBreak) {
  const size_t size = 4 * page;
  const auto remote = pin({static_cast<uint8_t*>(sbrk(intptr_t(size))) + page, size - page});
  ASSERT_EQ(sbrk(-intptr_t(size)), static_cast<uint8_t*>(remote->addr) + remote->length);
  expect_kept(*remote);
}

TEST_F(Pinning, ACallThatFailsChangesNothing) {
  const int fd = file_of(4 * page);
  ASSERT_EQ(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
  for (const Memory pages : {map(4 * page), map(4 * page, MAP_SHARED, fd)}) {
    const auto remote = pin(pages);
    EXPECT_EQ(mmap(&pages[page], page, kReadWrite, MAP_SHARED | MAP_FIXED, -1, 0), MAP_FAILED);
    EXPECT_EQ(errno, EBADF);
    EXPECT_EQ(ftruncate(fd, 0), -1);
    EXPECT_EQ(errno, EPERM);
    EXPECT_EQ(munmap(&pages[1], page), -1);
    EXPECT_TRUE(has_pattern(pages, 1));
    expect_kept(*remote);
    EXPECT_TRUE(has_pattern(pages, 2));
  }
}

TEST_F(Pinning, ThePagesGoWithTheLastRegion) {
  constexpr size_t kSize = 32 << 20;
  const Memory pages = map(kSize);
  auto whole = pin(pages);
  auto half = pin(pages.first(kSize / 2));
  const auto before = double(mapped_bytes());
  const auto released = [&] { return (before - double(mapped_bytes())) / kSize; };
  unmap(pages);
  EXPECT_NEAR(released(), 0, 0.1);
  whole.reset();
  EXPECT_NEAR(released(), 0.5, 0.1);
  half.reset();
  EXPECT_NEAR(released(), 1, 0.1);
}

TEST_F(Pinning, LosesNoStoreWhileAnotherThreadMovesThePages) {
  const Memory places = map(32 * page);
  const auto remote = pin(places.first(16 * page));
  std::atomic<bool> done = false;
  std::thread mover([&] {
    Memory here = places.first(16 * page);
    Memory there = places.last(16 * page);
    for (int round = 0; round < 200; ++round) {
      mprotect(&here[page], page, PROT_NONE);
      mprotect(&here[page], page, kReadWrite);
      EXPECT_EQ(mremap(here.data(), here.size(), here.size(),
                       MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, there.data()),
                there.data());
      std::swap(here, there);
      std::this_thread::yield();
    }
    for (size_t at = 0; at < here.size(); at += page) replace(here.subspan(at, page));
    done = true;
  });
  for (uint8_t seed = 0; !done; ++seed) EXPECT_TRUE(peer_writes(*remote, seed));
  mover.join();
}

TEST_F(Pinning, AChildHasItsOwnCopyAndNoRegions) {
  const Memory pages = map(4 * page);
  const auto remote = pin(pages);
  const pid_t child = fork();
  if (child == 0) _exit(has_pattern(pages, 1) && munmap(pages.data(), pages.size()) == 0 ? 0 : 1);
  expect_kept(*remote);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(has_pattern(pages, 2));
}

// This fork handler is older than softrnic's, so in a child it runs first.
void* freed_in_child = nullptr;
const int frees_in_child = pthread_atfork(nullptr, nullptr, [] { std::free(freed_in_child); });

TEST_F(Pinning, AForkHandlerMayFreeWhileAnotherThreadWasInAHook) {
  ASSERT_EQ(frees_in_child, 0);
  const Memory pages = map(page);
  const auto remote = pin(pages);
  const auto block = pin({static_cast<uint8_t*>(std::malloc(64)), 64});
  std::jthread protector([pages](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const int rights : {PROT_READ, kReadWrite}) mprotect(pages.data(), page, rights);
    }
  });
  freed_in_child = block->addr;
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  std::free(std::exchange(freed_in_child, nullptr));
}

// They would rewrite a hook that they found, and miss what the C library unmaps by itself.
TEST(RegistrationCaches, FindTheCLibrarysOwnFunctions) {
  for (void* const handle : {RTLD_DEFAULT, RTLD_NEXT}) {
    for (const char* const name :
         {"mmap", "munmap", "mremap", "madvise", "shmat", "shmdt", "brk", "sbrk"}) {
      Dl_info found{};
      ASSERT_NE(dladdr(dlsym(handle, name), &found), 0);
      EXPECT_THAT(found.dli_fname, testing::Not(testing::HasSubstr("libsoftrnic"))) << name;
    }
  }
}

class Heap : public Pinning {
 protected:
  /// glibc then gives a mapping of its own to each block from this size up, and to no other.
  static constexpr size_t kLarge = 512 << 10;
  static constexpr size_t kSmall = 64 << 10;

  Heap() { mallopt(M_MMAP_THRESHOLD, kLarge); }

  static Memory allocate(size_t size) { return {static_cast<uint8_t*>(std::malloc(size)), size}; }
  static double in_use() { return double(mallinfo2().uordblks); }
};

TEST_F(Heap, AFreedBlockIsNotHandedOutAgain) {
  for (const size_t size : {size_t{40}, kSmall, kLarge}) {
    const auto remote = pin(allocate(size));
    std::free(remote->addr);
    malloc_trim(0);
    const Memory other = allocate(size);
    expect_kept_apart_from(*remote, other);
    std::free(other.data());
  }
}

TEST_F(Heap, ReallocLeavesTheRegionItsMemory) {
  for (const size_t size : {kSmall, kLarge}) {
    const auto remote = pin(allocate(size));
    auto* const grown = static_cast<uint8_t*>(std::realloc(remote->addr, 64 * size));
    EXPECT_TRUE(has_pattern({grown, size}, 1));
    const Memory other = allocate(size);
    expect_kept_apart_from(*remote, other);
    std::free(other.data());
    std::free(grown);
  }
}

TEST_F(Heap, AFreedBlockGoesBackWithItsRegion) {
  auto remote = pin(allocate(kSmall));
  const double before = in_use();
  std::free(remote->addr);
  EXPECT_NEAR(in_use(), before, kSmall / 4.0);
  remote.reset();
  EXPECT_NEAR(in_use(), before - kSmall, kSmall / 4.0);
}

TEST_F(Heap, RegionsThatAreNeverDeregisteredHoldBackNoMoreThan64MiB) {
  std::vector<Handle<ibv_mr>> cache;
  const double before = in_use();
  for (int round = 0; round < 400; ++round) {
    std::free(cache.emplace_back(pin(allocate(4 * kSmall).first(8)))->addr);
  }
  EXPECT_NEAR(in_use() - before, 64 << 20, 1 << 20);
}

/// No hook sees these changes, so the access fails.
class Unseen : public Pinning, public testing::WithParamInterface<ibv_wr_opcode> {
 protected:
  void expect_refused(const ibv_mr& remote) {
    const bool succeeds = GetParam() == IBV_WR_RDMA_READ    ? peer_reads(remote, 1)
                          : GetParam() == IBV_WR_RDMA_WRITE ? peer_writes(remote, 2)
                                                            : add(remote, 1) == IBV_WC_SUCCESS;
    EXPECT_FALSE(succeeds);
    EXPECT_EQ(next_async_event(), IBV_EVENT_QP_ACCESS_ERR);
  }
};

INSTANTIATE_TEST_SUITE_P(Operations, Unseen,
                         testing::Values(IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
                                         IBV_WR_ATOMIC_FETCH_AND_ADD));

TEST_P(Unseen, UnmappingByASystemCall) {
  const Memory pages = map(4 * page);
  const auto remote = pin(pages.first(3 * page));
  ASSERT_EQ(syscall(SYS_munmap, &pages[2 * page], page), 0);
  expect_refused(*remote);
}

TEST_P(Unseen, TruncationByAnotherProcess) {
  const int fd = file_of(4 * page);
  const auto remote = pin(map(4 * page, MAP_SHARED, fd));
  const pid_t child = fork();
  if (child == 0) _exit(ftruncate(fd, 0));
  waitpid(child, nullptr, 0);
  expect_refused(*remote);
}

TEST_F(Pinning, ASendFromPagesThatHaveGoneIsALocalError) {
  ASSERT_EQ(syscall(SYS_mprotect, local.data(), page, PROT_NONE), 0);
  post_receive();
  ibv_sge sge = sge_of(*local_region, 0, 8);
  EXPECT_EQ(run(client, {0, nullptr, &sge, 1, IBV_WR_SEND}), IBV_WC_LOC_PROT_ERR);
}

TEST_F(Pinning, AReadOfOneWordIntoPagesThatHaveGoneIsALocalError) {
  ASSERT_EQ(syscall(SYS_mprotect, local.data(), page, PROT_READ), 0);
  const auto remote = pin(map(page, MAP_PRIVATE));
  ibv_sge sge = sge_of(*local_region, 0, 8);
  ibv_send_wr read{0, nullptr, &sge, 1, IBV_WR_RDMA_READ};
  read.wr.rdma = {reinterpret_cast<uintptr_t>(remote->addr), remote->rkey};
  EXPECT_EQ(run(client, read), IBV_WC_LOC_PROT_ERR);
}

}  // namespace
}  // namespace softrnic::test
