// A layer of a small model takes microseconds, less than waking a thread does. So workers spin for
// a moment after each loop before they sleep. A loop ends when its tasks are done, not when every
// worker has shown up, so a worker that has lost its core to another process delays nobody.
#pragma once

#include <cstdint>
#include <memory>

namespace bitfold {

class ThreadPool {
 public:
  /// `threads` counts the calling thread; 0 means every available core.
  explicit ThreadPool(int threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `task(index, thread)` for each index below `count`, and rethrows the first exception.
  /// Each thread starts on its own stretch of indices, then helps the others. One loop runs at a
  /// time: a task must not start another on the same pool. Allocates nothing.
  template <class Task>
  void for_each(int64_t count, const Task& task) {
    if (threads_ == 1 || count <= 1) {
      for (int64_t index = 0; index < count; ++index) task(index, 0);
      return;
    }
    dispatch(count, &task, [](const void* erased, int64_t index, int thread) {
      (*static_cast<const Task*>(erased))(index, thread);
    });
  }

  /// Calls `task(begin, end)` on consecutive ranges that cover `count`, each `grain` long.
  template <class Task>
  void for_ranges(int64_t count, int64_t grain, const Task& task) {
    for_each((count + grain - 1) / grain, [&](int64_t index, int) {
      const int64_t begin = index * grain;
      task(begin, count - begin < grain ? count : begin + grain);
    });
  }

 private:
  using Trampoline = void (*)(const void* task, int64_t index, int thread);
  struct Team;

  void dispatch(int64_t count, const void* task, Trampoline trampoline);

  int threads_;
  std::unique_ptr<Team> team_;
};

}  // namespace bitfold
