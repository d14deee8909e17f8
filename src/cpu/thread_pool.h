#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

namespace kiln::cpu {

/// Runs loops of independent tasks on the calling thread and some workers.
///
/// A loop never waits for a worker to arrive: the caller does whatever no one else has taken. So it stays
/// near the speed of one thread when the cores are taken, and works in a forked child, which has no workers.
class ThreadPool {
 public:
  /// `threads` includes the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  /// Calls `task(index, thread)`, which must not throw, for each index below `count`. No two calls at a time
  /// have the same `thread`, which is below `size()`. Each thread starts on its own stretch of the indices,
  /// so consecutive loops find their data in the same cache. While the workers serve one caller, others run
  /// alone.
  template <class Task>
  void for_each(std::int64_t count, const Task& task) {
    if constexpr (sizeof(Task) <= sizeof(Job::task) && alignof(Task) <= alignof(Job) &&
                  std::is_trivially_copyable_v<Task>) {
      Job job = {[](const void* erased, std::int64_t index, int thread) {
        (*static_cast<const Task*>(erased))(index, thread);
      }};
      std::memcpy(job.task.data(), &task, sizeof(Task));
      run(count, job);
    } else {
      for_each(count, [&task](std::int64_t index, int thread) { task(index, thread); });
    }
  }

 private:
  struct Job {
    void (*call)(const void* task, std::int64_t index, int thread) = nullptr;
    std::array<std::byte, 32> task = {};
  };

  /// One thread's stretch of a loop, with all that it takes to run it in one cache line: each line that moves
  /// between cores can cost a quarter of a microsecond. Its owner takes from the front, and others from the
  /// back. A claim keeps the loop from ending, and only then may the plain members be read.
  struct alignas(64) Share {
    std::atomic<std::int32_t> unclaimed = 0;
    std::atomic<std::int32_t> unfinished = 0;
    std::atomic<std::int32_t> back = 0;
    std::int32_t front = 0;
    /// Whether any share of the loop has more than one task.
    bool is_worth_stealing = false;
    Job job;
  };
  static_assert(sizeof(Share) == 64);

  void run(std::int64_t count, const Job& job);
  bool take_tasks(int owner, int thread);
  void help_others(int thread);
  void await_end(const Share& share);
  void work(int thread);
  void await_tasks(const Share& own);
  void wake_workers();

  std::vector<Share> shares_;
  std::vector<pthread_t> workers_;
  std::atomic<int> started_ = 0;
  pid_t process_;

  /// These two stay in the caller's cache.
  alignas(64) std::atomic<bool> in_use_ = false;
  std::atomic<std::uint32_t> loops_ = 0;

  /// These change only when someone sleeps.
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<std::uint32_t> wake_ups_ = 0;
  std::atomic<std::uint32_t> caller_sleeps_ = 0;
  std::atomic<bool> stopping_ = false;
};

}  // namespace kiln::cpu
