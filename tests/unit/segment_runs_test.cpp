// How records are grouped into the sends of a kernel TCP socket.

#include "stack/link/sockets/segment_runs.hpp"

#include <gtest/gtest.h>

namespace softrnic::link {
namespace {

TEST(SegmentRuns, EndsASendBeforeARecordThatWouldLieAcrossTwoSegments) {
  SegmentRuns runs(1448);
  for (const size_t size : {1448, 1000, 448, 1000, 1000}) runs.add(size);
  runs.end_run();
  EXPECT_EQ(runs.next_send(4896), 3896);
  runs.on_sent(3896);
  EXPECT_EQ(runs.next_send(1000), 1000);
}

TEST(SegmentRuns, KnowsHowManySegmentsLinuxOffloadsAtOnce) {
  EXPECT_EQ(SegmentRuns(1448).offload_size(), 45 * 1448);
  EXPECT_EQ(SegmentRuns(8948).offload_size(), 7 * 8948);
  EXPECT_EQ(SegmentRuns(65483).offload_size(), 65483);
}

}  // namespace
}  // namespace softrnic::link
