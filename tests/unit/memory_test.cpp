// Keys and bounds.

#include "stack/rdma/memory.hpp"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <deque>

namespace softrnic::rdma {
namespace {

RC_GTEST_PROP(MemoryRegion, GrantsExactlyTheRangesInsideIt,
              (bool at_the_top, int8_t start, uint8_t length)) {
  KeyTable keys(secure_random);
  ProtectionDomain domain(keys);
  std::array<uint8_t, 64> memory{};
  const uint64_t iova = at_the_top ? -memory.size() : 0;
  const MemoryRegion region(domain, memory, iova, 0);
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
