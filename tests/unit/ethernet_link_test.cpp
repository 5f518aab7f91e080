// Our own Ethernet, ARP, neighbour discovery, IP and UDP, between two links on a cable.

#include "stack/link/ethernet_link.hpp"

#include <gmock/gmock.h>

#include "stack/net/frame.hpp"

namespace softrnic::link {
namespace {

using Frame = std::vector<uint8_t>;
using testing::ElementsAre;

net::IpAddress ip(const char* text) { return net::IpAddress::parse(text).value(); }

class Cable final : public FramePort {
 public:
  Cable(std::vector<Frame>& inbound, std::vector<Frame>& outbound)
      : inbound_(inbound), outbound_(outbound) {}

  size_t capacity() const override { return 64; }
  std::span<const Bytes> receive(Time /*now*/) override {
    lent_ = std::exchange(inbound_, {});
    views_.assign(lent_.begin(), lent_.end());
    return views_;
  }
  MutableBytes reserve(size_t size) override { return reserved_ = Frame(size); }
  void commit() override { outbound_.push_back(reserved_); }
  bool flush() override { return true; }

 private:
  std::vector<Frame>& inbound_;
  std::vector<Frame>& outbound_;
  std::vector<Frame> lent_;
  std::vector<Bytes> views_;
  Frame reserved_;
};

struct End final : net::DatagramReceiver {
  End(std::vector<Frame>& inbound, std::vector<Frame>& outbound, const std::string& host)
      : link(std::make_unique<Cable>(inbound, outbound),
             {{2, 0, 0, 0, 0, uint8_t(host[0])},
              {net::Cidr::parse("192.0.2." + host + "/25").value(),
               net::Cidr::parse("2001:db8::" + host + "/64").value()},
              ip("192.0.2.2"),
              4791},
             counters) {}

  void receive(net::Datagram& datagram, Time /*now*/) override {
    got.push_back(datagram.payload[0]);
  }

  Counters counters;
  EthernetLink link;
  std::vector<uint8_t> got;
};

class Ethernet : public testing::Test {
 protected:
  void send(const char* from, const char* to, uint8_t byte) {
    a.link.reserve({ip(from), ip(to), 50000, 4791}, 4, now).value().payload[0] = byte;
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
  for (exchange(); a.link.next_deadline() != kNever; exchange()) now = a.link.next_deadline();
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

}  // namespace
}  // namespace softrnic::link
