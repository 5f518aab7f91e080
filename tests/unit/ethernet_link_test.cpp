// Our own Ethernet, ARP, neighbour discovery, IP, ICMP, IGMP, MLD and UDP, between two links on a
// cable.

#include "stack/link/ethernet/ethernet_link.hpp"

#include <gmock/gmock.h>
#include <random>

#include "tests/support/cable.hpp"
#include "verbs-provider/config/ports.hpp"

namespace softrnic::link {
namespace {

using namespace test;
using testing::ElementsAre;

struct End final : net::DatagramReceiver {
  End(std::vector<Frame>& inbound, std::vector<Frame>& outbound, const std::string& host,
      uint16_t vlan = 0)
      : link(std::make_unique<Cable>(inbound, outbound),
             {{2, 0, 0, 0, 0, uint8_t(host[0])},
              {cidr("192.0.2." + host + "/25"), cidr("2001:db8::" + host + "/64")},
              {ip("192.0.2.2")},
              4791,
              1500,
              vlan},
             counters) {}

  void receive(net::Datagram& datagram, Time /*now*/) override {
    got.push_back(datagram.payload[0]);
  }

  Counters counters;
  EthernetLink link;
  std::vector<uint8_t> got;
};

TEST(HeaderPrecedent, PassesJustWhatTheWholeChecksPassWithTheSameFlow) {
  std::mt19937 random(1);
  const auto make_frame = [&] {
    const std::vector<uint8_t> payload(random() % 100);
    Frame frame(HeaderPrecedent::kSize + net::kUdpHeaderSize + payload.size() + random() % 3);
    Writer out(frame);
    net::write_udp_frame(out, {2}, {4},
                         {.flow = {ip("192.0.2.1"), ip("192.0.2.2")},
                          .ip_id = uint16_t(random()),
                          .payload = payload});
    return frame;
  };
  const auto parse = [](Bytes frame, net::Datagram& datagram) {
    net::Protocol protocol{};
    return !net::parse_ip(frame.subspan(net::kEthernetHeaderSize), net::EtherType::kIpv4, datagram,
                          protocol);
  };
  HeaderPrecedent precedent;
  net::Datagram first;
  const Frame first_frame = make_frame();
  EXPECT_EQ(precedent.match(Frame(60)), nullptr);
  ASSERT_TRUE(parse(first_frame, first));
  precedent.learn(first_frame, first, net::Protocol::kUdp);
  for (int round = 0; round < 5000; ++round) {
    Frame frame = make_frame();
    net::Datagram parsed;
    const net::Datagram* const matched = precedent.match(frame);
    ASSERT_TRUE(parse(frame, parsed) && matched != nullptr);
    ASSERT_EQ(matched->payload.size(), parsed.payload.size());
    ASSERT_EQ(matched->ip_id, parsed.ip_id);
    ASSERT_EQ(
        precedent.match(Bytes(frame).first(HeaderPrecedent::kSize + parsed.payload.size() - 1)),
        nullptr);
    frame[random() % HeaderPrecedent::kSize] ^= uint8_t(1 + random() % 255);
    ASSERT_EQ(precedent.match(frame), nullptr);
  }
}

class Ethernet : public testing::Test {
 protected:
  void send(const char* from, const char* to, uint8_t byte, uint16_t port = 4791) {
    a.link.reserve({ip(from), ip(to), 50000, port}, 4, now).value().payload[0] = byte;
    a.link.commit();
  }

  void exchange() {
    for (int round = 0; round < 3; ++round) {
      for (End* end : {&a, &b}) {
        end->link.receive(*end, now);
        end->link.flush(now);
      }
    }
  }

