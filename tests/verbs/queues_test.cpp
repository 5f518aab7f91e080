// SRQs, resizing, and the extended QP and CQ interfaces, on either transport.

#include <fcntl.h>

#include <chrono>
#include <random>

#include "tests/verbs/connected.hpp"

namespace softrnic::test {
namespace {

class Queues : public Connected {
 protected:
  ibv_srq* share_receives(uint32_t depth) {
    ibv_srq_init_attr init{.attr = {depth, 1}};
    return server_init.srq = keep(ibv_create_srq(pd.get(), &init), ibv_destroy_srq);
  }

  uint64_t send_one() {
    EXPECT_EQ(run(IBV_WR_SEND, 5000), IBV_WC_SUCCESS);
    return await(server_cq.get()).wr_id;
  }

  ibv_qp_ex* connect_extended(uint64_t operations) {
    client_init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    client_init.send_ops_flags = operations;
    connect();
    return ibv_qp_to_qp_ex(client->qp);
  }
};

TEST_F(Queues, ASlotIsFreeOnlyOnceItsCompletionOrALaterOneIsPolled) {
  client_init.sq_sig_all = 0;
  connect();
  const auto post = [&](unsigned flags) {
    ibv_send_wr request{.opcode = IBV_WR_SEND, .send_flags = flags};
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(client->qp, &request, &bad);
  };
  ibv_recv_wr receive{};
  ibv_recv_wr* bad = nullptr;
  for (int round = 0; round < 3; ++round) {
    for (int count = 1; count <= 8; ++count) {
      ASSERT_EQ(ibv_post_recv(server->qp, &receive, &bad), 0);
      ASSERT_EQ(post(count == 8 ? IBV_SEND_SIGNALED : 0), 0);
    }
    for (int count = 0; count < 8; ++count)
      ASSERT_EQ(await(server_cq.get()).status, IBV_WC_SUCCESS);
    EXPECT_EQ(post(0), ENOMEM);
    ASSERT_EQ(await(client_cq.get()).status, IBV_WC_SUCCESS);
  }
  for (int count = 0; count < 8; ++count) {
    ASSERT_EQ(ibv_post_recv(server->qp, &receive, &bad), 0);
    ASSERT_EQ(run(client, {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}),
              IBV_WC_SUCCESS);
  }
  ASSERT_EQ(run(client, {.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_post_recv(server->qp, &receive, &bad), ENOMEM);
}

// After enough batches, most posts take a short cut, from which any unusual request must turn back.
TEST_F(Queues, ALongStreamOfWritesTakesAndRefusesWhatSinglePostsWould) {
  constexpr uint32_t kDepth = 70;
  client_init.sq_sig_all = 0;
  client_init.cap = {kDepth, 8, 2, 2, 8};
  connect();
  std::mt19937 random(1);
  const auto post = [&](ibv_send_wr* request) {
    ibv_send_wr* bad = nullptr;
    const int error = ibv_post_send(client->qp, request, &bad);
    EXPECT_EQ(bad, error != 0 ? request : nullptr);
    return error;
  };
  const auto write = [&](size_t index, unsigned flags) {
    const auto kind = random() % 16;
    std::array list{sge_of(*region, 8 * index, kind == 0 ? 3 : 8),
                    sge_of(*region, 8 * index + 3, 5)};
    ibv_send_wr request{index,
                        nullptr,
                        list.data(),
                        kind == 0 ? 2 : 1,
                        IBV_WR_RDMA_WRITE,
                        flags | (kind == 1 ? unsigned{IBV_SEND_INLINE} : 0)};
    request.wr.rdma = {target(8 * index), region->rkey};
    ibv_send_wr wrong = request;
    wrong.send_flags |= IBV_SEND_IP_CSUM;
    EXPECT_TRUE(kind != 2 || post(&wrong) == EINVAL);
    EXPECT_TRUE(kind != 3 || post(nullptr) == 0);
    return post(&request);
  };
  for (int round = 0; round < 400; ++round) {
    std::generate_n(memory.begin(), 8 * kDepth, [&] { return uint8_t(random()); });
    const size_t count = client_init.cap.max_send_wr;
    for (size_t index = 0; index < count; ++index)
      ASSERT_EQ(write(index, index == 2 || index + 1 == count ? IBV_SEND_SIGNALED : 0), 0);
    ASSERT_EQ(write(0, 0), ENOMEM);
    ASSERT_EQ(await(client_cq.get()).wr_id, 2);
    ASSERT_EQ(await(client_cq.get()).wr_id, count - 1);
    ASSERT_EQ(run(client, {.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED}),
              IBV_WC_SUCCESS);
    ASSERT_TRUE(std::equal(&memory[0], &memory[8 * count], &memory[kTarget])) << round;
  }
  for (size_t index = 0; index < 12; ++index) {
    ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
    ASSERT_EQ(index == 8 ? ibv_modify_qp(client->qp, &error, IBV_QP_STATE) : 0, 0);
    ASSERT_EQ(write(index, 0), 0);
  }
  ibv_wc completion{};
  while (completion.wr_id != 11) {
    completion = await(client_cq.get());
    ASSERT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
  }
}

TEST_F(Queues, AnSrqGrowsKeepsItsOrderAndReportsItsLimitOnce) {
  ibv_srq* const srq = share_receives(2);
  connect();
  for (const uint64_t id : {1U, 2U}) post_receive(id);
  ibv_srq_attr attributes{.max_wr = 1};
  EXPECT_EQ(ibv_modify_srq(srq, &attributes, IBV_SRQ_MAX_WR), EINVAL);
  attributes = {.max_wr = 3, .srq_limit = 2};
  ASSERT_EQ(ibv_modify_srq(srq, &attributes, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
  post_receive(3);

  EXPECT_EQ(send_one(), 1);
  EXPECT_FALSE(readable(context->async_fd));
  EXPECT_EQ(send_one(), 2);
  EXPECT_EQ(next_async_event(), IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(send_one(), 3);
  EXPECT_FALSE(readable(context->async_fd));
  ASSERT_EQ(ibv_query_srq(srq, &attributes), 0);
  EXPECT_THAT(attributes, testing::FieldsAre(3, 1, 0));
  EXPECT_EQ(ibv_destroy_srq(srq), EBUSY);
}

TEST_F(Queues, AFailedQpLeavesTheSrqsReceivesToOthers) {
  share_receives(2);
  connect();
  post_receive();
  ibv_recv_wr own_receive{};
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_recv(server->qp, &own_receive, &bad), EINVAL);
  ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
  ASSERT_EQ(ibv_modify_qp(server->qp, &failed, IBV_QP_STATE), 0);
  EXPECT_EQ(next_async_event(), IBV_EVENT_QP_LAST_WQE_REACHED);
  ibv_wc none{};
  EXPECT_EQ(ibv_poll_cq(server_cq.get(), 1, &none), 0);
}

TEST_F(Queues, ACqKeepsItsCompletionsWhenResized) {
  connect();
  for (const uint64_t id : {1U, 2U, 3U}) {
    post_receive(id);
    ASSERT_EQ(run(IBV_WR_SEND, 8), IBV_WC_SUCCESS);
  }
  ASSERT_EQ(run(IBV_WR_RDMA_READ, 0), IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_resize_cq(server_cq.get(), 2), EINVAL);
  ASSERT_EQ(ibv_resize_cq(server_cq.get(), 1000), 0);
  EXPECT_GE(server_cq->cqe, 1000);
  for (const uint64_t id : {1U, 2U, 3U}) EXPECT_EQ(await(server_cq.get()).wr_id, id);
}

TEST_F(Queues, ABatchIsPostedWholeOrNotAtAll) {
  ibv_qp_ex* const qp = connect_extended(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ);
  const auto begin_with_write = [&](uint8_t value) {
    ibv_wr_start(qp);
    qp->wr_id = value;
    ibv_wr_rdma_write(qp, region->rkey, target(value));
    ibv_wr_set_inline_data(qp, &value, 1);
  };
  begin_with_write(1);
  ibv_wr_abort(qp);

  begin_with_write(2);
  for (int count = 0; count < 8; ++count) {
    ibv_wr_rdma_write(qp, region->rkey, target());
    ibv_wr_set_sge_list(qp, 0, nullptr);
  }
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);

  begin_with_write(3);
  qp->wr_id = 4;
  ibv_wr_rdma_read(qp, region->rkey, target());
  ibv_wr_set_sge(qp, region->lkey, sge_of(*region, 0, 0).addr, 4);
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  for (const uint64_t id : {3U, 4U}) EXPECT_EQ(await(client_cq.get()).wr_id, id);
  EXPECT_THAT(std::span(memory).first(4), testing::ElementsAre(0, 0, 0, 3));
}

TEST_F(Queues, AnExtendedCqStampsEachCompletion) {
  ibv_cq_init_attr_ex init{.cqe = 4,
                           .wc_flags = IBV_WC_EX_WITH_BYTE_LEN |
                                       IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                       IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
  ibv_cq_ex* const cq = ibv_create_cq_ex(context, &init);
  server_init.recv_cq = keep(ibv_cq_ex_to_cq(cq), ibv_destroy_cq);
  connect();
  const auto clock = [&] {
    ibv_values_ex values{IBV_VALUES_MASK_RAW_CLOCK};
    EXPECT_EQ(ibv_query_rt_values_ex(context, &values), 0);
    return values.raw_clock.tv_nsec;
  };
  ibv_poll_cq_attr plain{};
  EXPECT_EQ(ibv_start_poll(cq, &plain), ENOENT);
  post_receive(7);
  const auto before = clock();
  ASSERT_EQ(run(IBV_WR_SEND, 33), IBV_WC_SUCCESS);
  ASSERT_EQ(run(IBV_WR_RDMA_READ, 0), IBV_WC_SUCCESS);
  const auto after = clock();

  ASSERT_EQ(ibv_start_poll(cq, &plain), 0);
  EXPECT_EQ(cq->wr_id, 7);
  EXPECT_EQ(ibv_wc_read_byte_len(cq), 33);
  EXPECT_THAT(ibv_wc_read_completion_ts(cq),
              testing::AllOf(testing::Gt(before), testing::Lt(after)));
  EXPECT_NEAR(double(ibv_wc_read_completion_wallclock_ns(cq)) / 1e9, double(time(nullptr)), 600);
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
}

TEST_F(Queues, AParentDomainSharesItsPdsKeys) {
  ibv_td_init_attr plain{};
  const auto td = own(ibv_alloc_td(context, &plain), ibv_dealloc_td, "ibv_alloc_td");
  ibv_parent_domain_init_attr init{pd.get(), td.get()};
  server_init.pd = keep(ibv_alloc_parent_domain(context, &init), ibv_dealloc_pd);
  connect();
  EXPECT_TRUE(writes(target(), 8, region->rkey));
  EXPECT_EQ(ibv_dealloc_td(td.get()), EBUSY);
  TearDown();
}

TEST_F(Queues, IwarpRefusesWhatOnlyRoceHasAndDoesNotAdvertiseIt) {
  const int expected = is_iwarp() ? EOPNOTSUPP : 0;
  const auto errno_of_qp = [&](ibv_qp_init_attr_ex init) {
    ibv_qp* const qp = ibv_create_qp_ex(context, &init);
    return qp != nullptr ? ibv_destroy_qp(qp) : errno;
  };
  for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND}) {
    server_init.qp_type = type;
    EXPECT_EQ(errno_of_qp(server_init), expected) << type;
  }
  client_init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  for (const uint64_t operation : {IBV_QP_EX_WITH_ATOMIC_WRITE, IBV_QP_EX_WITH_SEND_WITH_IMM}) {
    client_init.send_ops_flags = operation;
    EXPECT_EQ(errno_of_qp(client_init), expected) << operation;
  }
  ibv_xrcd_init_attr init{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  ibv_xrcd* const xrcd = ibv_open_xrcd(context, &init);
  EXPECT_EQ(xrcd != nullptr ? ibv_close_xrcd(xrcd) : errno, expected);

  ibv_device_attr limits{};
  ASSERT_EQ(ibv_query_device(context, &limits), 0);
  EXPECT_EQ((limits.device_cap_flags & IBV_DEVICE_XRC) == 0, is_iwarp());
  EXPECT_EQ(limits.max_mcast_grp + limits.max_ah == 0, is_iwarp());
}

}  // namespace
}  // namespace softrnic::test
