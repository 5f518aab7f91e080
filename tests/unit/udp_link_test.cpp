// The sockets link's trains, through a kernel socket that sends to itself on loopback.

#include <gmock/gmock.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/resource.h>

#include <set>

#include "stack/base/descriptor.hpp"
#include "stack/base/error.hpp"
#include "stack/link/sockets/port_group.hpp"
#include "stack/link/sockets/udp_receiver.hpp"
#include "stack/link/sockets/udp_sender.hpp"

namespace softrnic::link {
namespace {

class UdpLoopback : public testing::Test {
 protected:
  void SetUp() override {
    SocketAddress name(net::IpAddress::loopback(true), 0);
    socklen_t length = SocketAddress::size();
    const int on = 1;
    ASSERT_EQ(bind(socket_.get(), name.data(), length), 0);
    ASSERT_EQ(getsockname(socket_.get(), name.data(), &length), 0);
    ASSERT_EQ(setsockopt(socket_.get(), SOL_IP, IP_PKTINFO, &on, sizeof on), 0);
    if (setsockopt(socket_.get(), SOL_UDP, UDP_GRO, &on, sizeof on) != 0) {
      GTEST_SKIP() << "needs UDP_GRO";
    }
    flow_ = {name.address(), name.address(), name.port(), name.port()};
  }

  /// Sends datagrams of these sizes at once, and expects them in order and under the IPv4 IDs that
  /// they were last sealed with. Returns the size of the first train.
  ssize_t send(const std::vector<size_t>& sizes) {
    const Egress egress;
    UdpSender link(socket_.get(), egress, seal, counters_);
    UdpReceiver receiver(socket_.get(), flow_.source_port);
    std::vector<std::vector<uint8_t>> sent;
    while (sent.size() != sizes.size()) {
      const size_t size = sizes[sent.size()];
      std::array<net::Room, net::kLongestRun> rooms{net::Room::of(link.reserve(flow_, size))};
      const size_t reserved = in_runs ? link.extend_reservation(rooms) : 1;
      size_t used = 0;
      for (; used != reserved && sent.size() != sizes.size() && sizes[sent.size()] == size;
           ++used) {
        const MutableBytes payload(rooms[used].payload, size);
        std::ranges::fill(payload, 0);
        payload.front() = payload.back() = uint8_t(sent.size());
        sent.emplace_back(payload.begin(), payload.end());
        seal(payload, flow_, rooms[used].ip_id);
      }
      link.commit(used);
    }
    link.flush();

    const ssize_t first = is_readable() ? recv(socket_.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC) : 0;
    std::vector<std::vector<uint8_t>> received;
    const auto take = [&](const Arrival& arrival) {
      const Bytes payload = arrival.datagram.payload;
      EXPECT_EQ(std::exchange(received.emplace_back(payload.begin(), payload.end())[1], 0),
                arrival.datagram.ip_id);
    };
    while (received.size() < sent.size() && is_readable()) receiver.receive(take);
    EXPECT_EQ(received, sent);
    return first;
  }

  /// Sends one train, and has the receiver correct its first IPv4 ID. Returns all that it guesses.
  std::vector<uint16_t> guesses_behind(uint16_t first_id) {
    const Egress egress;
    UdpSender link(socket_.get(), egress, seal, counters_);
    for (int count = 0; count < 3; ++count) {
      std::ranges::fill(link.reserve(flow_, 100).value().payload, 0);
      link.commit();
    }
    link.flush();
    std::vector<uint16_t> guesses;
    if (!is_readable()) return guesses;
    UdpReceiver(socket_.get(), flow_.source_port).receive([&](Arrival& arrival) {
      guesses.push_back(arrival.datagram.ip_id);
      if (guesses.size() == 1) arrival.datagram.ip_id = first_id;
    });
    return guesses;
  }

  /// The kernel segments nothing for a socket that sends no checksums.
  void refuse_gso() const {
    const int on = 1;
    ASSERT_EQ(setsockopt(socket_.get(), SOL_SOCKET, SO_NO_CHECK, &on, sizeof on), 0);
  }

