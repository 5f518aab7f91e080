#include "tests/check/iwarp_script.hpp"

#include <random>

#include "stack/net/frame.hpp"

namespace softrnic::test {
namespace {

using ddp::Opcode;
using namespace net::tcp;

template <typename Fields>
std::vector<uint8_t> payload_of(const Fields& fields) {
  std::vector<uint8_t> payload(Fields::kSize);
  Writer out(payload);
  fields.write(out);
  return payload;
}

std::vector<uint8_t> fpdu_of(const Ulpdu& ulpdu, mpa::Framer& framer) {
  const size_t size = ulpdu.size() + ulpdu.payload.size();
  std::vector<uint8_t> wire(framer.wire_size(size));
  Writer out(mpa::Framer::ulpdu_room(wire, size));
  ddp::write_header(out, ulpdu);
  out.bytes(ulpdu.payload);
  framer.seal(wire, size);
  return wire;
}

}  // namespace

TcpRecorder::TcpRecorder(uint16_t client_port) : client_port_(client_port) {
  send(true, {}, kSyn);
  send(false, {}, kSyn | kAck);
  send(true, {});
}

void TcpRecorder::send(bool from_client, Bytes payload, uint8_t flags) {
  const std::array<net::IpAddress, 2> addresses{
      net::IpAddress(std::array<uint8_t, 4>{192, 0, 2, 2}),
      net::IpAddress(std::array<uint8_t, 4>{192, 0, 2, 1})};
  const std::array<uint16_t, 2> ports{9999, client_port_};
  const Header header{ports[from_client],
                      ports[!from_client],
                      next_[from_client],
                      next_[!from_client],
                      flags,
                      window};
  const net::Datagram datagram{{addresses[from_client], addresses[!from_client]},
                               uint16_t(tape.frames.size())};
  const size_t size = header.size() + payload.size();
  std::vector<uint8_t> frame(net::kEthernetHeaderSize + net::kIpv4HeaderSize + size);
  Writer out(frame);
  net::write_ethernet(out, {.type = net::EtherType::kIpv4});
  net::write_ip(out, datagram, net::Protocol::kTcp, size);
  write_segment(out, datagram.flow, header, payload);
  next_[from_client] += Segment{header, payload}.length();
  tape.frames.push_back({1s + 100us * int64_t(tape.frames.size()), frame});
}

IwarpScript::IwarpScript(const mpa::Options& options)
    : request(make_request(options, {4, 4}, {})), reply(make_reply(options, request, {4, 4}, {})) {
  std::mt19937 random(1);
  const auto add_data = [&](ddp::Header header, bool from_initiator, size_t length) {
    for (size_t left = length; left != 0;) {
      std::vector<uint8_t> payload(std::min<size_t>(left, 1400));
      std::ranges::generate(payload, [&] { return uint8_t(random()); });
      left -= payload.size();
      header.last = left == 0;
      ulpdus.push_back({header, from_initiator, payload});
      header.offset += payload.size();
    }
  };
  uint32_t msn = 0;
  for (const uint32_t length : {61U, 4000U, 3U}) {
    add_data({.opcode = Opcode::kSend, .msn = ++msn}, true, length);
    add_data({.opcode = Opcode::kWrite, .stag = 0x100, .offset = 0x5000}, true, length);
    ulpdus.push_back({{.opcode = Opcode::kReadRequest, .msn = msn},
                      true,
                      payload_of(ddp::ReadRequest{0x200, 0x6000, length, 0x100, 0x5000})});
    add_data({.opcode = Opcode::kReadResponse, .stag = 0x200, .offset = 0x6000}, false, length);
  }
  ulpdus.push_back({{.opcode = Opcode::kAtomicRequest, .msn = ++msn},
                    true,
                    payload_of(ddp::AtomicRequest{.id = 9, .stag = 0x100})});
  ulpdus.push_back({{.opcode = Opcode::kAtomicResponse, .msn = 1},
                    false,
                    payload_of(ddp::AtomicResponse{9, 0})});
}

Ulpdu& IwarpScript::find(Opcode opcode, int skip) {
  return *std::ranges::find_if(
      ulpdus, [&](const Ulpdu& one) { return one.opcode == opcode && skip-- == 0; });
}

Tape IwarpScript::tape(size_t segment_size, bool packed) {
  TcpRecorder tcp;
  tcp.send(true, build_startup(request));
  tcp.send(false, build_startup(reply));
  const mpa::Agreement agreement(request, reply);
  std::array framers{mpa::Framer(agreement.framing_from(mpa::Role::kResponder)),
                     mpa::Framer(agreement.framing_from(mpa::Role::kInitiator))};
  std::vector<uint8_t> unsent;
  for (auto ulpdu = ulpdus.begin(); ulpdu != ulpdus.end(); ++ulpdu) {
    const bool from = ulpdu->from_initiator;
    const std::vector<uint8_t> wire = fpdu_of(*ulpdu, framers[from]);
    unsent.insert(unsent.end(), wire.begin(), wire.end());
    ulpdu->frame = tcp.tape.frames.size() + (unsent.size() - 1) / segment_size + 1;
    if (packed && ulpdu + 1 != ulpdus.end() && ulpdu[1].from_initiator == from) continue;
    for (Reader rest(unsent); rest.remaining() != 0;) {
      tcp.send(from, rest.take(std::min(segment_size, rest.remaining())));
    }
    unsent.clear();
  }
  tcp.send(true, {}, kFin | kAck);
  tcp.send(false, {}, kFin | kAck);
  tcp.send(true, {});
  return tcp.tape;
}

}  // namespace softrnic::test
