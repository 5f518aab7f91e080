// One endpoint in virtual time, whose peer is the test. Segments are written as in tcpdump.
#pragma once

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "stack/base/error.hpp"
#include "stack/net/tcp/endpoint.hpp"
#include "tests/support/cable.hpp"
#include "tests/support/pattern_user.hpp"

namespace softrnic::net::tcp {

using Lines = std::vector<std::string>;
using test::ip;

/// What the peer sends. Numbers count from each side's SYN.
struct In {
  uint8_t flags = kAck;
  int64_t sequence = 1;
  size_t size = 0;
  int64_t ack = 1;
  uint16_t window = 60000;
  std::vector<std::pair<int64_t, int64_t>> sack;
};

class Script : public testing::Test, private IpLayer {
 protected:
  /// A full segment holds 1000 bytes, and a window eight of them.
  static constexpr Settings kSettings{1052, 8, 30s};
  /// The peer's numbers wrap early in every test.
  static constexpr Sequence kPeerOrigin{0xffff'ff00};

  void listen() {
    listener = tcp.bind({{ip("0.0.0.0"), 80}});
    listener->listen(0, user.acceptor());
  }

  void connect() {
    user.adopt(tcp.bind({{ip("0.0.0.0"), peer.destination_port}}));
    user.stream->connect({peer.source, peer.source_port});
  }

  /// Completes an active open, with a round trip of 1 ms.
  void establish(uint16_t window = 60000) {
    connect();
    ASSERT_EQ(sent(), Lines{"S 0"});
    now += 1ms;
    feed({kSyn | kAck, 0, 0, 1, window});
    ASSERT_EQ(sent(), Lines{". 1 ack 1"});
  }

  void write(size_t size, int records = 1) {
    for (int record = 0; record < records; ++record) ASSERT_TRUE(user.write(size));
    user.stream->flush(now);
  }

  std::optional<Drop> feed(const In& in) {
    Header header{peer.source_port,
                  peer.destination_port,
                  kPeerOrigin + size_t(in.sequence),
                  origin + size_t(in.ack),
                  in.flags,
                  in.window};
    if (header.has(kSyn)) {
      header.mss = offer.mss;
      header.window_scale = offer.window_scale;
      header.sack_permitted = offer.sack_permitted;
    }
    header.sack_permitted |= defeats_prediction;
    if (offer.timestamps)
      header.timestamps = {peer_clock, last.timestamps.value_or(Timestamps()).value};
    for (const auto& [begin, end] : in.sack) {
      header.sack.push_back({origin + size_t(begin), origin + size_t(end)});
    }
    test::Frame payload(in.size);
    test::fill(payload, size_t(in.sequence - 1));
    packet.resize(header.size() + in.size);
    Writer out(packet);
    write_segment(out, peer, header, payload);
    Datagram datagram{.flow = peer, .payload = packet};
    return tcp.receive(datagram, now);
  }

  std::optional<Drop> report(int code, int64_t sequence, uint32_t mtu = 0) {
    return tcp.on_error(
        {code, mtu, reversed(peer), Protocol::kTcp, (origin + size_t(sequence)).value()});
  }

  /// Returns the segments that the endpoint has sent since the last call.
  Lines sent() {
    tcp.transmit(now);
    tcp.notify(now);
    return std::exchange(lines_, {});
  }

  /// Lets time pass until something leaves, and says how long that took: "2000us . 1 ack 1".
  std::string wait() {
    const Time start = now;
    Lines lines = sent();
    for (; lines.empty() && tcp.next_deadline() != kNever; lines = sent()) {
      now = std::max(now, tcp.next_deadline());
    }
    const Duration waited = now - start;
    if (lines.empty()) return fmt::format("{}s nothing", waited / 1s);
    if (waited % 1ms != 0ms) return fmt::format("{}us {}", waited / 1us, fmt::join(lines, ", "));
    return fmt::format("{}ms {}", waited / 1ms, fmt::join(lines, ", "));
  }

  template <typename Action>
  static int errno_of(Action action) try {
    action();
    return 0;
  } catch (const Error& error) {
    return error.code();
  }

  Time now{1s};
  Flow peer{ip("192.0.2.2"), ip("192.0.2.1"), 5000, 80};
  /// The options of the peer's SYN.
  Header offer{.mss = 1460, .window_scale = 0, .sack_permitted = true, .timestamps = Timestamps()};
  uint32_t peer_clock = 100;
  /// Every segment gets an option that means nothing but on a SYN, so that no header is plain.
  bool defeats_prediction = false;
  test::Frame packet;
  /// The link takes this many more segments.
  size_t room = SIZE_MAX;
  /// Our latest SYN's number, and our latest segment.
  Sequence origin;
  Header last;
  Flow last_flow;

  Counters counters;
  Endpoint tcp{*this, kSettings, counters, std::mt19937(1)};
  std::unique_ptr<Stream> listener;
  test::PatternUser user;

 private:
  bool is_own(const IpAddress& address) const override { return address == peer.destination; }
  std::optional<IpAddress> source_for(const IpAddress& /*destination*/) const override {
    return peer.destination;
  }

  MutableBytes reserve(const Flow& flow, Protocol /*protocol*/, size_t size,
                       Time /*now*/) override {
    last_flow = flow;
    return reserved_ = test::Frame(room > 0 ? size : 0);
  }

  void commit() override {
    --room;
    Segment segment;
    ASSERT_EQ(parse_segment(reserved_, segment), std::nullopt);
    EXPECT_TRUE(checksum_is_right(last_flow, reserved_));
    EXPECT_LE(reserved_.size() + kIpv4HeaderSize, kSettings.mtu);
    last = segment.header;
    if (last.has(kSyn)) origin = last.sequence;
    const int begin = last.sequence - origin;
    EXPECT_EQ(test::count_wrong(segment.payload, size_t(begin - 1)), 0);

    const char kind = last.has(kSyn) ? 'S' : last.has(kFin) ? 'F' : last.has(kRst) ? 'R' : '.';
    std::string line = fmt::format("{} {}", kind, begin);
    if (!segment.payload.empty()) line += fmt::format(":{}", begin + int(segment.payload.size()));
    if (last.has(kAck)) line += fmt::format(" ack {}", last.acknowledgment - kPeerOrigin);
    for (const Range& block : last.sack) {
      line += fmt::format(" [{}:{}]", block.begin - kPeerOrigin, block.end - kPeerOrigin);
    }
    lines_.push_back(line);
  }

  test::Frame reserved_;
  Lines lines_;
};

}  // namespace softrnic::net::tcp
