#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>
#include <vector>

#include "support/compare.h"

namespace bitfold {
namespace {

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 200; ++count) {
      std::vector<std::atomic<int>> runs(count);
      pool.for_each(count,
                    [&](int64_t index, int thread) { runs[index] += thread < threads ? 1 : 9; });
      for (const std::atomic<int>& run : runs) ASSERT_EQ(run, 1);
    }
  }
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  const auto failing = [&] {
    pool.for_each(64, [](int64_t index, int) {
      if (index == 40) bad_input("task {}", index);
    });
  };
  EXPECT_TRUE(test::rejects(failing, "task 40"));
  std::atomic<int64_t> total = 0;
  pool.for_ranges(1000, 7, [&](int64_t begin, int64_t end) { total += end - begin; });
  EXPECT_EQ(total, 1000);
}

TEST(ThreadPool, SleepsWhenIdle) {
  ThreadPool pool(2);
  pool.for_each(2, [](int64_t, int) {});
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 20);
}

}  // namespace
}  // namespace bitfold
