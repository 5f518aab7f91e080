// The floor for RoCE on sockets: the GSO trains of WRITEs or READs at path MTU 1024, with one copy
// and a CRC at each end, and no protocol. Prints the Gb/s of payload.

#include <netinet/udp.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <vector>

#include "stack/base/crc.hpp"
#include "tools/devtools/bench/cores.hpp"
#include "tools/devtools/bench/endpoint.hpp"
#include "tools/devtools/bench/timing.hpp"

namespace softrnic::bench {
namespace {

constexpr size_t kPayload = 1024;
constexpr size_t kCrc = 4;
constexpr size_t kBth = 12;
constexpr size_t kReth = 16;
constexpr size_t kAeth = 4;
constexpr size_t kOtherSize = kBth + kPayload + kCrc;
constexpr size_t kRequestSize = kBth + kReth + kCrc;
constexpr size_t kBurst = 64;
constexpr uint64_t kWindow = 256;

/// A WRITE's first packet is longer than the others, as are a READ's first and last responses. Only
/// a train's last may be shorter, so each message takes two trains.
struct Message {
  size_t long_packets() const { return is_read ? 2 : 1; }
  uint16_t long_size() const { return kOtherSize + (is_read ? kAeth : kReth); }

  size_t packets;
  /// A READ is one burst, and is asked for by a datagram.
  bool is_read = false;
};

/// As on the sockets link, the socket is not connected, so that its IPv4 IDs are known.
class Sender {
 public:
  Sender(const Endpoint& receiver, Message message) : destination_(receiver.address) {
    own_.set(SOL_SOCKET, SO_SNDBUF, kSocketBuffer);
    uint8_t* next = wire_.data();
    for (size_t packet = 0; packet < kBurst; packet += message.packets) {
      add_train(next, message.long_size(),
                message.long_packets() * message.long_size() + kOtherSize);
      add_train(next, kOtherSize, (message.packets - message.long_packets() - 1) * kOtherSize);
    }
  }

  /// Returns how many READ requests have come. Their bytes are not even copied.
  size_t take_requests() const {
    std::array<mmsghdr, kWindow / kBurst> requests{};
    return size_t(std::max(
        recvmmsg(own_.socket.get(), requests.data(), requests.size(), MSG_DONTWAIT, nullptr), 0));
  }

  void send_burst() {
    const uint8_t* from = memory_.data();
    for (const Train& train : std::span(trains_).first(count_)) {
      for (Writer out({static_cast<uint8_t*>(train.data.iov_base), train.data.iov_len});
           !out.rest().empty(); from += kPayload) {
        const MutableBytes packet = out.take(std::min<size_t>(train.segment, out.rest().size()));
        std::memcpy(packet.last(kPayload + kCrc).data(), from, kPayload);
        const uint32_t crc = crc32(packet.first(packet.size() - kCrc));
        std::memcpy(packet.last(kCrc).data(), &crc, kCrc);
      }
    }
    checked(sendmmsg(own_.socket.get(), messages_.data(), unsigned(count_), 0), "send");
  }

 private:
  struct Train {
    iovec data;
    uint16_t segment;
    alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(uint16_t))> control;
  };

  void add_train(uint8_t*& next, uint16_t segment, size_t size) {
    Train& train = trains_[count_] = {{std::exchange(next, next + size), size}, segment};
    const msghdr& message = messages_[count_++].msg_hdr = {destination_.data(),
                                                           SocketAddress::size(),
                                                           &train.data,
                                                           1,
                                                           train.control.data(),
                                                           train.control.size(),
                                                           0};
    auto* const header = static_cast<cmsghdr*>(message.msg_control);
    header->cmsg_len = CMSG_LEN(sizeof segment);
    header->cmsg_level = SOL_UDP;
    header->cmsg_type = UDP_SEGMENT;
    std::memcpy(CMSG_DATA(header), &segment, sizeof segment);
  }

