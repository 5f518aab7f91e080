// Each method that this processor has, against ISA-L.

#include "stack/base/crc.hpp"

#include <gtest/gtest.h>
#include <isa-l/crc.h>

#include <random>
#include <vector>

namespace softrnic {
namespace {

class Crc : public testing::TestWithParam<CrcMethod> {
  void SetUp() override {
    if (GetParam() > fastest_crc_method()) GTEST_SKIP() << "this processor lacks the method";
  }
};

TEST_P(Crc, GivesTheCheckValuesOfTheStandards) {
  const std::array<uint8_t, 9> digits{'1', '2', '3', '4', '5', '6', '7', '8', '9'};
  EXPECT_EQ(crc32(digits, 0, GetParam()), 0xcbf4'3926);
  EXPECT_EQ(crc32c(digits, 0, GetParam()), 0xe306'9283);
  const std::array<uint8_t, 4> field{0x83, 0x92, 0x06, 0xe3};
  EXPECT_EQ(crc32c(field, 0xe306'9283, GetParam()), kCrc32cResidue);
}

TEST_P(Crc, AgreesWithIsalAtEveryLengthAndAlignment) {
  std::mt19937 random(1);
  for (size_t size = 0; size < 70'000; size += size < 1100 ? 1 : 997) {
    const size_t offset = random() % 64;
    std::vector<uint8_t> memory(offset + size);
    std::ranges::generate(memory, [&] { return uint8_t(random()); });
    const MutableBytes bytes = MutableBytes(memory).subspan(offset);
    const auto before = uint32_t(random());
    ASSERT_EQ(crc32(bytes, before, GetParam()), crc32_gzip_refl(before, bytes.data(), size))
        << size;
    ASSERT_EQ(crc32c(bytes, before, GetParam()), ~crc32_iscsi(bytes.data(), int(size), ~before))
        << size;
  }
}

TEST_P(Crc, RunsThroughACopyOfEveryLengthAndAlignment) {
  std::mt19937 random(1);
  for (size_t size = 0; size < 9000; size += size < 1100 ? 1 : 97) {
    std::vector<uint8_t> from(size);
    std::ranges::generate(from, [&] { return uint8_t(random()); });
    const size_t offset = random() % 64;
    std::vector<uint8_t> to(offset + size + 64);
    std::vector<uint8_t> expected = to;
    std::ranges::copy(from, &expected[offset]);
    const auto before = uint32_t(random());
    ASSERT_EQ(crc32c_of_copy(&to[offset], from, before, GetParam()),
              ~crc32_iscsi(from.data(), int(size), ~before))
        << size;
    ASSERT_EQ(to, expected) << size;
    std::ranges::fill(to, 0);
    ASSERT_EQ(crc32_of_copy(&to[offset], from, before, GetParam()),
              crc32_gzip_refl(before, from.data(), size))
        << size;
    ASSERT_EQ(to, expected) << size;
  }
}

TEST_P(Crc, AddsUpTheWordsThatItNames) {
  std::mt19937 random(1);
  for (size_t size = 0; size < 70'000; size += size < 1100 ? 1 : 997) {
    std::vector<uint8_t> bytes(size, 0xff);  // Ones give the most carries.
    if (size % 3 != 0) std::ranges::generate(bytes, [&] { return uint8_t(random()); });
    FrontSum front{1, 1};
    ASSERT_EQ(crc32c_with_sum(bytes, front, GetParam()), ~crc32_iscsi(bytes.data(), int(size), ~0U))
        << size;
    ASSERT_LE(front.size, size);
    uint64_t sum = 0;
    for (size_t at = 0; at != front.size; at += 4)
      sum += boost::endian::load_little_u32(&bytes[at]);
    ASSERT_EQ(front.sum, sum) << size;
  }
}

TEST_P(Crc, OfFourIsThatOfEach) {
  std::mt19937_64 random(1);
  for (size_t size = 8; size < 300; ++size) {
    Four<std::vector<uint8_t>> buffers;
    buffers.fill(std::vector<uint8_t>(size));
    for (auto& bytes : buffers) std::ranges::generate(bytes, [&] { return uint8_t(random()); });
    const Four<uint64_t> flips{random(), random(), random(), random()};
    const auto crcs = crc32_flipped_four(
        {buffers[0].data(), buffers[1].data(), buffers[2].data(), buffers[3].data()}, size, flips,
        GetParam());
    for (size_t index = 0; index < buffers.size(); ++index) {
      std::vector<uint8_t>& bytes = buffers[index];
      Writer(bytes).bytes(bytes_of(object_from<uint64_t>(bytes) ^ flips[index]));
      ASSERT_EQ(crcs[index], crc32_gzip_refl(~0U, bytes.data(), size)) << size;
    }
  }
}

TEST_P(Crc, TakesAHeadAndFlipsTheBitsThatItNames) {
  std::mt19937_64 random(1);
  for (size_t size = 8; size < 1100; ++size) {
    const CrcHead head{{random(), random(), random(), random()}, random()};
    std::vector<uint8_t> bytes(size);
    std::ranges::generate(bytes, [&] { return uint8_t(random()); });
    std::vector<uint8_t> whole(4 + sizeof head.words + size, 0xff);
    Writer out(MutableBytes(whole).subspan(4));
    out.bytes(bytes_of(head.words));
    out.bytes(bytes_of(object_from<uint64_t>(bytes) ^ head.flips));
    out.bytes(Bytes(bytes).subspan(8));
    ASSERT_EQ(crc32(head, bytes, GetParam()), crc32_gzip_refl(0, whole.data(), whole.size()))
        << size;
    const uint32_t prefix = ~crc32(Bytes(whole).first(whole.size() - size));
    ASSERT_EQ(crc32_flipped(bytes, head.flips ^ prefix, GetParam()), crc32(whole)) << size;
  }
}

INSTANTIATE_TEST_SUITE_P(Methods, Crc,
                         testing::Values(CrcMethod::kTables, CrcMethod::kInstructions,
                                         CrcMethod::kFold128, CrcMethod::kFold256,
                                         CrcMethod::kFold512));

}  // namespace
}  // namespace softrnic
