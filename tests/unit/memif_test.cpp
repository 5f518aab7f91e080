// memif's handshake and rings, with sound peers and with broken ones.

#include <gmock/gmock.h>
#include <sys/eventfd.h>

#include <deque>
#include <future>
#include <random>

#include "stack/base/poll.hpp"
#include "stack/base/shared_memory.hpp"
#include "stack/base/unix_socket.hpp"
#include "stack/link/memif/handshake.hpp"
#include "stack/link/memif/memif_port.hpp"

namespace softrnic::link::memif {
namespace {

using Frame = std::vector<uint8_t>;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Memif : public testing::Test {
 protected:
  Memif() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
    server_socket = Descriptor(ends[0]);
    client_socket = Descriptor(ends[1]);
  }

  static std::future<std::unique_ptr<Connection>> begin(const Descriptor& socket,
                                                        const Options& options) {
    return std::async(std::launch::async, [&] {
      return shake_hands(socket, options,
                         [&](Time deadline) { return poll_until(socket.get(), POLLIN, deadline); });
    });
  }

  enum class Peer : uint8_t { kSoftrnic, kOther };

  /// Each end may be made to take the other for another program.
  void connect(Peer peer = Peer::kSoftrnic) {
    auto accepted = begin(server_socket, server_options);
    std::array ends{begin(client_socket, client_options).get(), accepted.get()};
    for (const auto& end : ends) {
      ASSERT_TRUE(end->peer_is_softrnic);
      ASSERT_EQ(end->buffer_size, client_options.buffer_size);
      end->peer_is_softrnic = peer == Peer::kSoftrnic;
      if (peer == Peer::kOther && !end->is_client) end->buffer_size = 0;
    }
    client = std::move(ends[0]);
    server = std::move(ends[1]);
  }

  /// Plays a client that sends this and waits for no answer.
  template <typename Body>
  void tell_server(const Body& body, std::span<const int> passed = {}) {
    std::array<uint8_t, kMessageSize> bytes{};
    Writer out(bytes);
    out.bytes(bytes_of(Body::kType));
    out.bytes(bytes_of(body));
    ASSERT_TRUE(send_with_descriptors(client_socket.get(), bytes, passed));
  }
  void expect_refusal(const char* words) {
    EXPECT_THAT([&] { begin(server_socket, server_options).get(); },
                ThrowsMessage<Error>(HasSubstr(words)));
  }

  bool send(RingWriter& writer, const Frame& frame) {
    const MutableBytes room = writer.reserve(frame.size());
    if (room.empty()) return false;
    Writer(room).bytes(frame);
    writer.commit(counters);
    writer.flush();
    return true;
  }
  std::vector<Frame> receive(RingReader& reader) {
    std::vector<Frame> frames;
    for (const Bytes frame : reader.receive(counters))
      frames.emplace_back(frame.begin(), frame.end());
    return frames;
  }

