#include "tests/support/simulation.hpp"

#include <bit>

#include "stack/base/log.hpp"
#include "stack/link/fault_link.hpp"

namespace softrnic::test {
namespace {

std::unique_ptr<link::Link> make_link(SimulatedNetwork& network, const net::IpAddress& address,
                                      const HostOptions& options, Counters& counters) {
  auto link = network.attach(address, {.udp_port = roce::kUdpPort,
                                       .qpn_prefix = options.qpn_prefix,
                                       .receive_packets = options.receive_packets});
  if (!options.fault) return link;
  return std::make_unique<link::FaultLink>(std::move(link), *options.fault, counters);
}

}  // namespace

net::IpAddress ip(const char* text) { return net::IpAddress::parse(text).value(); }

Host::Host(SimulatedNetwork& network, const char* own_address, const HostOptions& options)
    : address(ip(own_address)),
      random(address.gid().back()),
      port{.interface = "sim0",
           .active = true,
           .ethernet_mtu = 9000,
           .active_mtu = IBV_MTU_4096,
           .gids = {net::IpAddress(), address}},
      link(make_link(network, address, options, counters)),
      engine(link->properties(), counters,
             [this] {
               if (next_numbers.empty()) return uint32_t(random());
               const uint32_t number = next_numbers.front();
               next_numbers.pop_front();
               return number;
             }),
      task(engine, *link),
      keys([this] { return uint32_t(random()); }),
      memory(kSize),
      cq(4096, {.completion = [this] { ++notifications; }}),
      qp(add_qp()) {
  set_log_level(LogLevel::kOff);
  network.add_task(task);
  for (size_t offset = 0; offset < kSize; offset += 8) word(offset) = random() * 0x9e3779b97f4a7c15;
  region.emplace(domain, memory, kBase, kAllRights);
  attributes.port_num = 1;
  attributes.qp_access_flags = kAllRights;
  attributes.path_mtu = IBV_MTU_1024;
  attributes.ah_attr.is_global = 1;
  attributes.ah_attr.port_num = 1;
  attributes.ah_attr.grh.sgid_index = 1;
  attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 4;
  attributes.min_rnr_timer = 12;
  attributes.timeout = 14;
  attributes.retry_cnt = attributes.rnr_retry = 7;
}

rdma::QueuePair& Host::add_qp(rdma::CompletionQueue* completions) {
  rdma::CompletionQueue& queue = completions != nullptr ? *completions : cq;
  return pairs.emplace_back(
      engine, rdma::QueuePair::Setup{IBV_QPT_RC,
                                     domain,
                                     queue,
                                     queue,
                                     {256, 256, 4, 4, 256},
                                     false,
                                     [this](ibv_event_type event) { events.push_back(event); }});
}

void Host::bring_up(rdma::QueuePair& pair, const net::IpAddress& peer, uint32_t peer_qp,
                    ibv_qp_state state) {
  attributes.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(peer.gid());
  attributes.dest_qp_num = peer_qp;
  const auto step = [&](ibv_qp_state next, int mask) {
    attributes.qp_state = next;
    if (next <= state) pair.modify(attributes, IBV_QP_STATE | mask, port);
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

void Host::move_to(ibv_qp_state state) { qp.modify({.qp_state = state}, IBV_QP_STATE, port); }

int Host::post(Work work, rdma::QueuePair* pair) {
  ibv_send_wr request{};
  request.wr_id = next_id_++;
  request.sg_list = work.list.data();
  request.num_sge = int(work.list.size());
  request.opcode = work.opcode;
  request.send_flags = work.flags;
  request.imm_data = work.immediate;
  if (work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {work.remote_address, work.compare_or_add, work.swap, work.rkey};
  } else {
    request.wr.rdma = {work.remote_address, work.rkey};
  }
  const auto refusal = (pair != nullptr ? *pair : qp).post(request);
  return refusal ? refusal->code : 0;
}

int Host::post_receive(std::vector<ibv_sge> list) {
  const auto refusal = qp.post(ibv_recv_wr{next_id_++, nullptr, list.data(), int(list.size())});
  return refusal ? refusal->code : 0;
}

std::vector<ibv_wc> Host::completions() {
  std::vector<ibv_wc> all(cq.capacity());
  all.resize(cq.pop(all));
  return all;
}

Pair::Pair(const HostOptions& a_options, const HostOptions& b_options)
    : a(network, "192.0.2.1", a_options), b(network, "192.0.2.2", b_options) {
  network.tap = [this](const SimulatedNetwork::Packet& sent) {
    roce::Packet packet;
    if (roce::parse_packet(sent.payload, packet)) return true;
    seen_.push_back({static_cast<const roce::Headers&>(packet),
                     sent.flow.source == a.address ? &a : &b, packet.payload.size(), sent.sent});
    return !lose(seen_.back());
  };
}

void Pair::connect() {
  a.attributes.rq_psn = b.attributes.sq_psn;
  b.attributes.rq_psn = a.attributes.sq_psn;
  a.bring_up(a.qp, b.address, b.qp.number());
  b.bring_up(b.qp, a.address, a.qp.number());
}

Work Pair::work(ibv_wr_opcode opcode, uint32_t length, size_t local, size_t remote) const {
  return {opcode, {a.sge(local, length)}, Host::kBase + remote, b.region->key()};
}

void Pair::drop_next(Opcode opcode, int skip) {
  lose = [opcode, skip](const Seen& packet) mutable {
    return packet.opcode == opcode && skip-- == 0;
  };
}

SimulatedNetwork::Packet Pair::forge(const Host& to, const roce::Headers& headers,
                                     size_t payload_size) const {
  SimulatedNetwork::Packet packet{
      {(&to == &a ? b : a).address, to.address, 49152, roce::kUdpPort},
      std::vector<uint8_t>(roce::packet_size(headers.opcode, payload_size), 0x5a),
      {}};
  roce::write_packet(packet.payload, headers, payload_size);
  roce::seal(packet.payload, packet.flow, 0);
  return packet;
}

void Pair::inject(Host& to, roce::Headers headers, size_t payload_size) {
  headers.destination_qp = to.qp.number();
  network.inject(forge(to, headers, payload_size));
}

std::vector<Seen> Pair::sent_by(const Host& host) const {
  std::vector<Seen> packets = seen_;
  std::erase_if(packets, [&](const Seen& packet) { return packet.from != &host; });
  return packets;
}

std::vector<Opcode> Pair::opcodes_of(const Host& host) const {
  std::vector<Opcode> opcodes;
  for (const Seen& packet : sent_by(host)) opcodes.push_back(packet.opcode);
  return opcodes;
}

}  // namespace softrnic::test
