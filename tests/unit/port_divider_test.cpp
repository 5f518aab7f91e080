// How the shards of one frame port send: on queues of their own, or through the port's.

#include "stack/link/ethernet/port_divider.hpp"

#include <gmock/gmock.h>

#include "tests/support/cable.hpp"

namespace softrnic::link {
namespace {

using test::Frame;
using testing::ElementsAre;
using testing::IsEmpty;

class Divided : public testing::Test {
 protected:
  /// Only the second shard gets a queue of its own.
  class TwoQueues final : public FramePortWrapper {
   public:
    explicit TwoQueues(Divided& test)
        : FramePortWrapper(std::make_unique<test::Cable>(test.inbound, test.on_first)),
          test_(test) {}

    std::span<const Bytes> receive(Time now) override { return inner_->receive(now); }
    MutableBytes reserve(size_t size) override { return inner_->reserve(size); }
    void commit() override { inner_->commit(); }
    bool flush() override { return inner_->flush(); }
    std::unique_ptr<FrameSender> open_send_queue(size_t shard, Counters& /*counters*/) override {
      return shard == 1 ? std::make_unique<test::Cable>(test_.inbound, test_.on_second) : nullptr;
    }

   private:
    Divided& test_;
  };

  std::unique_ptr<PortDivider::Queue> start(size_t shard) {
    auto queue = divider.open_queue(shard, counters);
    divider.enroll(*queue);
    return queue;
  }

  static void commit(PortDivider::Queue& queue) {
    queue.reserve(1)[0] = uint8_t(queue.shard());
    queue.commit();
  }

  std::vector<Frame> inbound;
  std::vector<Frame> on_first;
  std::vector<Frame> on_second;
  Counters counters;
  PortDivider divider{std::make_unique<TwoQueues>(*this)};
};

TEST_F(Divided, ShardsWithQueuesOfTheirOwnBuildTheirFramesThere) {
  const auto first = start(0);
  const auto second = start(1);
  commit(*first);
  commit(*second);
  EXPECT_THAT(on_first, ElementsAre(Frame{0}));
  EXPECT_THAT(on_second, ElementsAre(Frame{1}));
}

TEST_F(Divided, AShardTooManyMakesTheFirstShareItsQueue) {
  const auto first = start(0);
  const auto second = start(1);
  const auto third = start(2);
  for (const auto* const queue : {&first, &second, &third}) commit(**queue);
  EXPECT_THAT(on_first, IsEmpty());
  EXPECT_TRUE(third->flush() && first->flush());
  EXPECT_THAT(on_first, ElementsAre(Frame{2}, Frame{0}));
  EXPECT_THAT(on_second, ElementsAre(Frame{1}));
}

}  // namespace
}  // namespace softrnic::link