  Descriptor server_socket;
  Descriptor client_socket;
  Options server_options{.is_server = true};
  Options client_options{.buffer_size = 256, .ring_order = 5};
  std::shared_ptr<const Connection> server;
  std::shared_ptr<const Connection> client;
  Counters counters;
};

// More than 65,536 slots are used, so the indices wrap. Long frames take several buffers.
TEST_F(Memif, CarriesEveryFrameInOrderEachWay) {
  connect();
  for (const auto& [from, to] : {std::pair(client, server), std::pair(server, client)}) {
    RingWriter writer(from);
    RingReader reader(to);
    std::mt19937 random(1);
    std::deque<Frame> on_their_way;
    size_t arrived = 0;
    size_t pushed_back = 0;
    size_t size = 1;
    for (int round = 0; round < 40'000; ++round) {
      // One size often lasts for a lap of the ring.
      if (random() % 8 == 0) size = 1 + random() % (random() % 8 == 0 ? 1000 : 256);
      std::array<uint8_t*, 8> rooms{writer.reserve(size).data()};
      if (rooms.front() == nullptr) {
        ++pushed_back;
      } else if (const size_t used = random() % (writer.extend_reservation(rooms) + 1); used != 0) {
        for (uint8_t* const room : std::span(rooms).first(used))
          std::ranges::copy(on_their_way.emplace_back(size, uint8_t(random())), room);
        writer.commit(counters, used);
      }
      if (random() % 2 == 0) writer.flush();
      while (random() % 3 == 0) {
        for (const Frame& frame : receive(reader)) {
          ASSERT_FALSE(on_their_way.empty());
          ASSERT_EQ(frame, on_their_way.front()) << round;
          on_their_way.pop_front();
          ++arrived;
        }
      }
    }
    EXPECT_GT(arrived, 65'536);
    EXPECT_GT(pushed_back, 0);
    EXPECT_LE(on_their_way.size(), 32);
  }
}

TEST_F(Memif, KeepsALentFrameFromTheWriter) {
  client_options.ring_order = 1;
  connect();
  RingWriter writer(client);
  RingReader reader(server);
  for (const int byte : {1, 2}) ASSERT_TRUE(send(writer, {uint8_t(byte)}));
  const auto lent = reader.receive(counters);
  EXPECT_FALSE(send(writer, {3}));
  EXPECT_EQ(lent[0][0], 1);
  reader.receive(counters);
  EXPECT_TRUE(send(writer, {3}));
}

TEST_F(Memif, DropsAFrameThatTheRingCouldNeverHold) {
  connect();
  RingReader reader(client);
  RingWriter writer(server);
  EXPECT_TRUE(send(writer, Frame(33 * 256)));
  EXPECT_EQ(counters[Drop::kSendFailed], 1);
  ASSERT_TRUE(send(writer, {1}));
  EXPECT_EQ(receive(reader), std::vector<Frame>{{1}});
}

TEST_F(Memif, AServerFindsWholeBuffersAgainAfterShortFrames) {
  for (const Peer peer : {Peer::kSoftrnic, Peer::kOther}) {
    connect(peer);
    RingWriter writer(server);
    RingReader reader(client);
    for (size_t index = 0; index < 200; ++index) {
      const Frame frame(index < 100 ? 1 : client_options.buffer_size, uint8_t(index));
      ASSERT_TRUE(send(writer, frame));
      ASSERT_EQ(server->to_client.header->tail, index + 1);
      ASSERT_EQ(receive(reader), std::vector<Frame>{frame});
    }
  }
}

TEST_F(Memif, WakesAReaderThatDoesNotPoll) {
  connect(Peer::kOther);
  RingWriter writer(client);
  eventfd_t count = 0;
  send(writer, {1});
  EXPECT_NE(eventfd_read(server->to_server.wake_up.get(), &count), 0);
  server->to_server.header->flags = 0;
  send(writer, {2});
  EXPECT_EQ(eventfd_read(server->to_server.wake_up.get(), &count), 0);
}

TEST_F(Memif, CountsASlotThatLeadsNowhereAndGoesOn) {
  connect();
  RingWriter writer(client);
  RingReader reader(server);
  for (uint8_t byte = 0; byte < 5; ++byte) send(writer, {byte});
  const std::span<Slot> slots = client->to_server.slots;
  slots[0].region = 1;
  slots[1].offset = UINT32_MAX;
  slots[2].length = UINT32_MAX;
  slots[4].flags = Slot::kContinues;
  std::vector<Frame> frames;
  for (int call = 0; call < 6; ++call) std::ranges::copy(receive(reader), back_inserter(frames));
  EXPECT_EQ(frames, std::vector<Frame>{{3}});
  EXPECT_EQ(counters[Drop::kTruncated], 4);
}

TEST_F(Memif, StaysWithinItsMemoryWhateverThePeerWrites) {
  connect(Peer::kOther);
  const MutableBytes region = server->regions().front();
  const auto is_within = [region](Bytes bytes) {
    return bytes.data() >= region.data() && &bytes.back() <= &region.back();
  };
  RingWriter writer(server);
  RingReader reader(server);
  std::mt19937 random(1);
  size_t in_place = 0;
  for (int round = 0; round < 20'000; ++round) {
    const Ring& ring = random() % 2 == 0 ? client->to_server : client->to_client;
    Slot& slot = ring.slots[random() % ring.slots.size()];
    slot.flags = uint16_t(random() % 2);
    slot.region = random() % 16 == 0 ? 1 : 0;
    slot.length = uint32_t(random() >> random() % 32);
    slot.offset = uint32_t(random() % (region.size() + 100));
    ring.header->head = uint16_t(ring.header->tail + random() % 40);
    for (const Bytes frame : reader.receive(counters)) {
      in_place += is_within(frame) ? 1 : 0;
      ASSERT_TRUE(is_within(frame) || (frame.size() <= UINT16_MAX && !is_within(frame.first(1))));
    }
    if (const Bytes room = writer.reserve(1 + random() % 600); !room.empty()) {
      ASSERT_EQ(is_within(room), is_within(room.first(1)));
      writer.commit(counters);
    }
  }
  EXPECT_GT(in_place, 0);
}

TEST_F(Memif, AClientIsToldWhyItIsRefused) {
  server_options.secret = "sesame";
  auto accepted = begin(server_socket, server_options);
  EXPECT_THAT([&] { begin(client_socket, client_options).get(); },
              ThrowsMessage<Error>(HasSubstr("does not have the server's secret")));
  EXPECT_THROW(accepted.get(), Error);
  client_options.secret = "sesame";
  connect();
  EXPECT_NE(server, nullptr);
}

TEST_F(Memif, RefusesAClientThatBreaksTheHandshake) {
  const Descriptor file = create_shared_file("test", 4096);
  const std::array passed{file.get()};
  tell_server(Init{kVersion, 7});
  expect_refusal("id=7");
  tell_server(Connect());
  expect_refusal("out of turn");
  send_with_descriptors(client_socket.get(), Frame(5), {});
  expect_refusal("5 bytes");

  tell_server(Init{kVersion});
  tell_server(AddRegion{0, 8192}, passed);
  expect_refusal("no file of 8192 bytes");
  tell_server(Init{kVersion});
  tell_server(AddRegion{0, 4096});
  expect_refusal("no file of 4096 bytes");
  for (const AddRing& ring : {AddRing{.region = 1}, AddRing{.offset = 4000}, AddRing{.order = 9}}) {
    tell_server(Init{kVersion});
    tell_server(AddRegion{0, 4096}, passed);
    tell_server(ring);
    expect_refusal("does not lie in a region");
  }
  tell_server(Init{kVersion});
  tell_server(Connect());
  expect_refusal("a ring for each direction");
}

TEST_F(Memif, APortReadsWhatItsPeerLeftAndThenDropsWhatItSends) {
  server_options.socket = client_options.socket = fmt::format("memif-test-{}", getpid());
  server_options.is_abstract = client_options.is_abstract = true;
  const auto is_dropped = [this](Port& port) {
    const uint64_t before = counters[Drop::kLinkDown];
    if (port.reserve(1).empty()) return false;
    port.commit();
    port.flush();
    return counters[Drop::kLinkDown] != before;
  };
  const auto await = [](const auto& condition) {
    for (const Time limit = Clock::now() + 30s; !condition(); std::this_thread::sleep_for(1ms))
      ASSERT_LT(Clock::now(), limit);
  };
  Port staying(server_options, counters);
  EXPECT_TRUE(is_dropped(staying));
  {
    Port leaving(client_options, counters);
    await([&] { return !is_dropped(leaving); });
    await([&] { return !staying.receive({}).empty(); });
    leaving.reserve(1)[0] = 42;
    leaving.commit();
    leaving.flush();
  }
  await([&] { return is_dropped(staying); });
  const auto last = staying.receive({});
  ASSERT_EQ(last.size(), 1);
  EXPECT_EQ(last[0][0], 42);
}

}  // namespace
}  // namespace softrnic::link::memif
