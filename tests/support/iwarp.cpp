#include "tests/support/iwarp.hpp"

#include "stack/net/frame.hpp"
#include "stack/net/tcp/segment.hpp"
#include "tests/support/captures.hpp"

namespace softrnic::test {

Buffer ulpdu_of(const ddp::Header& header, Bytes payload) {
  Buffer ulpdu(header.size() + payload.size());
  Writer out(ulpdu);
  ddp::write_header(out, header);
  out.bytes(payload);
  return ulpdu;
}

void RawPeer::send(Bytes bytes) const {
  Writer(stream->reserve(bytes.size())).bytes(bytes);
  stream->commit();
}

Buffer RawPeer::frame(Bytes ulpdu) {
  Buffer wire(framer_.wire_size(ulpdu.size()));
  Writer(mpa::Framer::ulpdu_room(wire, ulpdu.size())).bytes(ulpdu);
  framer_.seal(wire, ulpdu.size());
  return wire;
}

std::optional<mpa::StartupFrame> RawPeer::startup(mpa::Role sender) const {
  Reader in(received);
  mpa::StartupFrame frame;
  return mpa::parse_startup(in, sender, frame) ? std::nullopt : std::optional(frame);
}

std::vector<Message> RawPeer::messages(mpa::Role sender) const {
  Reader in(received);
  mpa::StartupFrame frame;
  std::vector<Message> all;
  if (mpa::parse_startup(in, sender, frame)) return all;
  mpa::Deframer deframer({});
  while (const auto fpdu = deframer.next(in)) {
    ddp::Segment segment;
    EXPECT_EQ(fpdu->fault, mpa::FpduFault::kNone);
    EXPECT_EQ(ddp::parse_segment(fpdu->ulpdu, segment), std::nullopt);
    all.push_back({static_cast<const ddp::Header&>(segment),
                   {segment.payload.begin(), segment.payload.end()}});
  }
  return all;
}

IwarpPair::IwarpPair(const ddp::Options& a_options, const ddp::Options& b_options)
    : a(clock, pipes, "192.0.2.1", a_options), b(clock, pipes, "192.0.2.2", b_options) {
  listener.listen();
  b.move_to(IBV_QPS_INIT);
}

void IwarpPair::connect() {
  client.connect(a, b.address, depths());
  settle();
  accept();
}

CmUser& IwarpPair::accept(rdma::ConnectionParameters parameters) {
  CmUser& server = *listener.requests.at(listener.requests.size() - 1);
  server.bring_up(b, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
  parameters.qp_number = b.qp.number();
  server.connector->accept(b.port, parameters);
  settle();
  return server;
}

RawPeer& IwarpPair::dial() {
  RawPeer& peer = raw_peers.emplace_back(pipes.bind({{ip("192.0.2.3")}}));
  peer.stream->connect({b.address, CmUser::kPort});
  settle();
  return peer;
}

RawPeer& IwarpPair::connect_raw(const mpa::StartupFrame& request) {
  RawPeer& peer = dial();
  peer.send(mpa::build_startup(request));
  settle();
  accept();
  return peer;
}

std::vector<std::array<Buffer, 2>> read_tcp_streams(const std::filesystem::path& file) {
  namespace tcp = net::tcp;
  struct Direction {
    size_t connection;
    bool is_reply;
    tcp::Sequence next;
  };
  std::vector<std::array<Buffer, 2>> streams;
  std::map<std::pair<uint16_t, uint16_t>, Direction> by_ports;
  for (const Frame& frame : read_frames(file)) {
    Reader in(frame);
    net::EthernetHeader ethernet;
    net::Datagram packet;
    net::Protocol protocol{};
    tcp::Segment segment;
    if (net::parse_ethernet(in, ethernet) ||
        net::parse_ip(in.rest(), ethernet.type, packet, protocol) ||
        protocol != net::Protocol::kTcp || tcp::parse_segment(packet.payload, segment)) {
      continue;
    }
    const tcp::Header& header = segment.header;
    const std::pair ports(header.source_port, header.destination_port);
    if (header.has(tcp::kSyn)) {
      const bool is_reply = header.has(tcp::kAck);
      if (!is_reply) streams.emplace_back();
      by_ports[ports] = {streams.size() - 1, is_reply, header.sequence + size_t{1}};
    }
    Direction& direction = by_ports.at(ports);
    const int32_t old = direction.next - header.sequence;
    if (old < 0 || size_t(old) >= segment.payload.size()) continue;
    Buffer& stream = streams[direction.connection][direction.is_reply ? 1 : 0];
    stream.insert(stream.end(), segment.payload.begin() + old, segment.payload.end());
    direction.next = header.sequence + segment.payload.size();
  }
  return streams;
}

}  // namespace softrnic::test
