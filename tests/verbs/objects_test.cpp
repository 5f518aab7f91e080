// Queries, and the making and unmaking of objects, through the C interface.

#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>
#include <fstream>

#include "tests/verbs/loopback.hpp"

namespace softrnic::test {
namespace {

template <typename Object>
int errno_of(Object* created) {
  return created == nullptr ? errno : 0;
}

TEST_F(Verbs, QueriesAgreeWithEachOtherAndWithSysfs) {
  ibv_context* const context = device.context.get();
  ibv_gid gid{};
  ibv_gid_entry entry{};
  ASSERT_EQ(ibv_query_gid(context, 1, 1, &gid), 0);
  ASSERT_EQ(ibv_query_gid_ex(context, 1, 1, &entry, 0), 0);
  EXPECT_THAT(entry.gid.raw, testing::ElementsAreArray(gid.raw));
  EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
  EXPECT_EQ(ibv_query_gid_ex(context, 1, 31, &entry, 0), ENODATA);
  EXPECT_EQ(ibv_query_gid(context, 1, 31, &gid), 0);
  EXPECT_THAT(gid.raw, testing::Each(0));
  EXPECT_EQ(ibv_query_gid(context, 1, 32, &gid), -1);
  std::array<ibv_gid_entry, 32> table{};
  EXPECT_GE(ibv_query_gid_table(context, table.data(), table.size(), 0), 1);
  __be16 pkey = 0;
  EXPECT_EQ(ibv_query_pkey(context, 1, 0, &pkey), 0);
  EXPECT_EQ(pkey, 0xffff);
  EXPECT_EQ(ibv_get_pkey_index(context, 1, pkey), 0);
  ibv_port_attr port{};
  EXPECT_EQ(ibv_query_port(context, 2, &port), EINVAL);

  const std::string directory = context->device->ibdev_path;
  std::string type;
  std::getline(std::ifstream(directory + "/ports/1/gid_attrs/types/1"), type);
  EXPECT_EQ(type, "RoCE v2");
  struct stat status {};
  EXPECT_TRUE(stat((directory + "/ports/1").c_str(), &status) == 0 && S_ISDIR(status.st_mode));
  EXPECT_NE(stat((directory + "/ports/2").c_str(), &status), 0);
  const std::string node = std::string("/dev/infiniband/") + context->device->dev_name;
  EXPECT_TRUE(stat(node.c_str(), &status) == 0 && S_ISCHR(status.st_mode));
}

TEST_F(Verbs, QueryQpReturnsWhatWasSet) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  ASSERT_EQ(ibv_query_qp(client.get(), &attributes, IBV_QP_STATE, &init), 0);
  EXPECT_EQ(attributes.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(attributes.dest_qp_num, server->qp_num);
  EXPECT_EQ(attributes.timeout, 14);
  EXPECT_EQ(init.send_cq, client_cq.get());
  EXPECT_EQ(init.cap.max_inline_data, 256);
}

TEST_F(Verbs, WhatIsInUseCannotBeDestroyed) {
  EXPECT_EQ(ibv_dealloc_pd(device.pd.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(client_cq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(channel.get()), EBUSY);
  EXPECT_TRUE(works());
}

TEST_F(Verbs, LimitsAreEnforcedAsAdvertised) {
  ibv_device_attr limits{};
  ASSERT_EQ(ibv_query_device(device.context.get(), &limits), 0);
  const auto depth = uint32_t(limits.max_qp_wr);
  const auto sges = uint32_t(limits.max_sge);
  EXPECT_NO_THROW(device.create_qp(client_cq.get(), {depth, depth, sges, sges, 1024}));
  EXPECT_NO_THROW(device.create_qp(client_cq.get(), {}));
  EXPECT_NO_THROW(device.create_cq(limits.max_cqe));
  for (const ibv_qp_cap cap : {ibv_qp_cap{depth + 1},
                               {0, depth + 1},
                               {0, 0, sges + 1},
                               {0, 0, 0, sges + 1},
                               {0, 0, 0, 0, 1025}}) {
    ibv_qp_init_attr init{nullptr, client_cq.get(), client_cq.get(), nullptr, cap, IBV_QPT_RC};
    EXPECT_EQ(errno_of(ibv_create_qp(device.pd.get(), &init)), EINVAL);
  }
  for (const int entries : {0, -1, limits.max_cqe + 1}) {
    EXPECT_EQ(errno_of(ibv_create_cq(device.context.get(), entries, nullptr, nullptr, 0)), EINVAL);
  }
}

TEST_F(Verbs, WhatIsUnsupportedSaysSoAndIsNotAdvertised) {
  ibv_device_attr_ex limits{};
  ASSERT_EQ(ibv_query_device_ex(device.context.get(), nullptr, &limits), 0);
  EXPECT_EQ(limits.max_dm_size + limits.raw_packet_caps + limits.tm_caps.max_num_tags, 0);
  ibv_alloc_dm_attr memory_on_device{64};
  EXPECT_EQ(errno_of(ibv_alloc_dm(device.context.get(), &memory_on_device)), EOPNOTSUPP);
  EXPECT_EQ(errno_of(ibv_import_device(device.context->cmd_fd)), EOPNOTSUPP);
  ibv_qp_init_attr init{nullptr, client_cq.get(), client_cq.get(), nullptr, {}, IBV_QPT_RAW_PACKET};
  EXPECT_EQ(errno_of(ibv_create_qp(device.pd.get(), &init)), EOPNOTSUPP);
}

TEST_F(Verbs, RegistrationChecksRightsAndPages) {
  void* const page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto attempt = [&](int rights) {
    return errno_of((ibv_reg_mr)(device.pd.get(), page, 4096, rights));
  };
  EXPECT_EQ(attempt(IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(attempt(IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_NO_THROW(
      device.register_memory({static_cast<uint8_t*>(page), 4096}, IBV_ACCESS_REMOTE_READ));
  munmap(page, 4096);
  EXPECT_EQ(attempt(0), EFAULT);
}

TEST_F(Verbs, ARegionIsAddressedByItsIova) {
  const auto target = own(ibv_reg_mr_iova2(device.pd.get(), &memory[4096], 64, 0x7000, kAllRights),
                          ibv_dereg_mr, "ibv_reg_mr_iova2");
  memory[0] = 42;
  ASSERT_EQ(post(IBV_WR_RDMA_WRITE, sge_of(*region, 0, 1), 0x7003, target->rkey), 0);
  EXPECT_EQ(await(client_cq.get()).status, IBV_WC_SUCCESS);
  EXPECT_EQ(memory[4099], 42);
}

TEST_F(Verbs, AListIsPostedUpToItsBadRequest) {
  std::array<ibv_send_wr, 3> list{};
  for (size_t index = 0; index < list.size(); ++index) {
    list[index] = {index,
                   index < 2 ? &list[index + 1] : nullptr,
                   nullptr,
                   index == 1 ? 99 : 0,
                   IBV_WR_RDMA_WRITE,
                   IBV_SEND_SIGNALED};
  }
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(client.get(), list.data(), &bad), EINVAL);
  EXPECT_EQ(bad, &list[1]);
  EXPECT_EQ(await(client_cq.get()).wr_id, 0);
}

TEST(Closing, DestroysWhatWasLeftOpen) {
  Loopback left;
  ASSERT_EQ(left.post(IBV_WR_SEND), 0);  // It meets RNR NAKs for ever.
  std::ignore = std::tuple(left.client.release(), left.server.release(), left.client_cq.release(),
                           left.server_cq.release(), left.channel.release(), left.region.release(),
                           left.device.pd.release());
  EXPECT_EQ(ibv_close_device(left.device.context.release()), 0);
  EXPECT_TRUE(Loopback().works());
}

}  // namespace
}  // namespace softrnic::test
