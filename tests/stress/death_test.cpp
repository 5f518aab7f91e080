// What a program sees when the process at the other end dies, or stops for a while.

#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/verbs/connected.hpp"

namespace softrnic::test {
namespace {

// The other process. The library's state does not survive a plain fork.
TEST(DISABLED_Peer, ConnectsAndWaits) {
  const EventChannel events;
  const auto id = events.resolve(own_address(), uint16_t(std::stoi(std::getenv("TEST_PORT"))));
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  require(rdma_create_qp(id.get(), nullptr, &init) == 0, "rdma_create_qp");
  rdma_conn_param parameters{.responder_resources = 4, .initiator_depth = 4, .retry_count = 7};
  rdma_connect(id.get(), &parameters);
  while (true) events.next();
}

class WithPeer : public Connected {
 protected:
  void connect_to_peer(uint8_t ack_timeout) {
    setenv("TEST_PORT", std::to_string(port_of(listener)).c_str(), 1);
    peer = fork();
    if (peer == 0) {
      execl("/proc/self/exe", "peer", "--gtest_also_run_disabled_tests",
            "--gtest_filter=DISABLED_Peer.*", nullptr);
      _exit(1);
    }
    server = own_id(events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    require(rdma_set_option(server.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout,
                            sizeof ack_timeout) == 0,
            "rdma_set_option");
    require(rdma_create_qp_ex(server.get(), &server_init) == 0, "rdma_create_qp_ex");
    require(rdma_accept(server.get(), &parameters) == 0, "rdma_accept");
    events.expect(RDMA_CM_EVENT_ESTABLISHED);
    ASSERT_EQ(run(server, {.opcode = IBV_WR_RDMA_READ}), IBV_WC_SUCCESS);
  }

  /// They stay outstanding, on either transport.
  void stop_peer_and_post_three_reads() {
    kill(peer, SIGSTOP);
    waitpid(peer, nullptr, WUNTRACED);
    for (uint64_t id = 0; id < 3; ++id) {
      ibv_send_wr read{.wr_id = id, .opcode = IBV_WR_RDMA_READ};
      ibv_send_wr* bad = nullptr;
      ASSERT_EQ(ibv_post_send(server->qp, &read, &bad), 0);
    }
  }

  std::array<ibv_wc_status, 3> statuses() const {
    std::array<ibv_wc_status, 3> all{};
    for (size_t id = 0; id < all.size(); ++id) {
      const ibv_wc completion = await(server_cq.get());
      EXPECT_EQ(completion.wr_id, id);
      all[id] = completion.status;
    }
    return all;
  }

  ~WithPeer() override {
    if (peer <= 0) return;
    kill(peer, SIGKILL);
    waitpid(peer, nullptr, 0);
  }

  pid_t peer = 0;
};

TEST_F(WithPeer, ItsDeathFailsTheOldestRequestAndFlushesTheRest) {
  connect_to_peer(14);
  stop_peer_and_post_three_reads();
  kill(peer, SIGKILL);
  // On iWARP the reset says nothing about any one request.
  EXPECT_THAT(statuses(),
              testing::ElementsAre(is_iwarp() ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR,
                                   IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR));
  EXPECT_EQ(events.next().type, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(WithPeer, AStopThatOutlastsATimeOutLosesNothing) {
  connect_to_peer(16);
  stop_peer_and_post_three_reads();
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  kill(peer, SIGCONT);
  EXPECT_THAT(statuses(), testing::Each(IBV_WC_SUCCESS));
}

}  // namespace
}  // namespace softrnic::test
