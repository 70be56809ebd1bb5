#include "base/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/platform.h"

namespace bitfold {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxThreads = 1024;
constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr auto kPoliteAfter = std::chrono::microseconds(20);
/// Well below the time slice of a scheduler.
constexpr auto kYieldInterval = std::chrono::microseconds(300);
constexpr auto kMoveInterval = std::chrono::milliseconds(50);

/// Spins until `ready()`, for kSpinTime at most. Returns whether it became true.
template <class Ready>
bool spin_until(const Ready& ready, Clock::duration polite_after) {
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < kSpinTime; waited = Clock::now() - start) {
    // The thread that is awaited may be waiting for this very core.
    if (waited > polite_after) std::this_thread::yield();
    for (int turn = 0; turn < 128; ++turn) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
  }
  return false;
}

/// The tasks that one thread starts on. Its owner takes from the front and others from the back.
struct alignas(64) Stretch {
  std::atomic<uint64_t> bounds = 0;  // The begin in the low half, the end in the high half.

  void assign(uint64_t begin, uint64_t end) {
    bounds.store(begin | (end << 32), std::memory_order_release);
  }

  /// A task, or -1 if none is left.
  int64_t take(bool from_front) {
    uint64_t seen = bounds.load(std::memory_order_relaxed);
    while (true) {
      const auto begin = static_cast<uint32_t>(seen);
      const auto end = static_cast<uint32_t>(seen >> 32);
      if (begin >= end) return -1;
      const uint64_t rest = from_front ? seen + 1 : seen - (uint64_t{1} << 32);
      if (bounds.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
        return from_front ? begin : end - 1;
      }
    }
  }
};

}  // namespace

struct ThreadPool::Team {
  explicit Team(int threads) : stretches(threads) {}

  /// Runs tasks until none is left. The loop's description is read only while one of its tasks is
  /// held, when it cannot change.
  void work(int thread) {
    int64_t done = 0;
    for (size_t turn = 0; turn < stretches.size(); ++turn) {
      Stretch& stretch = stretches[(thread + turn) % stretches.size()];
      for (int64_t index = 0; (index = stretch.take(turn == 0)) >= 0; ++done) {
        try {
          trampoline(task, index, thread);
        } catch (...) {
          const std::lock_guard lock(mutex);
          if (!error) error = std::current_exception();
        }
      }
    }
    if (done > 0) pending.fetch_sub(done, std::memory_order_release);
  }

  void serve(int thread) {
    Clock::time_point next_move;
    Clock::time_point next_yield;
    for (uint64_t seen = 0; !stopping;) {
      const auto called = [&] { return generation.load() != seen; };
      if (!spin_until(called, kPoliteAfter)) {
        std::unique_lock lock(mutex);
        ++sleepers;
        wake.wait(lock, called);
        --sleepers;
      }
      seen = generation.load();
      // A woken thread often lands on its waker's core, and may be left there while another idles.
      if (current_core() == caller_core.load(std::memory_order_relaxed) &&
          Clock::now() >= next_move) {
        leave_current_core();
        next_move = Clock::now() + kMoveInterval;
      }
      work(thread);
      // A worker that is preempted with a task in hand stalls the loop for a whole time slice. So
      // it offers its core to others now, while it holds none. If nobody wants it, it goes on.
      if (Clock::now() >= next_yield) {
        std::this_thread::yield();
        next_yield = Clock::now() + kYieldInterval;
      }
    }
  }

  void call_workers() {
    caller_core.store(current_core(), std::memory_order_relaxed);
    ++generation;
    if (sleepers.load() > 0) {
      const std::lock_guard lock(mutex);
      wake.notify_all();
    }
  }

  alignas(64) std::atomic<uint64_t> generation = 0;
  const void* task = nullptr;
  Trampoline trampoline = nullptr;
  std::atomic<int> caller_core = -1;
  std::atomic<bool> stopping = false;
  std::atomic<int> sleepers = 0;
  alignas(64) std::atomic<int64_t> pending = 0;
  alignas(64) std::vector<Stretch> stretches;
  std::mutex mutex;
  std::condition_variable wake;
  std::exception_ptr error;
  std::vector<std::thread> workers;
};

ThreadPool::ThreadPool(int threads) : threads_(threads == 0 ? available_cores() : threads) {
  if (threads_ < 1 || threads_ > kMaxThreads) {
    bad_input("cannot use {} threads: give 1 to {}", threads, kMaxThreads);
  }
  team_ = std::make_unique<Team>(threads_);
}

ThreadPool::~ThreadPool() {
  team_->stopping = true;
  team_->call_workers();
  for (std::thread& worker : team_->workers) worker.join();
}

void ThreadPool::dispatch(int64_t count, const void* task, Trampoline trampoline) {
  if (count > INT32_MAX) fail("a parallel loop of {} tasks is too long", count);
  Team& team = *team_;
  while (std::ssize(team.workers) < threads_ - 1) {
    team.workers.emplace_back(&Team::serve, &team, static_cast<int>(team.workers.size()) + 1);
  }
  team.task = task;
  team.trampoline = trampoline;
  team.pending.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < threads_; ++thread) {
    team.stretches[thread].assign(count * thread / threads_, count * (thread + 1) / threads_);
  }
  team.call_workers();
  team.work(0);
  const auto finished = [&] { return team.pending.load(std::memory_order_acquire) == 0; };
  // The caller is slow to yield: another process would keep its core for a whole time slice.
  while (!spin_until(finished, kSpinTime)) std::this_thread::yield();
  if (team.error) std::rethrow_exception(std::exchange(team.error, nullptr));
}

}  // namespace bitfold
