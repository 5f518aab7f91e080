#include "stack/progress/spare_core.hpp"

#include <sched.h>

#include <cstdio>
#include <ctime>
#include <memory>

namespace softrnic::progress {
namespace {

/// The kernel adds up the CPU time of other running threads once a tick, which is up to 10 ms.
constexpr Duration kSamplePeriod = 10ms;

Duration cpu_time(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

int allowed_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
}

bool every_runnable_thread_fits(int cores) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen("/proc/loadavg", "re"), fclose);
  int runnable = 0;
  return file && fscanf(file.get(), "%*s %*s %*s %d", &runnable) == 1 && runnable <= cores;
}

}  // namespace

Duration SpareCore::time_taken_from_program() const {
  return is_confined_ ? cpu_time(CLOCK_THREAD_CPUTIME_ID) : Duration();
}

bool SpareCore::available(Time now) {
  if (now - sampled_ < kSamplePeriod) return available_;
  const Duration program_time =
      cpu_time(CLOCK_PROCESS_CPUTIME_ID) - cpu_time(CLOCK_THREAD_CPUTIME_ID);
  // The time counts the thread that writes a capture too.
  const bool program_sleeps = program_time - program_time_ < kSamplePeriod / 3;
  const int cores = allowed_cores();
  is_confined_ = cores == 1;
  available_ = program_sleeps || (!is_confined_ && every_runnable_thread_fits(cores));
  sampled_ = now;
  program_time_ = program_time;
  return available_;
}

}  // namespace softrnic::progress
