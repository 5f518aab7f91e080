// Keys and bounds.

#include "stack/rdma/memory.hpp"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <deque>
#include <numeric>

#include "stack/rdma/range_reader.hpp"

namespace softrnic::rdma {
namespace {

/// Has 64 different bytes, at the bottom or the top of the address space.
struct SmallRegion {
  explicit SmallRegion(bool at_the_top) : iova(at_the_top ? -memory.size() : 0) {
    std::iota(memory.begin(), memory.end(), uint8_t{1});
  }

  KeyTable keys{secure_random};
  ProtectionDomain domain{keys};
  std::array<uint8_t, 64> memory{};
  uint64_t iova;
  MemoryRegion region{domain, memory, iova, 0};
};

RC_GTEST_PROP(MemoryRegion, GrantsExactlyTheRangesInsideIt,
              (bool at_the_top, int8_t start, uint8_t length)) {
  const SmallRegion small(at_the_top);
  const auto& [keys, domain, memory, iova, region] = small;
  const Access access =
      domain.access(region.key(), iova + uint64_t(int64_t{start}), length + 1U, 0);
  RC_ASSERT(bool(access) == (start >= 0 && start + length + 1 <= 64));
  if (access) RC_ASSERT(access.memory.data() - memory.data() == start);
}

TEST(MemoryRegion, AZeroBasedOneIsAddressedByOffset) {
  KeyTable keys(secure_random);
  ProtectionDomain domain(keys);
  std::array<uint8_t, 64> memory{};
  const MemoryRegion region(domain, memory, 0x5000, IBV_ACCESS_ZERO_BASED);
  EXPECT_EQ(domain.access(region.key(), 8, 8, 0).memory.data(), &memory[8]);
}

RC_GTEST_PROP(RangeReader, ReadsJustWhatAGatherWould,
              (bool at_the_top, int8_t start, uint8_t length)) {
  const SmallRegion small(at_the_top);
  const auto& [keys, domain, memory, iova, region] = small;
  const ibv_sge sge{iova + uint64_t(int64_t{start}), length % 80U + 2, region.key()};
  std::vector<uint8_t> gathered(sge.length - 1);
  std::vector<uint8_t> read = gathered;
  const bool is_allowed = domain.gather({&sge, 1}, 1, gathered) == AccessFault::kNone;
  RC_ASSERT(domain.open_reader(region.key()).read(sge, 1, read, nullptr) == is_allowed);
  RC_ASSERT(read == gathered);
}

RC_GTEST_PROP(RangeReader, ReadsMessagesUpToTheFirstThatAGatherWouldRefuse,
              (bool at_the_top, uint8_t length, const std::vector<uint8_t>& starts)) {
  const SmallRegion small(at_the_top);
  const auto& [keys, domain, memory, iova, region] = small;
  const uint32_t size = length % 70U + 1;
  std::deque<ibv_sge> sges;
  std::vector<SendWqe> wqes;
  std::vector<uint8_t> gathered(starts.size() * size);
  std::vector<uint8_t> read = gathered;
  size_t allowed = 0;
  for (const uint8_t start : starts) {
    sges.push_back({iova + start % 70U - 2, size, region.key() ^ (start == 1 ? 1 : 0)});
    wqes.push_back({.length = size, .sge_count = 1, .sges = &sges.back()});
    const auto to = MutableBytes(gathered).subspan(allowed * size, size);
    if (allowed + 1 == wqes.size() &&
        domain.gather(wqes.back().list(), 0, to) == AccessFault::kNone)
      ++allowed;
  }
  const auto next_room = [to = read.data(), size]() mutable {
    return std::exchange(to, to + size);
  };
  RC_ASSERT(domain.open_reader(region.key()).read_messages(wqes, size, next_room) == allowed);
  RC_ASSERT(read == gathered);
}

TEST(RangeReader, ReadsThroughNoKeyButAValidOneOfItsDomain) {
  KeyTable keys(secure_random);
  ProtectionDomain domain(keys);
  ProtectionDomain other(keys);
  std::array<uint8_t, 8> memory{};
  const MemoryRegion region(domain, memory, 0, 0);
  const uint32_t key = region.key();
  const auto reads = [](const ProtectionDomain& in, uint32_t opened, uint32_t used) {
    std::array<uint8_t, 8> to{};
    return in.open_reader(opened).read({0, 8, used}, 0, to, nullptr);
  };
  EXPECT_TRUE(reads(domain, key, key));
  EXPECT_FALSE(reads(other, key, key));
  EXPECT_FALSE(reads(domain, key, key ^ 1));
  EXPECT_FALSE(reads(domain, key ^ 1, key ^ 1));
  ASSERT_EQ(domain.invalidate(key, {.regions_too = true}), AccessFault::kNone);
  EXPECT_FALSE(reads(domain, key, key));
}

TEST(KeyTable, EveryBitOfAKeyIsRandom) {
  KeyTable keys(secure_random);
  ProtectionDomain domain(keys);
  std::deque<MemoryRegion> regions;
  std::array<int, 32> ones{};
  for (int count = 0; count < 1000; ++count) {
    const uint32_t key = regions.emplace_back(domain, MutableBytes(), 0, 0).key();
    for (size_t bit = 0; bit < 32; ++bit) ones[bit] += int(key >> bit & 1);
  }
  EXPECT_THAT(ones, testing::Each(testing::AllOf(testing::Gt(350), testing::Lt(650))));
}

}  // namespace
}  // namespace softrnic::rdma
