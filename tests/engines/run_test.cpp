// Packets with the same headers are sent and taken in one step, up to the first that differs.

#include <random>

#include "rocev2/rc/ack_cadence.hpp"
#include "tests/support/simulation.hpp"

namespace softrnic::test {
namespace {

class Burst : public RcPair {
 protected:
  static constexpr size_t kCount = 7;

  /// The packets are the WRITEs of one segmented send, each to a word of its own.
  Burst() {
    connect();
    for (uint32_t index = 0; index < kCount; ++index) {
      packets.push_back(forge(b,
                              {.opcode = Opcode::kWriteOnly,
                               .destination_qp = b.qp.number(),
                               .psn = Psn(b.attributes.rq_psn + index),
                               .remote = {Host::kBase + 8 * index, b.region->key(), 8}},
                              8));
      reseal(index);
    }
  }

  void reseal(size_t index) {
    roce::seal(packets[index].payload, packets[index].flow, uint16_t(index));
  }

  /// The first packet shows the QP its peer's flow, and the second leads the rest. Returns how many
  /// have been taken with the second, and checks that just those were placed.
  size_t followers() {
    std::vector<Bytes> frames;
    frames.reserve(kCount);
    for (const auto& packet : packets) frames.emplace_back(packet.payload);
    net::Datagram first{.flow = packets[0].flow, .ip_id_is_guess = true, .payload = frames[0]};
    const uint64_t before = b.counters[Counter::kPacketsReceived];
    b.engine.receive(first, {});
    net::Datagram second{packets[1].flow, 1, net::kDontFragment, true, frames[1]};
    const size_t taken =
        b.engine.receive_with_followers(second, {frames[1], std::span(frames).subspan(2)}, {});
    for (size_t index = 2; index < kCount; ++index) {
      EXPECT_EQ(b.word(8 * index) == 0x5a5a'5a5a'5a5a'5a5a, index <= std::min(1 + taken, allowed));
    }
    EXPECT_EQ(b.counters[Counter::kPacketsReceived] - before, 2 + taken);
    return taken;
  }

  std::vector<SimulatedNetwork::Packet> packets;
  size_t allowed = kCount;
};

TEST_F(Burst, IsTakenWhole) { EXPECT_EQ(followers(), kCount - 2); }

TEST_F(Burst, EndsBeforeAPacketWithAnyBitFlipped) {
  for (size_t index = 2; index < kCount; ++index) {
    for (size_t bit = 0; bit < 8 * packets[index].payload.size(); ++bit) {
      b.move_to(IBV_QPS_RESET);
      b.bring_up(b.qp, a.address, a.qp.number());
      packets[index].payload[bit / 8] ^= uint8_t(1 << bit % 8);
      ASSERT_EQ(followers(), index - 2) << index << " " << bit;
      packets[index].payload[bit / 8] ^= uint8_t(1 << bit % 8);
    }
  }
}

TEST_F(Burst, EndsBeforeAShorterPacket) {
  packets[4].payload.resize(1);
  packets[4].payload.shrink_to_fit();
  EXPECT_EQ(followers(), 2);
}

TEST_F(Burst, EndsBeforeAGap) {
  packets.erase(packets.begin() + 3);
  packets.push_back(packets.back());
  reseal(3);
  EXPECT_EQ(followers(), 1);
}

TEST_F(Burst, EndsWithARequestThatIsRefused) {
  packets[2].payload[roce::kBthSize + 8] ^= 1;  // The rkey.
  reseal(2);
  allowed = 1;
  EXPECT_EQ(followers(), 1);
  EXPECT_EQ(b.qp.state(), IBV_QPS_ERR);
}

TEST_F(Burst, FromAStrangerIsNotTaken) {
  for (size_t index = 1; index < kCount; ++index) {
    packets[index].flow.source = ip("192.0.2.99");
    reseal(index);
  }
  EXPECT_EQ(followers(), 0);
  EXPECT_EQ(b.counters[Drop::kWrongPeer], 1);
}

TEST_F(Burst, HasItsLeaderCheckedLikeAnyPacket) {
  for (size_t bit = 0; bit < 8 * packets[1].payload.size(); ++bit) {
    if (bit / 8 == 4) continue;  // The ICRC leaves out the congestion bits.
    b.move_to(IBV_QPS_RESET);
    b.bring_up(b.qp, a.address, a.qp.number());
    packets[1].payload[bit / 8] ^= uint8_t(1 << bit % 8);
    ASSERT_EQ(followers(), 0) << bit;
    ASSERT_NE(b.word(8), 0x5a5a'5a5a'5a5a'5a5a) << bit;
    packets[1].payload[bit / 8] ^= uint8_t(1 << bit % 8);
  }
}

TEST_F(Burst, FromAnotherPartitionIsNotTaken) {
  for (size_t index = 1; index < kCount; ++index) {
    packets[index].payload[3] = 1;  // The P_Key.
    reseal(index);
  }
  EXPECT_EQ(followers(), 0);
  EXPECT_EQ(b.counters[Drop::kBadPkey], 1);
}

/// What random WRITEs, of which some are wrong, leave behind at their responder.
auto outcome_of_writes(unsigned seed, bool as_a_burst) {
  Pair pair;
  pair.connect();
  Host& b = pair.b;
  const MutableBytes page = MutableBytes(b.memory).subspan(4096, 64);
  const rdma::MemoryRegion small(b.domain, page, Host::kBase, kAllRights);
  const rdma::MemoryRegion closed(b.domain, page, Host::kBase, IBV_ACCESS_LOCAL_WRITE);
  std::mt19937 random(seed);
  const auto seldom = [&] { return random() % 24 == 0; };
  const auto size = uint32_t(random() % 12);
  std::vector<SimulatedNetwork::Packet> packets;
  for (uint32_t index = 0; index < 10; ++index) {
    const uint32_t key = seldom() ? closed.key() : (seldom() ? b.region->key() : small.key());
    const uint64_t start = seldom() ? (seldom() ? -1 : 65 - size) : random() % (65 - size);
    auto& packet = packets.emplace_back(
        pair.forge(b,
                   {.opcode = Opcode::kWriteOnly,
                    .ack_request = random() % 8 == 0,
                    .destination_qp = b.qp.number(),
                    .psn = Psn(b.attributes.rq_psn + index + (seldom() ? 1 : 0)),
                    .remote = {Host::kBase + start, key, size + (seldom() ? 1 : 0)}},
                   size));
    std::fill_n(&packet.payload[roce::info_of(Opcode::kWriteOnly).header_size], size, index);
    roce::seal(packet.payload, packet.flow, 0);
  }
  std::vector<Bytes> frames;
  frames.reserve(packets.size());
  for (const auto& packet : packets) frames.emplace_back(packet.payload);
  size_t followers = 0;
  for (size_t index = 0; index < frames.size(); ++index) {
    net::Datagram datagram{.flow = packets[index].flow, .payload = frames[index]};
    const auto rest = std::span(frames).subspan(index + 1, as_a_burst ? std::dynamic_extent : 0);
    const size_t taken = b.engine.receive_with_followers(datagram, {frames[index], rest}, {});
    index += taken;
    followers += taken;
  }
  pair.run();
  std::vector<std::tuple<uint32_t, uint32_t, uint8_t>> answers;
  for (const Seen& seen : pair.sent_by(b))
    answers.emplace_back(seen.psn.value(), seen.msn, seen.syndrome.byte());
  const rdma::QpRecord& record = b.qp.record();
  const std::vector memory(b.memory.begin(), b.memory.begin() + 8192);
  return std::pair(
      std::tuple(answers, b.qp.state(), record.responder.expected_psn, record.responder.msn,
                 record.counters[rdma::PortCounter::kWriteRequests], memory),
      followers);
}

TEST(BurstOfWrites, DoesWhatItsPacketsWouldOneByOne) {
  size_t all_followers = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const auto [outcome, followers] = outcome_of_writes(seed, true);
    ASSERT_EQ(outcome, outcome_of_writes(seed, false).first) << seed;
    all_followers += followers;
  }
  EXPECT_GT(all_followers, 200);
}

TEST_F(RcPair, AnAckEndsJustThoseWritesOfAnUnsignalledRunThatItCovers) {
  constexpr uint32_t kRun = 7;
  a.attributes.timeout = 0;
  connect();
  lose = [](const Seen&) { return true; };
  const rdma::QpRecord& record = a.qp.record();
  for (uint32_t covered = 1, before = 0; covered <= kRun; ++covered, before += kRun) {
    for (uint32_t index = 0; index < kRun; ++index) {
      Work write = work(IBV_WR_RDMA_WRITE, 12);
      if (index != 3 && index + 1 != kRun) write.flags = 0;
      ASSERT_EQ(a.post(write), 0);
    }
    run();
    for (const uint32_t count : {covered, kRun}) {
      inject(a, {.opcode = Opcode::kAck,
                 .syndrome = roce::Syndrome::ack(),
                 .psn = Psn(a.attributes.sq_psn + before + count - 1)});
      run();
      EXPECT_EQ(record.sends_queued, kRun - count);
      EXPECT_EQ(record.totals.sends, before + count);
      EXPECT_EQ(record.totals.send_bytes, 12 * (before + count));
    }
    EXPECT_THAT(a.completions(), testing::ElementsAre(Succeeded(), Succeeded()));
    EXPECT_EQ(a.qp.sends().slots_in_use, 0);
  }
}

TEST_F(RcPair, RepeatsOnlyWhatNeedsNoneOfTheQpsChecks) {
  connect();
  // An inline request is read at once, and not through its key.
  std::array list{a.sge(0, 0), a.sge(0, 0)};
  ibv_send_wr model{.sg_list = list.data(), .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  model.wr.rdma = {Host::kBase, b.region->key()};
  const std::array<void (*)(ibv_send_wr&), 3> changes{
      [](ibv_send_wr& request) { request.num_sge = 2; },
      [](ibv_send_wr& request) { request.opcode = IBV_WR_RDMA_READ; },
      [](ibv_send_wr& request) { request.send_flags = IBV_SEND_INLINE; }};
  for (const auto change : changes) {
    ibv_send_wr other = model;
    change(other);
    ASSERT_FALSE(a.qp.post(other));
    EXPECT_FALSE(a.qp.expect_repeats());
    ASSERT_FALSE(a.qp.post(model));
    ASSERT_TRUE(a.qp.expect_repeats());
    EXPECT_FALSE(a.qp.can_repeat(other));
  }
  list[0].length = UINT32_MAX;
  EXPECT_FALSE(a.qp.can_repeat(model));
  size_t offset = 16;
  for (; list[0] = a.sge(offset, 8), a.qp.can_repeat(model); offset += 8) {
    model.wr.rdma.remote_addr = Host::kBase + offset;
    a.qp.repeat(model);
  }
  EXPECT_EQ(a.qp.record().sends_queued, a.qp.setup().capacity.max_send_wr);
  run();
  EXPECT_TRUE(same(a.bytes(16, offset - 16), b.bytes(16, offset - 16)));
}

TEST_F(RcPair, EachWriteOfARunReadsThroughItsOwnKey) {
  connect();
  const rdma::MemoryRegion upper(a.domain, MutableBytes(a.memory).subspan(4096), Host::kBase, 0);
  // The rounds take the run over the end of the send queue's ring.
  constexpr size_t kRun = 7;
  for (size_t round = 0; round <= a.qp.setup().capacity.max_send_wr / kRun; ++round) {
    const size_t start = 8 * kRun * round;
    for (size_t index = 0; index < kRun; ++index) {
      Work write = work(IBV_WR_RDMA_WRITE, 8, start + 8 * index, start + 8 * index);
      if (index % 3 == 1) write.list[0].lkey = upper.key();
      a.post(write);
    }
    run();
    ASSERT_THAT(a.completions(), testing::AllOf(testing::SizeIs(kRun), testing::Each(Succeeded())));
    for (size_t index = 0; index < kRun; ++index) {
      const size_t at = start + 8 * index;
      ASSERT_EQ(b.word(at), a.word(index % 3 == 1 ? 4096 + at : at)) << round << " " << index;
    }
  }
}

TEST_F(RcPair, ARunOfWritesEndsAtAWrongLocalKey) {
  a.attributes.timeout = 0;
  connect();
  for (size_t index = 0; index < 4; ++index) {
    Work write = work(IBV_WR_RDMA_WRITE, 8, 8 * index, 8 * index);
    write.flags = index == 0 ? unsigned{IBV_SEND_SIGNALED} : 0;
    if (index == 2) write.list[0].lkey ^= 1;
    a.post(write);
  }
  run();
  EXPECT_THAT(a.completions(),
              testing::ElementsAre(Succeeded(), HasStatus(IBV_WC_LOC_PROT_ERR), Flushed()));
  for (size_t index = 0; index < 4; ++index)
    EXPECT_EQ(b.word(8 * index) == a.word(8 * index), index < 2) << index;
}

TEST(IcrcPrefix, GivesTheIcrcOfEverySizeAndId) {
  std::mt19937 random(1);
  for (const auto& [from, to] :
       {std::pair("192.0.2.1", "198.51.100.7"), {"2001:db8::1", "fe80::9"}}) {
    const net::Flow flow{ip(from), ip(to), 0xc123, roce::kUdpPort};
    const roce::IcrcPrefix prefix(flow);
    for (size_t size = 16; roce::IcrcPrefix::suits(size); size += 4) {
      std::vector<uint8_t> packet(size);
      std::ranges::generate(packet, [&] { return uint8_t(random()); });
      const auto id = uint16_t(size % 8 == 0 ? 0 : random());
      roce::seal(packet, flow, id);
      ASSERT_TRUE(prefix.verify(packet, id)) << from << " " << size;
    }
  }
}

TEST(AckCadence, AsksAsASenderOfSinglePacketsWould) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const size_t count = 1 + random() % 20;
    const size_t interval = random() % 8;
    const size_t last = random() % 2 == 0 ? count - 1 : SIZE_MAX;
    size_t unasked = random() % 10;
    roce::AckCadence cadence(unasked, interval, last);
    std::optional<size_t> first;
    for (size_t index = 0; index < count; ++index) {
      const bool is_signalled = random() % 8 == 0;
      const bool asks = is_signalled || unasked + 1 >= interval || index == last;
      ASSERT_EQ(cadence.asks(index, is_signalled), asks) << trial;
      // This packet may yet be abandoned.
      ASSERT_GE(cadence.unasked_after(index), unasked);
      ASSERT_EQ(cadence.first_to_ask(index), first);
      unasked = asks ? 0 : unasked + 1;
      if (asks && !first) first = index;
      ASSERT_EQ(cadence.unasked_after(index + 1), unasked);
    }
  }
}

TEST(PacketBatch, SealsWhatHasBeenBuiltAndNoMore) {
  std::mt19937 random(1);
  for (const auto& [from, to] :
       {std::pair("192.0.2.1", "198.51.100.7"), {"2001:db8::1", "fe80::9"}}) {
    const net::Flow flow{ip(from), ip(to), 0xc123, roce::kUdpPort};
    const roce::IcrcPrefix prefix(flow);
    for (size_t length = 0; length <= 4096; length += length < 600 ? 1 : 38) {
      const Opcode opcode = random() % 2 == 0 ? Opcode::kWriteOnly : Opcode::kSendOnly;
      const size_t size = roce::packet_size(opcode, length);
      std::vector<uint8_t> data(length);
      std::ranges::generate(data, [&] { return uint8_t(random()); });
      std::vector packets(4, std::vector<uint8_t>(size));
      std::array<net::Room, 4> rooms{};
      for (size_t index = 0; index < rooms.size(); ++index)
        rooms[index] = {packets[index].data(), uint16_t(random() % 3)};

      const auto wanted = uint32_t(random() % 5);
      const auto describe = [&](size_t index) {
        return roce::Headers{.opcode = opcode, .psn = Psn(uint32_t(index))};
      };
      const auto read = [&](MutableBytes payload, size_t index, RunningCrc* crc) {
        if (index == 10 + wanted) return false;
        const bool runs = crc != nullptr && index % 2 == 0;
        runs ? crc->copy(payload.data(), data) : Writer(payload).bytes(data);
        return true;
      };
      const roce::PacketBatch batch(rooms, 10, prefix);
      ASSERT_EQ(opcode == Opcode::kWriteOnly
                    ? batch.fill<Opcode::kWriteOnly>(length, describe, read)
                    : batch.fill<Opcode::kSendOnly>(length, describe, read),
                wanted);
      for (size_t index = 0; index < rooms.size(); ++index) {
        ASSERT_EQ(roce::verify_icrc(
                      {.flow = flow, .ip_id = rooms[index].ip_id, .payload = packets[index]}),
                  index < wanted)
            << from << " " << length << " " << index;
      }
    }
  }
}

}  // namespace
}  // namespace softrnic::test
