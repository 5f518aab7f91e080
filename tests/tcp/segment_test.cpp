// The TCP header and its checksum.

#include "stack/net/tcp/segment.hpp"

#include <gtest/gtest.h>

#include <boost/algorithm/hex.hpp>
#include <random>

#include "stack/base/crc.hpp"
#include "stack/net/checksum.hpp"
#include "tests/support/addresses.hpp"

namespace softrnic::net::tcp {
namespace {

using Buffer = std::vector<uint8_t>;

Flow between(const char* source, const char* destination) {
  return {test::ip(source), test::ip(destination)};
}

/// As Linux sent it from 192.0.2.1 to 192.0.2.2.
Buffer linux_syn() {
  Buffer bytes;
  boost::algorithm::unhex(
      "ae9e1d2fcc7ede6600000000a002faf0bced0000020405b40402080a618233e5000000000103030a",
      std::back_inserter(bytes));
  return bytes;
}

std::optional<Drop> refusal(Bytes bytes) {
  Segment segment;
  return parse_segment(bytes, segment);
}

TEST(Sequence, KeepsItsOrderAcrossTheWrap) {
  const Sequence before(0xffff'fff0);
  EXPECT_EQ((before + 0x20).value(), 0x10);
  EXPECT_LT(before, before + 0x20);
  EXPECT_EQ(before - (before + 0x20), -0x20);
}

TEST(Segment, ReadsASynFromLinux) {
  const Buffer bytes = linux_syn();
  Segment segment;
  ASSERT_EQ(parse_segment(bytes, segment), std::nullopt);
  EXPECT_EQ(segment.header, (Header{44702, 7471, Sequence(3430866534), Sequence(), kSyn, 64240,
                                    1460, 10, true, Timestamps{1635922917, 0}}));
  EXPECT_EQ(segment.length(), 1);
  EXPECT_TRUE(checksum_is_right(between("192.0.2.1", "192.0.2.2"), bytes));
  EXPECT_FALSE(checksum_is_right(between("192.0.2.1", "192.0.2.3"), bytes));
}

TEST(Segment, ReadsWhatItWritesEvenIfThePayloadIsCut) {
  const Flow flow = between("2001:db8::1", "2001:db8::2");
  Header header{1, 2, Sequence(3), Sequence(4), kAck | kFin, 5};
  header.timestamps = {6, 7};
  header.sack.assign(3, {Sequence(8), Sequence(9)});
  const Buffer payload{1, 2, 3};
  Buffer bytes(header.size() + payload.size());
  Writer out(bytes);
  write_segment(out, flow, header, payload);
  EXPECT_TRUE(out.rest().empty());
  EXPECT_TRUE(checksum_is_right(flow, bytes));

  bytes.pop_back();
  Segment segment;
  ASSERT_EQ(parse_segment(bytes, segment), std::nullopt);
  EXPECT_EQ(segment.header, header);
  EXPECT_EQ(Buffer(segment.payload.begin(), segment.payload.end()), (Buffer{1, 2}));
}

TEST(Segment, RefusesLengthsThatDoNotAddUp) {
  const Buffer good = linux_syn();
  for (size_t size = 0; size < good.size(); ++size) {
    EXPECT_EQ(refusal(Bytes(good).first(size)), Drop::kTruncated);
  }
  // The data offset, and then the lengths of the first and the last option.
  for (const auto& [offset, value] : {std::pair(12, 0x40), {21, 0}, {21, 1}, {38, 4}}) {
    Buffer bad = good;
    bad[offset] = uint8_t(value);
    EXPECT_EQ(refusal(bad), Drop::kBadTcpHeader) << "byte " << offset;
  }
}

TEST(PlainHeader, IsJustWhatTheGeneralParserReads) {
  const Flow flow = between("192.0.2.1", "192.0.2.2");
  const Buffer payload{1, 2, 3};
  Buffer good(PlainHeader::size() + payload.size());
  Writer out(good);
  write_segment(out, flow, PlainHeader{1, 2, Sequence(3), Sequence(4), kAck, 5, {6, 7}}, payload);
  ASSERT_TRUE(checksum_is_right(flow, good));
  EXPECT_FALSE(parse_plain_header(Bytes(good).first(PlainHeader::size() - 1)));
  size_t refused = 0;
  for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
    Buffer bytes = good;
    bytes[bit / 8] ^= uint8_t(1 << bit % 8);
    const auto plain = parse_plain_header(bytes);
    refused += plain ? 0 : 1;
    if (!plain) continue;
    Header expected{plain->source_port, plain->destination_port,
                    plain->sequence,    plain->acknowledgment,
                    plain->flags,       plain->window};
    expected.timestamps = plain->timestamps;
    Segment segment;
    ASSERT_EQ(parse_segment(bytes, segment), std::nullopt) << bit;
    ASSERT_EQ(segment.header, expected) << bit;
    ASSERT_EQ(segment.payload.size(), payload.size()) << bit;
  }
  // The data offset and every flag but PSH, and the first word of the options.
  EXPECT_EQ(refused, 15 + 32);
}

TEST(Checksum, AgreesWithThePlainSumAtEveryLengthAndAlignment) {
  const Flow flow = between("192.0.2.1", "198.51.100.255");
  std::mt19937 random(1);
  for (size_t size = 0; size < 65'536; size += size < 1100 ? 1 : 997) {
    const size_t offset = random() % 64;
    Buffer memory(offset + size, 0xff);  // Ones give the most carries.
    if (random() % 4 != 0) std::ranges::generate(memory, [&] { return uint8_t(random()); });
    const Bytes bytes = Bytes(memory).subspan(offset);
    const Buffer rest_of_pseudo_header{0, 6, uint8_t(size >> 8), uint8_t(size)};
    const uint16_t expected = internet_checksum(flow.source.on_wire(), flow.destination.on_wire(),
                                                rest_of_pseudo_header, bytes);
    ASSERT_EQ(transport_checksum(flow, Protocol::kTcp, bytes), expected) << size;
    const size_t head = std::min<size_t>(size / 2 * 2, 32);
    const auto both =
        transport_checksum_and_crc32c(flow, Protocol::kTcp, bytes.first(head), bytes.subspan(head));
    ASSERT_EQ(both.checksum, expected) << size;
    ASSERT_EQ(both.crc, crc32c(bytes.subspan(head))) << size;

    const size_t place = random() % 64;
    Buffer copy(place + size + 64);
    Buffer right_copy = copy;
    std::ranges::copy(bytes, &right_copy[place]);
    ASSERT_EQ(transport_checksum(flow, Protocol::kTcp, {}, bytes, &copy[place]), expected) << size;
    ASSERT_EQ(copy, right_copy) << size;
  }
}

}  // namespace
}  // namespace softrnic::net::tcp
