// RoCE hosts on a simulated network, and a pair of them whose packets a test can see and lose.
#pragma once

#include <deque>
#include <random>

#include "rocev2/engine.hpp"
#include "stack/link/fault/fault_spec.hpp"
#include "stack/progress/datagram_task.hpp"
#include "tests/support/node.hpp"
#include "tests/support/simulated_network.hpp"

namespace softrnic::test {

using roce::Opcode;
using roce::Psn;

struct HostOptions {
  size_t receive_packets = 1024;
  uint8_t qpn_prefix = 7;
  std::optional<link::FaultSpec> fault;
  ibv_qp_type qp_type = IBV_QPT_RC;
  uint32_t widening = 1;
};

struct RoceStack {
  RoceStack(SimulatedNetwork& network, const net::IpAddress& own, const HostOptions& options);

  std::mt19937 engine_random;
  /// While any of these are left, the engine takes them in place of random QP numbers.
  std::deque<uint32_t> next_numbers;
  Counters counters;
  std::unique_ptr<link::Link> link;
  roce::Engine engine;
  link::DatagramTask<roce::Engine> task;
};

class Host : public RoceStack, public Node {
 public:
  Host(SimulatedNetwork& network, const char* own_address, const HostOptions& options = {});

  /// Takes `pair` from RESET to `state`, with `attributes`.
  void bring_up(rdma::QueuePair& pair, const net::IpAddress& peer, uint32_t peer_qp,
                ibv_qp_state state = IBV_QPS_RTS);

  ibv_qp_attr attributes{};
};

/// A packet that was sent.
struct Seen : roce::Headers {
  const Host* from = nullptr;
  size_t payload_size = 0;
  Time time;
};

/// Two hosts, whose QPs a test joins with `connect` once it has set their attributes.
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
  /// The network loses each packet for which this returns true.
  std::function<bool(const Seen&)> lose = [](const Seen&) { return false; };

 private:
  std::vector<Seen> seen_;
};

class RcPair : public testing::Test, public Pair {};

MATCHER_P2(IsAcknowledge, syndrome, psn, "") {
  *result_listener << "syndrome " << int(arg.syndrome.byte()) << ", PSN " << arg.psn.value();
  return arg.opcode == Opcode::kAck && arg.syndrome == syndrome && arg.psn == Psn(uint32_t(psn));
}

}  // namespace softrnic::test
