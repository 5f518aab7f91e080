// Whole endpoints on a simulated network, and the words that tests use for them.
#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "rocev2/engine.hpp"
#include "stack/link/datagram_task.hpp"
#include "stack/link/fault_spec.hpp"
#include "stack/link/simulated_network.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::test {

using link::SimulatedNetwork;
using roce::Opcode;
using roce::Psn;

inline constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

net::IpAddress ip(const char* text);

/// A send work request that owns its scatter/gather list.
struct Work {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> list;
  uint64_t remote_address = 0;
  uint32_t rkey = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  uint32_t immediate = 0;
  uint64_t compare_or_add = 0;
  uint64_t swap = 0;
};

struct HostOptions {
  size_t receive_packets = 1024;
  uint8_t qpn_prefix = 7;
  std::optional<link::FaultSpec> fault;
};

/// One engine with a PD, a CQ, a QP, and a registered buffer of random bytes at iova kBase.
class Host {
 public:
  static constexpr uint64_t kBase = 0x1000'0000;
  static constexpr size_t kSize = 2 << 20;

  Host(SimulatedNetwork& network, const char* own_address, const HostOptions& options = {});

  rdma::QueuePair& add_qp(rdma::CompletionQueue* completions = nullptr);
  /// Takes `qp` from RESET to `state`, with `attributes`.
  void bring_up(rdma::QueuePair& pair, const net::IpAddress& peer, uint32_t peer_qp,
                ibv_qp_state state = IBV_QPS_RTS);
  void move_to(ibv_qp_state state);

  ibv_sge sge(size_t offset, uint32_t length) const {
    return {kBase + offset, length, region->key()};
  }
  Bytes bytes(size_t offset, size_t length) const { return Bytes(memory).subspan(offset, length); }
  uint64_t& word(size_t offset) { return *reinterpret_cast<uint64_t*>(&memory[offset]); }

  /// Each returns 0 or the errno. Work requests are numbered from 1, sends and receives together.
  int post(Work work, rdma::QueuePair* pair = nullptr);
  int post_receive(std::vector<ibv_sge> list);
  std::vector<ibv_wc> completions();

  net::IpAddress address;
  std::mt19937 random;
  /// Taken, while any are left, in place of random QP numbers.
  std::deque<uint32_t> next_numbers;
  Counters counters;
  rdma::Port port;
  std::unique_ptr<link::Link> link;
  roce::Engine engine;
  link::DatagramTask task;
  rdma::KeyTable keys;
  rdma::ProtectionDomain domain{keys};
  std::vector<uint8_t> memory;
  std::optional<rdma::MemoryRegion> region;
  int notifications = 0;
  std::vector<ibv_event_type> events;
  rdma::CompletionQueue cq;
  ibv_qp_attr attributes{};
  std::deque<rdma::QueuePair> pairs;
  rdma::QueuePair& qp;

 private:
  uint64_t next_id_ = 1;
};

/// A packet that was sent.
struct Seen : roce::Headers {
  const Host* from = nullptr;
  size_t payload_size = 0;
  Time time;
};

/// `a` and `b`, whose QPs a test joins with `connect` once it has set their attributes.
class Pair {
 public:
  explicit Pair(const HostOptions& a_options = {}, const HostOptions& b_options = {});

  void connect();
  void run() { ASSERT_TRUE(network.run_until_idle()); }

  /// Work for `a`, from its offset `local` to or from `b`'s offset `remote`.
  Work work(ibv_wr_opcode opcode, uint32_t length, size_t local = 0, size_t remote = 0) const;

  /// Loses the next packet with this opcode, after letting `skip` of them pass.
  void drop_next(Opcode opcode, int skip = 0);
  /// Sends a packet of the test's own making to `to`'s QP, as if from its peer.
  void inject(Host& to, roce::Headers headers, size_t payload_size = 0);
  SimulatedNetwork::Packet forge(const Host& to, const roce::Headers& headers,
                                 size_t payload_size) const;

  std::vector<Seen> sent_by(const Host& host) const;
  std::vector<Opcode> opcodes_of(const Host& host) const;

  SimulatedNetwork network;
  Host a;
  Host b;
  /// Returning true loses the packet.
  std::function<bool(const Seen&)> lose = [](const Seen&) { return false; };

 private:
  std::vector<Seen> seen_;
};

class RcPair : public testing::Test, public Pair {};

MATCHER_P(HasStatus, status, "") {
  *result_listener << "wr_id " << arg.wr_id << " has status " << arg.status;
  return arg.status == status;
}
inline auto Succeeded() { return HasStatus(IBV_WC_SUCCESS); }
inline auto Flushed() { return HasStatus(IBV_WC_WR_FLUSH_ERR); }

MATCHER_P2(IsAcknowledge, syndrome, psn, "") {
  *result_listener << "syndrome " << int(arg.syndrome.byte()) << ", PSN " << arg.psn.value();
  return arg.opcode == Opcode::kAck && arg.syndrome == syndrome && arg.psn == Psn(uint32_t(psn));
}

inline bool same(Bytes left, Bytes right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end());
}

}  // namespace softrnic::test
