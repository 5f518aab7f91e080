// Completion channels and async events.

#include <fcntl.h>

#include <atomic>
#include <thread>

#include "tests/verbs/loopback.hpp"

namespace softrnic::test {
namespace {

TEST_F(Verbs, AnEventComesWithoutAnyPolling) {
  post_receive();
  ASSERT_EQ(ibv_req_notify_cq(server_cq.get(), 0), 0);
  ASSERT_EQ(post(IBV_WR_SEND), 0);
  ASSERT_TRUE(readable(channel->fd, kPatience));
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), 0);
  EXPECT_EQ(cq, server_cq.get());
  ibv_ack_cq_events(cq, 1);

  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  EXPECT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Verbs, SolicitedOnlyWaitsForTheFlag) {
  ASSERT_EQ(ibv_req_notify_cq(server_cq.get(), 1), 0);
  for (const unsigned flags : {0U, unsigned{IBV_SEND_SOLICITED}}) {
    post_receive();
    ASSERT_EQ(post(IBV_WR_SEND, 8, flags), 0);
    await(server_cq.get());
    EXPECT_EQ(readable(channel->fd), flags != 0);
  }
  server.reset();
  server_cq.reset();
  EXPECT_FALSE(readable(channel->fd)) << "a destroyed CQ's event is withdrawn";
}

TEST_F(Verbs, AnAccessErrorIsAnAsyncEventThatHoldsItsQpUntilAcknowledged) {
  ASSERT_EQ(post(IBV_WR_RDMA_WRITE, 8, 0, 1), 0);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(device.context.get(), &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, server.get());
  EXPECT_EQ(await(client_cq.get()).status, IBV_WC_REM_ACCESS_ERR);

  std::atomic<bool> acknowledged = false;
  const std::jthread late([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    acknowledged = true;
    ibv_ack_async_event(&event);
  });
  server.reset();
  EXPECT_TRUE(acknowledged);
}

TEST_F(Verbs, ACqOverflowIsReported) {
  for (int index = 0; index <= client_cq->cqe; ++index) ASSERT_EQ(post(IBV_WR_RDMA_WRITE), 0);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(device.context.get(), &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.element.cq, client_cq.get());
  ibv_ack_async_event(&event);
  std::vector<ibv_wc> completions(100);
  EXPECT_EQ(ibv_poll_cq(client_cq.get(), 100, completions.data()), client_cq->cqe);
  EXPECT_LT(ibv_poll_cq(client_cq.get(), 1, completions.data()), 0);
}

TEST_F(Verbs, NoPostOrPollIsACancellationPointEvenWithAnEventOrAFailure) {
  post_receive();
  ASSERT_EQ(ibv_req_notify_cq(server_cq.get(), 0), 0);
  const auto on_demand =
      own(ibv_reg_mr(device.pd.get(), memory.data(), memory.size(), unsigned{IBV_ACCESS_ON_DEMAND}),
          ibv_dereg_mr, "ibv_reg_mr");
  std::vector<ibv_wc_status> statuses;
  std::thread([&] {
    pthread_cancel(pthread_self());
    const auto complete = [&](int refusal) {
      ibv_wc completion{};
      while (refusal == 0 && ibv_poll_cq(client_cq.get(), 1, &completion) == 0) {
      }
      if (refusal == 0) statuses.push_back(completion.status);
    };
    complete(post(IBV_WR_SEND, sge_of(*on_demand, 0, 4096), 0, 0));
    for (int round = 0; round < 100; ++round) complete(post(IBV_WR_RDMA_READ));
    complete(post(IBV_WR_RDMA_WRITE, 8, 0, 1));
  }).join();
  std::vector<ibv_wc_status> expected(101, IBV_WC_SUCCESS);
  expected.push_back(IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(statuses, expected);
}

TEST_F(Verbs, AThreadCanBeCancelledWhileItWaits) {
  pthread_t waiter{};
  const auto wait = [](void* argument) -> void* {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    ibv_get_cq_event(static_cast<ibv_comp_channel*>(argument), &cq, &context);
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&waiter, nullptr, wait, channel.get()), 0);
  pthread_cancel(waiter);
  void* result = nullptr;
  pthread_join(waiter, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);
  EXPECT_TRUE(works());
}

}  // namespace
}  // namespace softrnic::test
