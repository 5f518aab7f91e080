// MPA, DDP and RDMAP on the wire, against the RFCs' examples and other stacks' captures.

#include <gtest/gtest.h>
#include <malloc.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "tests/support/captures.hpp"
#include "tests/support/iwarp.hpp"

namespace softrnic::test {
namespace {

using ddp::Cause;
using ddp::Opcode;
using mpa::Role;
using testing::ElementsAre;
using testing::ElementsAreArray;

Buffer frame(mpa::Framer& framer, Bytes ulpdu) {
  Buffer wire(framer.wire_size(ulpdu.size()), 0xee);
  Writer(mpa::Framer::ulpdu_room(wire, ulpdu.size())).bytes(ulpdu);
  framer.seal(wire, ulpdu.size());
  return wire;
}

/// The examples have the DDP and RDMAP versions as 1, and 24 bytes of zeros to send.
Buffer example_send(uint32_t msn) {
  return ulpdu_of({.opcode = Opcode::kSend, .msn = msn}, Buffer(24));
}

TEST(Rfc5044, Figure5IsAnFpduBehindTheFirstMarker) {
  Buffer expected{0, 0, 0, 0, 0, 0x2a, 0x41, 0x43, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  expected.resize(48);
  expected.insert(expected.end(), {0x52, 0x23, 0x99, 0x83});
  mpa::Framer framer({.markers = true});
  EXPECT_EQ(frame(framer, example_send(1)), expected);
}

TEST(Rfc5044, Figure6HasAMarkerInside) {
  Buffer expected{0, 0x2a, 0x41, 0x43, 0, 0, 0, 0, 0, 0, 0, 0,
                  0, 0,    0,    2,    0, 0, 0, 0, 0, 0, 0, 0x14};
  expected.resize(48);
  expected.insert(expected.end(), {0x84, 0x92, 0x58, 0x98});
  mpa::Framer framer({.markers = true}, 0x1ec);
  EXPECT_EQ(frame(framer, example_send(2)), expected);

  mpa::Deframer deframer({.markers = true}, 0x1ec);
  Reader in(expected);
  const mpa::Fpdu fpdu = deframer.next(in).value();
  EXPECT_EQ(fpdu.fault, mpa::FpduFault::kNone);
  EXPECT_THAT(fpdu.ulpdu, ElementsAreArray(example_send(2)));
}

std::vector<Buffer> deframe(mpa::Framing framing, std::initializer_list<Bytes> pieces) {
  mpa::Deframer deframer(framing);
  std::vector<Buffer> ulpdus;
  for (const Bytes piece : pieces) {
    Reader in(piece);
    while (const auto fpdu = deframer.next(in)) {
      if (fpdu->fault != mpa::FpduFault::kNone) return ulpdus;
      ulpdus.emplace_back(fpdu->ulpdu.begin(), fpdu->ulpdu.end());
    }
  }
  return ulpdus;
}

TEST(Mpa, KeepsNoLongBufferBetweenFpdus) {
  mpa::Framer framer({});
  const Buffer wire = frame(framer, Buffer(60000, 1));
  mpa::Deframer deframer({});
  const size_t allocated = mallinfo2().uordblks;
  Reader front(Bytes(wire).first(100));
  Reader back(Bytes(wire).subspan(100));
  EXPECT_EQ(deframer.next(front), std::nullopt);
  EXPECT_EQ(deframer.next(back).value().ulpdu.size(), 60000);
  EXPECT_EQ(deframer.next(back), std::nullopt);
  EXPECT_LT(mallinfo2().uordblks, allocated + 4096);
}

RC_GTEST_PROP(Mpa, AStreamMayBeSplitAtEveryByte, (bool crc, bool markers)) {
  const auto size = rc::gen::resize(100, rc::gen::inRange<size_t>(0, 1100));
  std::vector<Buffer> ulpdus;
  Buffer stream;
  mpa::Framer framer({crc, markers});
  for (int count = 0; count < 3; ++count) {
    Buffer& ulpdu = ulpdus.emplace_back(*size);
    std::iota(ulpdu.begin(), ulpdu.end(), *rc::gen::arbitrary<uint8_t>());
    const Buffer wire = frame(framer, ulpdu);
    stream.insert(stream.end(), wire.begin(), wire.end());
  }
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    const Bytes whole = stream;
    RC_ASSERT(deframe({crc, markers}, {whole.first(cut), whole.subspan(cut)}) == ulpdus);
  }
}

TEST(Mpa, MarkersLieOnTheGridWhereverAnFpduEnds) {
  for (size_t size = 490; size < 530; ++size) {
    mpa::Framer framer({.markers = true});
    Buffer stream = frame(framer, Buffer(size, 0xff));
    const size_t second = stream.size();
    const Buffer more = frame(framer, Buffer(600, 0xff));
    stream.insert(stream.end(), more.begin(), more.end());
    // FPDUPTR counts from the length field, which a marker at the FPDU's start pushes back.
    const size_t pointer = second > 512 ? 508 : second == 512 ? 0 : 512 - second;
    EXPECT_EQ(Reader(Bytes(stream).subspan(512)).u32(), pointer) << size;
    EXPECT_EQ(deframe({.markers = true}, {stream}).size(), 2);
  }
}

TEST(Mpa, EveryFlippedBitIsCaught) {
  mpa::Framer framer({.markers = true});
  const Buffer good = frame(framer, Buffer(600, 7));
  for (size_t bit = 0; bit < good.size() * 8; ++bit) {
    Buffer bad = good;
    bad[bit / 8] ^= uint8_t(1U << bit % 8);
    EXPECT_THAT(deframe({.markers = true}, {bad}), testing::IsEmpty()) << bit;
  }
}

TEST(Mpa, TheLargestUlpduFitsItsSegment) {
  for (const size_t segment : {536, 1447, 1448, 8948, 65483}) {
    for (const bool markers : {false, true}) {
      for (uint64_t position = 0; position < 512; position += 4) {
        const mpa::Framing framing{.markers = markers};
        EXPECT_LE(mpa::Framer(framing, position).wire_size(max_ulpdu_size(segment, framing)),
                  segment);
      }
    }
  }
  EXPECT_EQ(mpa::max_ulpdu_size(1448, {}), 1442);
}

TEST(Mpa, AnEnhancedRequestHasTheLayoutOfRfc6581) {
  const Buffer request =
      mpa::build_startup(mpa::make_request({.rtr = mpa::kReadRtr}, {3, 5}, Buffer{9}));
  EXPECT_THAT(Bytes(request).subspan(16), ElementsAre(0x50, 2, 0, 5, 0x80, 3, 0x40, 5, 9));
}

TEST(Rdmap, AMaskedAdditionKeepsItsFieldsApart) {
  const ddp::AtomicRequest add{.add_or_swap = 0x0001'0001, .add_or_swap_mask = 0x8000'8000};
  EXPECT_EQ(add.apply_to(0x7fff'ffff), 0x8000'0000);
  EXPECT_EQ(add.apply_to(0xffff'0000), 0x0000'0001);
  const ddp::AtomicRequest swap{.operation = ddp::AtomicOperation::kCompareSwap,
                                .add_or_swap = 0xabcd,
                                .add_or_swap_mask = 0xff00,
                                .compare = 0x34,
                                .compare_mask = 0xff};
  EXPECT_EQ(swap.apply_to(0x1234), 0xab34);
  EXPECT_EQ(swap.apply_to(0x1235), 0x1235);
}

struct Reading {
  size_t fpdus = 0;
  size_t damaged = 0;
  std::vector<ddp::Terminate> terminates;
};

/// Parses one direction, and builds it again. Without CRCs, senders leave anything in the padding.
void read_direction(Reader in, mpa::Framing framing, Reading& reading) {
  mpa::Deframer deframer(framing);
  mpa::Framer framer(framing);
  for (Bytes rest = in.rest(); const auto fpdu = deframer.next(in); rest = in.rest()) {
    ddp::Segment segment;
    if (fpdu->fault != mpa::FpduFault::kNone || parse_segment(fpdu->ulpdu, segment)) {
      ++reading.damaged;
      return;
    }
    ++reading.fpdus;
    const Buffer rebuilt = frame(framer, ulpdu_of(segment, segment.payload));
    const bool padded = fpdu->ulpdu.size() % 4 != 2;
    const size_t compared = rebuilt.size() - (padded ? 7 : 0);
    ASSERT_EQ(rebuilt.size(), fpdu->wire_size);
    EXPECT_TRUE(same(Bytes(rebuilt).first(compared), rest.first(compared))) << reading.fpdus;
    if (segment.opcode == Opcode::kReadRequest) {
      EXPECT_TRUE(
          same(payload_of(ddp::ReadRequest::read(Reader(segment.payload))), segment.payload));
    }
    if (segment.opcode == Opcode::kTerminate) {
      reading.terminates.push_back(ddp::parse_terminate(segment.payload).value());
    }
  }
}

Reading read_capture(const std::string& name) {
  Reading reading;
  for (const auto& [forward, back] : read_tcp_streams(captures_directory() / (name + ".pcap"))) {
    Reader from_initiator(forward);
    Reader from_responder(back);
    mpa::StartupFrame request;
    mpa::StartupFrame reply;
    EXPECT_EQ(parse_startup(from_initiator, Role::kInitiator, request), std::nullopt);
    EXPECT_EQ(parse_startup(from_responder, Role::kResponder, reply), std::nullopt);
    for (const auto& [frame, stream] : {std::pair(request, forward), {reply, back}}) {
      Buffer rebuilt = build_startup(frame);
      rebuilt[16] = uint8_t(rebuilt[16] | (stream[16] & 0x08));  // siw's own flag.
      EXPECT_TRUE(same(rebuilt, Bytes(stream).first(rebuilt.size())));
    }
    const mpa::Agreement agreement(request, reply);
    read_direction(from_initiator, agreement.framing_from(Role::kInitiator), reading);
    read_direction(from_responder, agreement.framing_from(Role::kResponder), reading);
  }
  return reading;
}

class IwarpCaptures : public testing::Test {
 protected:
  void SetUp() override {
    if (!exists(captures_directory())) GTEST_SKIP() << captures_directory() << " is missing";
  }
};

TEST_F(IwarpCaptures, ParseAndAreBuiltAgainByteForByte) {
  const std::map<std::string, size_t> fpdus{
      {"kernel/iwarp-rping", 14},
      {"kernel/iwarp-ops", 17},
      {"kernel/iwarp-write-bw", 107},
      {"kernel/iwarp-read-bw", 112},
      {"kernel/iwarp-reject", 0},
      {"kernel/iwarp-terminate-stag", 3},
      {"kernel/iwarp-terminate-bounds", 2},
      {"kernel/iwarp-terminate-no-buffer", 2},
      {"kernel/iwarp-crc-ops", 10},
      {"kernel/iwarp-crc-write-bw", 39},
      {"kernel/iwarp-crc-read-bw", 44},
      {"public/iwarp-chelsio-smbdirect", 3},  // The responder's two lie behind a gap.
      {"public/iwarp-sw-c00-m00", 0},
      {"public/iwarp-sw-c00-m00-reject", 0},
      {"public/iwarp-sw-c11-m11", 0},
      {"public/iwarp-sw-snd-recv", 2},
      {"public/iwarp-sw-snd-recv-crc-markers", 2},
      {"public/iwarp-sw-snd-recv-inv", 2},
      {"public/iwarp-sw-snd-recv-se", 2},
      {"public/iwarp-sw-write-crc", 4},
      {"public/iwarp-sw-write", 4},
      {"public/iwarp-sw-read-write-long-run", 63},
  };
  for (const auto& [name, count] : fpdus) {
    SCOPED_TRACE(name);
    const Reading reading = read_capture(name);
    EXPECT_EQ(reading.fpdus, count);
    EXPECT_EQ(reading.damaged, 0);
  }
}

TEST_F(IwarpCaptures, WrongMarkersAreFound) {
  EXPECT_GT(read_capture("public/iwarp-sw-read-write-long-run-bad-markers").damaged, 0);
}

TEST_F(IwarpCaptures, SiwsTerminatesAreReadAsSiwMeansThem) {
  for (const auto& [name, cause] : {std::pair("stag", Cause::kInvalidStag),
                                    {"bounds", Cause::kRemoteBounds},
                                    {"no-buffer", Cause::kNoBuffer}}) {
    const auto terminates = read_capture(std::string("kernel/iwarp-terminate-") + name).terminates;
    ASSERT_EQ(terminates.size(), 1);
    EXPECT_EQ(terminates[0].cause, cause) << name;
    EXPECT_TRUE(terminates[0].siw_layout && terminates[0].header) << name;
  }
}

}  // namespace
}  // namespace softrnic::test