  /// The IGMP and MLD messages among what `a` sends now, as "kind group".
  std::vector<std::string> group_messages() {
    a.link.receive(a, now);
    a.link.flush(now);
    std::vector<std::string> messages;
    for (const Frame& frame : std::exchange(to_b, {})) {
      const auto type = net::EtherType(Reader(Bytes(frame).subspan(12)).u16());
      if (const auto message = net::parse_group_message(Bytes(frame).subspan(14), type)) {
        const bool reports = message->kind == net::GroupMessage::Kind::kReport;
        messages.push_back((reports ? "report " : "leave ") + message->group.to_string());
      }
    }
    return messages;
  }

  std::vector<Frame> to_a;
  std::vector<Frame> to_b;
  End a{to_a, to_b, "1"};
  End b{to_b, to_a, "2"};
  Time now{1s};
};

TEST_F(Ethernet, HoldsDatagramsInOrderUntilTheNeighbourAnswers) {
  send("192.0.2.1", "192.0.2.2", 1);
  send("192.0.2.1", "192.0.2.2", 2);
  exchange();
  send("2001:db8::1", "2001:db8::2", 3);
  exchange();
  EXPECT_THAT(b.got, ElementsAre(1, 2, 3));
}

TEST(HeaderCache, GivesEachFlowAndSizeTheFrameThatItWouldHaveWithout) {
  for (const uint16_t vlan : {uint16_t{0}, uint16_t{7}}) {
    std::vector<Frame> to_a;
    std::vector<Frame> to_b;
    End a(to_a, to_b, "1", vlan);
    End b(to_b, to_a, "2", vlan);
    const auto flow_of = [](uint64_t id) -> net::Flow {
      return {ip(id % 2 == 0 ? "192.0.2.1" : "2001:db8::1"),
              ip(id % 2 == 0 ? "192.0.2.2" : "2001:db8::2"), uint16_t(50000 + id), 4791,
              uint8_t(id)};
    };
    const auto send = [&](net::FlowId id, const net::Flow& flow, size_t size) {
      std::fill_n(a.link.reserve_for(id, flow, size, Time(1s)).payload, size, 1);
      a.link.commit();
    };
    for (const uint64_t id : {1U, 2U}) send(net::FlowId::kNone, flow_of(id), 4);
    for (End* end : {&a, &b, &a, &b, &a, &b}) {
      end->link.receive(*end, Time(1s));
      end->link.flush(Time(1s));
    }
    ASSERT_EQ(b.got.size(), 2);

    std::mt19937 random(1);
    for (int round = 0; round < 5000; ++round) {
      const uint64_t id = 1 + random() % 40;
      const size_t size = 4 * (1 + random() % 8);
      to_b.clear();
      send(net::FlowId(id), flow_of(id), size);
      send(net::FlowId::kNone, flow_of(id), size);
      ASSERT_EQ(to_b.at(0), to_b.at(1)) << round;
    }
  }
}

TEST_F(Ethernet, SendsTheUsedPartOfARunAndNothingElse) {
  send("192.0.2.1", "192.0.2.2", 0);
  exchange();
  b.got.clear();
  uint64_t id = 0;
  for (End* const receiver : {&a, &b}) {
    const net::Flow flow{ip("192.0.2.1"), ip(receiver == &a ? "192.0.2.1" : "192.0.2.2"), 1, 4791};
    std::mt19937 random(uint32_t(++id));
    std::vector<uint8_t> sent;
    for (int round = 0; round < 500; ++round) {
      std::array<net::Room, net::kLongestRun> rooms{};
      const size_t count = a.link.reserve_run(net::FlowId(id), flow, 16, now, rooms);
      const size_t used = random() % (count + 1);
      for (const net::Room& room : std::span(rooms).first(used))
        room.payload[0] = sent.emplace_back(uint8_t(random()));
      if (count != 0) a.link.commit_run(used);
      if (random() % 8 == 0) exchange();
    }
    exchange();
    EXPECT_EQ(receiver->got, sent);
  }
}

TEST_F(Ethernet, AKnownFlowFollowsItsNeighbourToANewMac) {
  const auto destination_mac = [&] {
    to_b.clear();
    a.link.reserve_for(net::FlowId(1), {ip("192.0.2.1"), ip("192.0.2.2"), 50000, 4791}, 16, now);
    a.link.commit();
    return to_b.at(0).at(5);
  };
  send("192.0.2.1", "192.0.2.2", 1);
  exchange();
  for (int round = 0; round < 2; ++round) EXPECT_EQ(destination_mac(), '2');
  EthernetLink successor(std::make_unique<Cable>(to_b, to_a),
                         {{2, 0, 0, 0, 0, 9}, {cidr("192.0.2.2/25")}, {}, 4791}, b.counters);
  successor.flush(now);
  a.link.receive(a, now);
  EXPECT_EQ(destination_mac(), 9);
}

TEST_F(Ethernet, AHostThatKeepsSendingToItselfStillHearsOthers) {
  send("192.0.2.1", "192.0.2.2", 1);
  exchange();
  b.link.reserve({ip("192.0.2.2"), ip("192.0.2.1"), 50000, 4791}, 4, now).value().payload[0] = 2;
  b.link.commit();
  for (uint32_t burst = 0; burst <= IpHost::kLoopedBurstsPerLook; ++burst) {
    send("192.0.2.1", "192.0.2.1", 3);
    a.link.receive(a, now);
  }
  EXPECT_THAT(a.got, testing::Contains(2));
}

TEST_F(Ethernet, AnUnreliableSenderWaitsForANeighbourButNotForLong) {
  constexpr size_t kHeld = net::Neighbours::kMaxHeldFrames;
  const auto flood = [&](const char* to) {
    const net::Flow flow{ip("192.0.2.1"), ip(to), 50000, 4791, 0, 64, 0, 0, 0, true};
    size_t taken = 0;
    for (; taken < 2 * kHeld && a.link.reserve(flow, 4, now); ++taken) a.link.commit();
    return taken;
  };
  EXPECT_EQ(flood("192.0.2.2"), kHeld);
  for (int round = 0; round < 8; ++round) exchange();
  EXPECT_EQ(b.got.size(), kHeld);

  EXPECT_EQ(flood("192.0.2.9"), kHeld);
  EXPECT_EQ(a.counters[Drop::kNoNeighbour], 0);
  for (const Time end = now + 300ms; now < end; now += 10ms) exchange();
  EXPECT_EQ(flood("192.0.2.9"), 2 * kHeld);
}

TEST_F(Ethernet, LoopsItsOwnAddressBack) {
  send("192.0.2.1", "192.0.2.1", 1);
  exchange();
  EXPECT_THAT(a.got, ElementsAre(1));
}

TEST_F(Ethernet, SendsOtherNetworksThroughTheGateway) {
  send("192.0.2.1", "192.0.2.200", 1);
  exchange();
  EXPECT_EQ(b.counters[Drop::kOtherAddress], 1);
}

TEST_F(Ethernet, GivesUpOnASilentNeighbourAfterASecond) {
  const Time start = now;
  send("192.0.2.1", "192.0.2.3", 1);
  for (exchange(); a.counters[Drop::kNoNeighbour] == 0; exchange()) now = a.link.next_deadline();
  EXPECT_EQ(now - start, 1s);
  EXPECT_EQ(a.counters[Drop::kNoNeighbour], 1);
}

TEST_F(Ethernet, CountsBadFramesByReasonAndIgnoresPadding) {
  send("192.0.2.1", "192.0.2.2", 1);
  exchange();
  send("192.0.2.1", "192.0.2.2", 2);
  const Frame good = std::exchange(to_b, {}).back();
  const auto expect_drop = [&](Drop reason, size_t offset, uint8_t value) {
    Frame frame = good;
    frame[offset] = value;
    const MutableBytes header = MutableBytes(frame).subspan(14, 20);
    if (reason != Drop::kBadIpHeader) {
      Writer(header.subspan(10)).u16(0);
      Writer(header.subspan(10)).u16(net::internet_checksum(header));
    }
    const uint64_t before = b.counters[reason];
    to_b.push_back(frame);
    exchange();
    EXPECT_EQ(b.counters[reason], before + 1) << "byte " << offset;
  };
  expect_drop(Drop::kOtherAddress, 5, 9);
  expect_drop(Drop::kOtherProtocol, 12, 9);
  expect_drop(Drop::kTruncated, 16, 1);
  expect_drop(Drop::kFragment, 20, 0x20);
  expect_drop(Drop::kBadIpHeader, 22, 1);
  expect_drop(Drop::kOtherProtocol, 37, 0);
  expect_drop(Drop::kBadLength, 39, 9);
  for (size_t size = 0; size < good.size(); ++size) to_b.emplace_back(good.data(), &good[size]);
  to_b.push_back(good);
  to_b.back().resize(60);
  exchange();
  EXPECT_EQ(b.counters[Drop::kTruncated], 1 + good.size());
  EXPECT_THAT(b.got, ElementsAre(1, 2));
}

TEST_F(Ethernet, ForgetsANeighbourThatNoLongerAnswers) {
  send("192.0.2.1", "192.0.2.2", 1);
  exchange();
  now += net::Neighbours::kLifetime + 1s;
  for (int step = 0; step < 50; ++step, now += net::Neighbours::kAskInterval) {
    send("192.0.2.1", "192.0.2.2", 2);
    a.link.flush(now);
    to_b.clear();
  }
  EXPECT_GT(a.counters[Drop::kNoNeighbour], 0);
}

TEST_F(Ethernet, TagsEveryFrameOnAVlanAndHearsNoOther) {
  End c{to_a, to_b, "1", 100};
  End d{to_b, to_a, "2", 100};
  const net::Flow flow{ip("192.0.2.1"), ip("192.0.2.2"), 50000, 4791, 0x68};
  std::vector<uint32_t> tags;
  for (uint8_t byte = 1; byte <= 3; ++byte) {
    c.link.reserve(flow, 4, now).value_or(net::Outgoing()).payload[0] = byte;
    c.link.commit();
    c.link.flush(now);
    for (const Frame& frame : to_b) tags.push_back(Reader(Bytes(frame).subspan(12)).u32());
    d.link.receive(d, now);
    d.link.flush(now);
    c.link.receive(c, now);
  }
  EXPECT_THAT(d.got, ElementsAre(1, 2, 3));
  // Two announcements, a question and two reports, and then the datagrams with priority 3.
  const uint32_t plain = 0x8100'0064;
  const uint32_t urgent = 0x8100'6064;
  EXPECT_THAT(tags, ElementsAre(plain, plain, plain, plain, plain, urgent, urgent, urgent));
  a.link.flush(now);
  const size_t untagged = to_b.size();
  d.link.receive(d, now);
  EXPECT_EQ(d.counters[Drop::kOtherInterface], untagged);
}

TEST_F(Ethernet, SaysThatAPortIsClosedAtABoundedRateAndNeverToAGroup) {
  b.link.join({ip("239.1.2.3")});
  send("192.0.2.1", "239.1.2.3", 1, 9);
  exchange();
  EXPECT_EQ(a.counters[Drop::kOtherProtocol], 0);
  for (int count = 0; count < 300; ++count) {
    send("192.0.2.1", "192.0.2.2", 1, 9);
    exchange();
  }
  EXPECT_EQ(b.counters[Drop::kOtherProtocol], 301);
  EXPECT_EQ(a.counters[Drop::kOtherProtocol], IpHost::kErrorsPerSecond);
}

TEST_F(Ethernet, DeliversToTheMembersOfAGroupTheSenderIncluded) {
  for (const auto& [from, group] :
       {std::pair("192.0.2.1", "239.1.2.3"), {"2001:db8::1", "ff0e::5"}}) {
    send(from, group, 1);
    exchange();
    for (End* end : {&a, &b, &b}) end->link.join({ip(group)});
    b.link.leave({ip(group)});
    send(from, group, 2);
    exchange();
    b.link.leave({ip(group)});
    send(from, group, 3);
    exchange();
  }
  EXPECT_THAT(a.got, ElementsAre(2, 3, 2, 3));
  EXPECT_THAT(b.got, ElementsAre(2, 2));
}

TEST_F(Ethernet, ReportsAGroupTwiceThenWhenAskedAndThenLeavesIt) {
  a.link.join({ip("239.1.2.3")});
  for (int time = 0; time < 2; ++time, now += net::JoinedGroups::kRepeatWithin) {
    EXPECT_THAT(group_messages(),
                ElementsAre("report 239.1.2.3", "report ff02::1:ff00:1", "report ff02::1:ff00:31"));
  }
  EXPECT_THAT(group_messages(), ElementsAre());

  const net::GroupMessage query{net::GroupMessage::Kind::kQuery, ip("ff02::1:ff00:1")};
  to_a.push_back(net::build_group_message(query, {2, 0, 0, 0, 0, 9}, ip("fe80::9")));
  EXPECT_THAT(group_messages(), ElementsAre("report ff02::1:ff00:1"));
  a.link.leave({ip("239.1.2.3")});
  EXPECT_THAT(group_messages(), ElementsAre("leave 239.1.2.3"));
}

TEST_F(Ethernet, CountsEveryControlFrameThatIsCutShort) {
  a.link.join({ip("239.1.2.3")});
  send("2001:db8::1", "2001:db8::2", 1);
  a.link.flush(now);
  uint64_t cuts = 0;
  for (const Frame& frame : std::exchange(to_b, {})) {
    for (size_t size = 0; size < frame.size(); ++size, ++cuts) {
      to_b.emplace_back(frame.data(), &frame[size]);
    }
  }
  b.link.receive(b, now);
  EXPECT_EQ(b.counters[Drop::kTruncated] + b.counters[Drop::kBadIpHeader] +
                b.counters[Drop::kOtherProtocol],
            cuts);
}

TEST(HeaderTemplate, WritesWhatWriteIpDoesForEveryLength) {
  for (const char* const address : {"192.0.2.1", "255.255.255.254", "2001:db8::1"}) {
    const net::Flow flow{
        .source = ip(address), .destination = ip(address), .traffic_class = 0xfe, .flow_label = 7};
    const std::array<uint8_t, net::kEthernetHeaderSize> ethernet{1, 2, 3};
    HeaderTemplate headers;
    headers.learn(ethernet, flow, net::Protocol::kUdp, false, Time(1s));
    std::vector<uint8_t> frame(headers.size() + 65'000);
    std::vector<uint8_t> expected(headers.size());
    for (size_t size = 0; size <= 65'000; ++size) {
      Writer out(expected);
      out.bytes(ethernet);
      net::write_ip(out, {.flow = flow}, net::Protocol::kUdp, size);
      ASSERT_EQ(headers.write(MutableBytes(frame).first(headers.size() + size)).size(), size);
      ASSERT_TRUE(std::equal(expected.begin(), expected.end(), frame.begin())) << size;
    }
  }
}

TEST(Routes, RdmaCmSendsFromTheNetworkOfTheNextHop) {
  const provider::Settings settings{.addresses = {cidr("192.0.2.1/24"), cidr("198.51.100.1/24")},
                                    .gateways = {ip("198.51.100.254")}};
  const auto source_for = [&](const char* remote) {
    return provider::dpdk_source(settings, {}, ip(remote));
  };
  EXPECT_EQ(source_for("192.0.2.7"), ip("192.0.2.1"));
  EXPECT_EQ(source_for("203.0.113.7"), ip("198.51.100.1"));
  EXPECT_THROW(source_for("127.0.0.1"), Error);
  EXPECT_THROW(source_for("2001:db8::7"), Error);
}

}  // namespace
}  // namespace softrnic::link
