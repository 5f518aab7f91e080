#include "tests/support/captures.hpp"

#include <pcap/pcap.h>

#include <array>
#include <memory>
#include <stdexcept>

#include "rocev2/packet.hpp"
#include "stack/net/frame.hpp"

namespace softrnic::test {

std::filesystem::path captures_directory() {
  const char* const chosen = std::getenv("SOFTRNIC_CAPTURES");
  return chosen != nullptr ? chosen : SOFTRNIC_SOURCE_DIR "/../shared/captures";
}

std::vector<Frame> read_frames(const std::filesystem::path& file) {
  std::array<char, PCAP_ERRBUF_SIZE> error{};
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture(
      pcap_open_offline(file.c_str(), error.data()), pcap_close);
  if (!capture) throw std::runtime_error(error.data());
  std::vector<Frame> frames;
  pcap_pkthdr header{};
  while (const u_char* const data = pcap_next(capture.get(), &header)) {
    frames.emplace_back(data, data + header.caplen);
  }
  return frames;
}

std::optional<net::Datagram> roce_datagram(const Frame& frame) {
  Reader in(frame);
  net::EthernetHeader ethernet;
  net::Datagram datagram;
  net::Protocol protocol{};
  if (net::parse_ethernet(in, ethernet) ||
      net::parse_ip(in.rest(), ethernet.type, datagram, protocol) ||
      protocol != net::Protocol::kUdp || net::parse_udp(datagram) ||
      datagram.flow.destination_port != roce::kUdpPort) {
    return std::nullopt;
  }
  return datagram;
}

}  // namespace softrnic::test
