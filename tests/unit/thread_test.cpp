#include "stack/base/thread.hpp"

#include <gtest/gtest.h>
#include <malloc.h>

#include <future>
#include <string>

namespace softrnic {
namespace {

TEST(Thread, MapsItsHeapBeforeTheProgramGoesOn) {
  std::promise<void> permission;
  std::string text;
  std::thread thread = start_thread("test", [&text, permitted = permission.get_future()] {
    permitted.wait();
    text.assign(100, 'x');
  });
  const size_t heaps = mallinfo2().arena;
  permission.set_value();
  thread.join();
  EXPECT_EQ(text.size(), 100);
  EXPECT_EQ(mallinfo2().arena, heaps);
}

}  // namespace
}  // namespace softrnic
