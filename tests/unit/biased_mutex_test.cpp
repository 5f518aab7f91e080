#include "stack/base/biased_mutex.hpp"

#include <gtest/gtest.h>

#include <future>
#include <mutex>
#include <variant>
#include <vector>

#include "stack/base/fence.hpp"

namespace softrnic::progress {
namespace {

class Bias : public testing::Test {
 protected:
  void SetUp() override {
    prepare_fences();
    if (!are_fences_prepared()) GTEST_SKIP() << "needs membarrier";
  }

  /// Returns how many requests it took, or 0 if very many have not sufficed.
  uint32_t earn_bias() {
    for (uint32_t requests = 1; requests <= 1 << 20; ++requests) {
      const std::lock_guard lock(mutex);
      mutex.request_bias();
      if (mutex.is_biased()) return requests;
    }
    return 0;
  }

  static auto elsewhere(auto work) { return std::async(std::launch::async, work).get(); }

  BiasedMutex mutex;
};

TEST_F(Bias, LastsUntilAnotherThreadComes) {
  EXPECT_EQ(earn_bias(), BiasedMutex::kLeastRequests);
  std::this_thread::sleep_for(BiasedMutex::kWorthwhile);
  EXPECT_EQ(earn_bias(), 1);
  elsewhere([this] { const std::lock_guard lock(mutex); });
  EXPECT_EQ(earn_bias(), BiasedMutex::kLeastRequests);
}

TEST_F(Bias, NeedsRequestsInARow) {
  const auto request = [this] {
    const std::lock_guard lock(mutex);
    mutex.request_bias();
  };
  for (uint32_t count = 1; count < BiasedMutex::kLeastRequests; ++count) request();
  elsewhere(request);
  EXPECT_EQ(earn_bias(), BiasedMutex::kLeastRequests);
}

TEST_F(Bias, KeepsOthersOutWhileItsOwnerIsInside) {
  const auto can_lock = [this] {
    const bool is_locked = mutex.try_lock_for(1ms);
    if (is_locked) mutex.unlock();
    return is_locked;
  };
  earn_bias();
  mutex.lock();
  EXPECT_FALSE(elsewhere(can_lock));
  EXPECT_FALSE(elsewhere(can_lock));
  mutex.unlock();
  EXPECT_TRUE(elsewhere(can_lock));
  EXPECT_FALSE(mutex.is_biased());
}

TEST_F(Bias, ResumesOnlyAtAMarkThatNoLockHasFollowed) {
  const int mark = 0;
  const auto resumes = [&] { return mutex.resume<std::monostate>(&mark, [] { return true; }); };
  const auto leave_mark = [&] {
    earn_bias();
    const std::lock_guard lock(mutex);
    mutex.leave_mark(&mark);
  };
  const auto lock_once = [this] { const std::lock_guard lock(mutex); };
  EXPECT_FALSE(resumes());
  leave_mark();
  EXPECT_TRUE(resumes());
  EXPECT_FALSE(mutex.resume<std::monostate>(this, [] { return true; }));
  EXPECT_FALSE(elsewhere(resumes));
  EXPECT_TRUE(resumes());
  lock_once();
  EXPECT_FALSE(resumes());
  leave_mark();
  elsewhere(lock_once);
  EXPECT_FALSE(resumes());
  earn_bias();
  EXPECT_FALSE(resumes());
}

TEST_F(Bias, LosesNoUpdateAmongMoreThreadsThanCanOwnIt) {
  constexpr size_t kThreads = BiasedMutex::kMostOwners + 2;
  constexpr size_t kUpdates = 200'000;
  // Each round has a fresh mutex, since a bias that is soon revoked grows rare.
  for (int round = 0; round < 10; ++round) {
    BiasedMutex shared;
    volatile size_t total = 0;
    size_t biased = 0;
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (size_t update = 0; update < kUpdates; ++update) {
          const std::lock_guard lock(shared);
          total = total + 1;
          shared.request_bias();
          if (shared.is_biased()) ++biased;
        }
      });
    }
    threads.clear();
    EXPECT_EQ(size_t{total}, kThreads * kUpdates);
    EXPECT_GT(biased, 0);
  }
}

}  // namespace
}  // namespace softrnic::progress
