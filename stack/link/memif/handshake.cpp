#include "stack/link/memif/handshake.hpp"

#include <sys/eventfd.h>

#include <cstring>

#include "stack/base/error.hpp"
#include "stack/base/shared_memory.hpp"
#include "stack/base/unix_socket.hpp"

namespace softrnic::link::memif {
namespace {

constexpr Name kOwnName{"softrnic"};

struct PeerHasGone {};

template <size_t kSize>
std::string text_in(const std::array<char, kSize>& field) {
  return {field.data(), strnlen(field.data(), kSize)};
}

struct Message {
  template <typename Body>
  bool is() const {
    return object_from<uint16_t>(bytes) == Body::kType;
  }
  template <typename Body>
  Body as() const {
    if (!is<Body>()) refuse(EPROTO, "message type {} is out of turn", object_from<uint16_t>(bytes));
    return object_from<Body>(Bytes(bytes).subspan(sizeof Body::kType));
  }

  std::array<uint8_t, kMessageSize> bytes{};
  Descriptor passed;
};

class Channel {
 public:
  Channel(const Descriptor& socket, const AwaitMessage& await_message)
      : socket_(socket.get()), await_message_(await_message) {}

  /// A peer that has gone is noticed at the next `receive`.
  template <typename Body>
  void send(const Body& body, std::span<const int> passed = {}) const {
    std::array<uint8_t, kMessageSize> bytes{};
    Writer out(bytes);
    out.bytes(bytes_of(Body::kType));
    out.bytes(bytes_of(body));
    send_with_descriptors(socket_, bytes, passed);
  }

  Message receive(Time deadline = Clock::now() + kAnswerTimeout) const {
    Message message;
    std::vector<Descriptor> passed;
    const ssize_t size =
        await_message_(deadline) ? receive_with_descriptors(socket_, message.bytes, passed) : 0;
    if (size <= 0) throw PeerHasGone();
    if (size != kMessageSize) refuse(EPROTO, "a message has {} bytes, not {}", size, kMessageSize);
    if (message.is<Disconnect>()) {
      refuse(ECONNREFUSED, "the peer says {:?}", text_in(message.as<Disconnect>().reason));
    }
    if (!passed.empty()) message.passed = std::move(passed.front());
    return message;
  }

  template <typename Body>
  void ask(const Body& body, std::span<const int> passed = {}) const {
    send(body, passed);
    receive().as<Ack>();
  }

 private:
  int socket_;
  const AwaitMessage& await_message_;
};

std::unique_ptr<Connection> offer_rings(const Channel& server, const Options& options) {
  // A server greets its next client only when the present one has gone.
  const auto hello = server.receive(kNever).as<Hello>();
  if (hello.least_version > kVersion || hello.most_version < kVersion) {
    refuse(EPROTO, "the server does not speak version 2.0");
  }
  Init init{kVersion, options.id, Init::kEthernet, {}, kOwnName};
  options.secret.copy(init.secret.data(), init.secret.size());
  server.ask(init);

  const uint8_t order = std::min(options.ring_order, hello.most_ring_order);
  const auto whole_lines = [](size_t size) {
    return (size + kRingLine - 1) / kRingLine * kRingLine;
  };
  const size_t ring_size = whole_lines(sizeof(RingHeader) + (sizeof(Slot) << order));
  const size_t stride = whole_lines(options.buffer_size);
  const size_t size = 2 * (ring_size + (stride << order));
  const Descriptor file = create_shared_file("softrnic-memif", size);
  auto connection = std::make_unique<Connection>(true);
  connection->peer_is_softrnic = hello.program == kOwnName;
  connection->buffer_size = options.buffer_size;
  connection->add_region(file, size);
  server.ask(AddRegion{0, size}, std::array{file.get()});

  size_t offset = 2 * ring_size;
  for (const uint16_t flags : {AddRing::kToServer, uint16_t{0}}) {
    const AddRing place{flags, 0, 0, uint32_t(flags * ring_size), order, 0};
    const Ring& ring = connection->add_ring(
        place, Descriptor(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")));
    ring.header->cookie = RingHeader::kCookie;
    // At even strides, the reader's processor would prefetch the buffers that are being written.
    // Triangular numbers visit every place of a power of two, each by another stride.
    for (size_t index = 0; Slot & slot : ring.slots) {
      slot.length = options.buffer_size;
      slot.offset = uint32_t(offset + index * (index + 1) / 2 % ring.slots.size() * stride);
      ++index;
    }
    offset += stride << order;
    server.ask(place, std::array{ring.wake_up.get()});
  }
  connection->to_client.header->flags = RingHeader::kReaderPolls;
  server.send(Connect{kOwnName});
  server.receive().as<Connected>();
  return connection;
}

std::unique_ptr<Connection> take_rings(const Channel& client, const Options& options) {
  client.send(Hello{kOwnName, kVersion, kVersion, kMostRegions - 1, 0, 0, kMostRingOrder});
  const auto init = client.receive().as<Init>();
  if (init.version != kVersion) refuse(EPROTO, "the client does not speak version 2.0");
  if (init.mode != Init::kEthernet) refuse(EPROTO, "the client's mode is not Ethernet");
  if (const uint32_t id = init.id; id != options.id) {
    refuse(ENODEV, "the client asks for id={}, and the server has id={}", id, options.id);
  }
  if (!options.secret.empty() && text_in(init.secret) != options.secret) {
    refuse(EACCES, "the client does not have the server's secret");
  }

  auto connection = std::make_unique<Connection>(false);
  connection->peer_is_softrnic = init.program == kOwnName;
  while (true) {
    client.send(Ack());
    Message next = client.receive();
    if (next.is<Connect>()) break;
    if (next.is<AddRing>()) {
      connection->add_ring(next.as<AddRing>(), std::move(next.passed));
      continue;
    }
    const auto region = next.as<AddRegion>();
    if (region.index != connection->regions().size() || region.index >= kMostRegions) {
      refuse(EPROTO, "the regions are not numbered from 0 to at most {}", kMostRegions - 1);
    }
    connection->add_region(next.passed, region.size);
  }
  for (const Ring* const ring : {&connection->to_server, &connection->to_client}) {
    if (ring->header == nullptr || ring->header->cookie != RingHeader::kCookie) {
      refuse(EPROTO, "the client has not given a ring for each direction");
    }
    ring->header->head = ring->header->tail = 0;
  }
  if (connection->peer_is_softrnic) connection->buffer_size = connection->to_client.slots[0].length;
  connection->to_server.header->flags = RingHeader::kReaderPolls;
  client.send(Connected{kOwnName});
  return connection;
}

}  // namespace

std::unique_ptr<Connection> shake_hands(const Descriptor& socket, const Options& options,
                                        const AwaitMessage& await_message) {
  const Channel peer(socket, await_message);
  try {
    return options.is_server ? take_rings(peer, options) : offer_rings(peer, options);
  } catch (const PeerHasGone&) {
    return nullptr;
  } catch (const Error& error) {
    if (error.code() == ECONNREFUSED) throw;  // The peer has refused first.
    Disconnect farewell{};
    std::string_view(error.what()).copy(farewell.reason.data(), farewell.reason.size() - 1);
    peer.send(farewell);
    throw;
  }
}

}  // namespace softrnic::link::memif