  Endpoint own_{SOCK_DGRAM, net::IpAddress::any_v4()};
  SocketAddress destination_;
  std::vector<uint8_t> memory_ = std::vector<uint8_t>(kBurst * kPayload, 1);
  std::vector<uint8_t> wire_ = std::vector<uint8_t>(kBurst * (kOtherSize + kReth));
  std::vector<Train> trains_{kBurst};
  std::array<mmsghdr, kBurst> messages_{};
  size_t count_ = 0;
};

class Receiver {
 public:
  Receiver(const Endpoint& own, Message message) : own_(own), message_(message) {
    own.set(SOL_UDP, UDP_GRO, 1);
    own.set(SOL_SOCKET, SO_RCVBUF, kSocketBuffer);
    for (size_t index = 0; index < kBatch; ++index) {
      parts_[index] = {&buffers_[index * kLongestTrain], kLongestTrain};
      messages_[index].msg_hdr = {.msg_iov = &parts_[index], .msg_iovlen = 1};
    }
    if (!message.is_read) return;
    messages_.front().msg_hdr.msg_name = sender_.data();
    messages_.front().msg_hdr.msg_namelen = SocketAddress::size();
  }

  /// Returns the number of packets.
  size_t receive_burst() {
    const size_t before = packets_;
    const int count = recvmmsg(own_.socket.get(), messages_.data(), kBatch, MSG_DONTWAIT, nullptr);
    for (size_t index = 0; index < size_t(std::max(count, 0)); ++index) {
      Reader in({&buffers_[index * kLongestTrain], messages_[index].msg_len});
      while (in.remaining() % kOtherSize != 0) place(in.take(message_.long_size()));
      while (in.remaining() != 0) place(in.take(kOtherSize));
    }
    if (message_.is_read) request_reads(packets_ / kBurst - before / kBurst);
    return packets_ - before;
  }

 private:
  static constexpr size_t kBatch = 8;
  static constexpr size_t kLongestTrain = 64 << 10;

  void request_reads(size_t count) {
    const std::array<uint8_t, kRequestSize> request{};
    for (; count != 0; --count) {
      checked(sendto(own_.socket.get(), request.data(), request.size(), 0, sender_.data(),
                     SocketAddress::size()),
              "send");
    }
  }

  void place(Bytes packet) {
    const uint32_t crc = crc32(packet.first(packet.size() - kCrc));
    if (std::memcmp(packet.last(kCrc).data(), &crc, kCrc) != 0) refuse(EIO, "a CRC is wrong");
    std::memcpy(&memory_[packets_++ % kBurst * kPayload], packet.last(kPayload + kCrc).data(),
                kPayload);
  }

  const Endpoint& own_;
  Message message_;
  SocketAddress sender_;
  std::vector<uint8_t> memory_ = std::vector<uint8_t>(kBurst * kPayload);
  std::vector<uint8_t> buffers_ = std::vector<uint8_t>(kBatch * kLongestTrain);
  std::array<iovec, kBatch> parts_{};
  std::array<mmsghdr, kBatch> messages_{};
  size_t packets_ = 0;
};

// The window of WRITEs opens through memory, so not even ACKs are paid for.
double measure(pid_t peer, const std::string& address, Message message, Duration length) {
  const Endpoint own(SOCK_DGRAM, net::IpAddress::parse(address).value());
  Receiver receiver(own, message);
  enter_network_of(peer);
  Sender sender(own, message);
  alignas(64) std::atomic<uint64_t> received = 0;
  const std::jthread sending = on_other_core([&](const std::stop_token& stop) {
    for (uint64_t sent = 0, answered = 0; !stop.stop_requested();) {
      if (sent + kBurst > answered + kWindow) {
        answered = message.is_read ? answered + kBurst * sender.take_requests() : received.load();
        continue;
      }
      sender.send_burst();
      sent += kBurst;
    }
  });
  for (const Time end = Clock::now() + length; Clock::now() < end;) {
    if (const size_t packets = receiver.receive_burst()) received += packets;
  }
  return gigabits_per_second(received * kPayload, length);
}

}  // namespace
}  // namespace softrnic::bench

int main(int argc, char** argv) try {
  using namespace softrnic::bench;
  const std::map<std::string, Message> messages{{"short-between-hosts", {4}},
                                                {"long-between-hosts", {kBurst}},
                                                {"reads-between-hosts", {kBurst, true}}};
  CLI::App app("Measures the kernel's UDP with the trains of RoCE WRITEs or READs.");
  std::string name;
  app.add_option("TEST", name)->required()->check(CLI::IsMember(messages));
  pid_t peer = 0;
  app.add_option("--peer", peer, "A process of the sender's host")->required();
  std::string address;
  app.add_option("--address", address, "The receiver's address")->required();
  double seconds = 1;
  app.add_option("--seconds", seconds)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  fmt::print("{:.3f}\n", measure(peer, address, messages.at(name), from_seconds(seconds)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_trains: %s\n", error.what());
  return 1;
}
