// Random work in both directions over a network that does everything wrong.

#include "tests/support/simulation.hpp"

namespace softrnic::test {
namespace {

constexpr size_t kOperations = 60;

/// Posts work from one host in its own half of both memories, and keeps what they must become.
class Workload {
 public:
  Workload(Host& from, Host& to, size_t base)
      : from_(from), to_(to), counter_(base), next_(base + 8) {}

  void post(std::mt19937& random, std::vector<uint8_t>& local, std::vector<uint8_t>& remote) {
    const auto opcode = ibv_wr_opcode(random() % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1));
    const bool atomic = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
    const auto length = uint32_t(atomic ? 8 : random() % (random() % 4 == 0 ? 16'000 : 600));
    Work work{opcode, {from_.sge(next_, length)}, Host::kBase + next_, to_.region->key()};
    if (random() % 8 == 0) work.flags |= IBV_SEND_FENCE;
    if (atomic) {
      auto& counter = *reinterpret_cast<uint64_t*>(&remote[counter_]);
      std::copy_n(&remote[counter_], 8, &local[next_]);
      work.remote_address = Host::kBase + counter_;
      work.compare_or_add = counter;
      work.swap = random();
      counter = opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? work.swap : counter * 2;
    } else if (opcode == IBV_WR_RDMA_READ) {
      std::copy_n(&remote[next_], length, &local[next_]);
    } else {
      std::copy_n(&local[next_], length, &remote[next_]);
      if (opcode != IBV_WR_RDMA_WRITE) receives_.push_back(to_.sge(next_, length));
    }
    ASSERT_EQ(from_.post(work), 0);
    next_ += length + 1;
  }

  /// Late, so that the peer meets RNR NAKs.
  size_t post_receives() {
    for (const ibv_sge& sge : receives_) to_.post_receive({sge});
    return std::exchange(receives_, {}).size();
  }

 private:
  Host& from_;
  Host& to_;
  size_t counter_;
  size_t next_;
  std::vector<ibv_sge> receives_;
};

void expect_each_once_in_order(Host& host, size_t receives) {
  std::array<uint64_t, 2> last_id{};
  std::array<size_t, 2> count{};
  for (const ibv_wc& completion : host.completions()) {
    ASSERT_THAT(completion, Succeeded());
    const size_t queue = (completion.opcode & IBV_WC_RECV) != 0 ? 1 : 0;
    EXPECT_GT(completion.wr_id, std::exchange(last_id[queue], completion.wr_id));
    ++count[queue];
  }
  EXPECT_THAT(count, testing::ElementsAre(kOperations, receives));
}

class RandomWorkload : public testing::TestWithParam<uint32_t> {};

INSTANTIATE_TEST_SUITE_P(Seeds, RandomWorkload, testing::Range(0U, 200U));

TEST_P(RandomWorkload, CompletesOnceInOrderWithTheRightBytes) {
  std::mt19937 random(GetParam());
  const size_t buffer = 8U << random() % 7;
  const auto options = [&] {
    return HostOptions{
        .receive_packets = buffer,
        .fault = link::FaultSpec{
            .drop = 0.03, .reorder = 0.03, .duplicate = 0.03, .corrupt = 0.01, .seed = random()}};
  };
  const HostOptions a_options = options();
  Pair pair(a_options, options());
  const auto mtu = ibv_mtu(IBV_MTU_256 + random() % 5);
  const auto depth = uint8_t(1 + random() % 8);
  for (Host* host : {&pair.a, &pair.b}) {
    host->engine.recovers_fast = random() % 4 != 0;
    host->attributes.path_mtu = mtu;
    host->attributes.max_rd_atomic = host->attributes.max_dest_rd_atomic = depth;
    host->attributes.sq_psn = uint32_t(0xffffff - random() % 200);
  }
  pair.connect();

  std::vector<uint8_t> expected_a = pair.a.memory;
  std::vector<uint8_t> expected_b = pair.b.memory;
  Workload from_a(pair.a, pair.b, 0);
  Workload from_b(pair.b, pair.a, Host::kSize / 2);
  size_t receives_a = 0;
  size_t receives_b = 0;
  for (size_t step = 1; step <= kOperations; ++step) {
    from_a.post(random, expected_a, expected_b);
    from_b.post(random, expected_b, expected_a);
    pair.network.run_for(1us * (random() % 30));
    if (step != kOperations && random() % 3 != 0) continue;
    receives_b += from_a.post_receives();
    receives_a += from_b.post_receives();
  }
  pair.run();
  expect_each_once_in_order(pair.a, receives_a);
  expect_each_once_in_order(pair.b, receives_b);
  EXPECT_TRUE(pair.a.memory == expected_a && pair.b.memory == expected_b);
}

}  // namespace
}  // namespace softrnic::test