  bool in_runs = false;

 private:
  static void seal(MutableBytes packet, const net::Flow& /*flow*/, uint16_t ip_id) {
    packet[1] = uint8_t(ip_id);
  }

  bool is_readable() const {
    pollfd watched{socket_.get(), POLLIN, 0};
    return poll(&watched, 1, 10'000) == 1;
  }

  Descriptor socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  net::Flow flow_;
  Counters counters_;
};

TEST_F(UdpLoopback, AnAckSharesTheTrainOfWhatFollowsIt) {
  EXPECT_EQ(send({20, 24}), 44);
  EXPECT_EQ(send({20, 1040, 1040, 100}), 2100);
}

TEST_F(UdpLoopback, GuessesGoOnFromAnIdThatHasBeenWorkedOut) {
  EXPECT_EQ(guesses_behind(40), (std::vector<uint16_t>{0, 41, 42}));
}

TEST_F(UdpLoopback, EveryMixOfSizesKeepsItsOrder) {
  constexpr std::array<size_t, 4> kSizes{16, 20, 24, 100};
  for (size_t mix = 0; mix < 256; ++mix) {
    const std::vector sizes{kSizes[mix % 4], kSizes[mix / 4 % 4], kSizes[mix / 16 % 4],
                            kSizes[mix / 64]};
    in_runs = false;
    const ssize_t first_train = send(sizes);
    in_runs = true;
    EXPECT_EQ(send(sizes), first_train) << mix;
  }
}

TEST_F(UdpLoopback, TrainsThatTheKernelRefusesLeaveOneByOne) {
  refuse_gso();
  EXPECT_EQ(send({20, 1040, 1040, 100, 500, 500, 500}), 20);
}

TEST_F(UdpLoopback, ALeaderCountsTowardsTheLimitsOfItsTrain) {
  const auto behind_an_ack = [](size_t count, size_t size) {
    std::vector<size_t> sizes(count + 1, size);
    sizes.front() = 20;
    return sizes;
  };
  for (const bool runs : {false, true}) {
    in_runs = runs;
    EXPECT_EQ(send(behind_an_ack(64, 24)), 20 + 63 * 24);
    EXPECT_EQ(send(behind_an_ack(16, 4092)), 20 + 15 * 4092);
  }
}

Descriptor source_socket_with_a_small_buffer() {
  Descriptor socket = open_source_socket(0);
  const int size = 100'000;
  EXPECT_EQ(setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof size), 0);
  return socket;
}

TEST(SendLanes, ShareOnePortAndAreFilledInTurn) {
  const Descriptor first = source_socket_with_a_small_buffer();
  SendLanes lanes(first.get(), true);
  std::vector<int> order;
  for (size_t turn = 0; turn < 2 * SendLanes::kMost; ++turn) {
    order.push_back(lanes.current());
    EXPECT_EQ(port_of(lanes.current()), port_of(first.get()));
    EXPECT_EQ(order.back(), order[turn % SendLanes::kMost]);
    EXPECT_FALSE(lanes.advance());
    lanes.on_sent();
    EXPECT_TRUE(lanes.advance());
  }
  EXPECT_THAT(std::set(order.begin(), order.end()), testing::SizeIs(SendLanes::kMost));
  EXPECT_THROW(open_source_socket(port_of(first.get())), Error);
}

TEST(SendLanes, AreNotOpenedWhereDescriptorsAreScarce) {
  const Descriptor first = source_socket_with_a_small_buffer();
  SendLanes lanes(first.get(), true);
  lanes.on_sent();
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit scarce{256, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &scarce), 0);
  EXPECT_FALSE(lanes.advance());
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  EXPECT_EQ(lanes.current(), first.get());
}

TEST(SendLanes, LeaveASocketAloneThatIsRead) {
  const Descriptor first = source_socket_with_a_small_buffer();
  SendLanes lanes(first.get(), false);
  lanes.on_sent();
  EXPECT_FALSE(lanes.advance());
  EXPECT_EQ(lanes.current(), first.get());
}

}  // namespace
}  // namespace softrnic::link
