#include "cpu/thread_pool.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <optional>
#include <utility>

namespace kiln::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Twice this bridges the gaps within an inference, and those between inferences in a loop.
constexpr std::chrono::microseconds kWorkerPatience{500};
/// About the length of a long task. A worker that takes longer has probably lost its core.
constexpr std::chrono::microseconds kCallerPatience{250};

// A futex, unlike a condition variable, has no state that a fork could leave locked.
void sleep_while(std::atomic<std::uint32_t>& word, std::uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake_all(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

/// Watches for `done` for a few microseconds.
template <class Done>
bool spin(const Done& done) {
  for (int round = 0; round < 128; ++round) {
    if (done()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads), process_(getpid()) {
  workers_.reserve(threads);
  const auto start = [](void* erased) -> void* {
    auto* const pool = static_cast<ThreadPool*>(erased);
    pool->work(++pool->started_);
    return nullptr;
  };
  for (int thread = 1; thread < threads; ++thread) {
    pthread_t worker;
    // If the system grants fewer threads, the others take over their shares.
    if (pthread_create(&worker, nullptr, start, this) != 0) break;
    workers_.push_back(worker);
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() != process_) return;
  stopping_ = true;
  wake_workers();
  for (const pthread_t worker : workers_) pthread_join(worker, nullptr);
}

void ThreadPool::run(std::int64_t count, const Job& job) {
  if (count <= 1 || count > INT32_MAX || workers_.empty() ||
      in_use_.exchange(true, std::memory_order_acquire)) {
    for (std::int64_t index = 0; index < count; ++index) job.call(job.task.data(), index, 0);
    return;
  }
  // Rounding up gives the caller, which is surely awake, the first task.
  const auto boundary = [&](int thread) {
    return static_cast<std::int32_t>((count * thread + size() - 1) / size());
  };
  for (int thread = size(); thread-- > 0;) {
    const std::int32_t begin = boundary(thread);
    const std::int32_t end = boundary(thread + 1);
    if (begin == end) continue;
    Share& share = shares_[thread];
    share.job = job;
    share.is_worth_stealing = count > size();
    share.front = begin;
    share.back.store(end, std::memory_order_relaxed);
    share.unfinished.store(end - begin, std::memory_order_relaxed);
    share.unclaimed.store(end - begin, std::memory_order_release);
  }
  // This also waits for the shares to be seen, so no worker falls asleep beside its tasks.
  ++loops_;
  if (sleepers_ > 0) wake_workers();
  take_tasks(0, 0);
  help_others(0);
  for (const Share& share : shares_) await_end(share);
  in_use_.store(false, std::memory_order_release);
}

/// Says whether it found any, in a loop in which others may have more.
bool ThreadPool::take_tasks(int owner, int thread) {
  Share& share = shares_[owner];
  std::int32_t taken = 0;
  for (; share.unclaimed.load(std::memory_order_relaxed) > 0 &&
         share.unclaimed.fetch_sub(1, std::memory_order_acquire) > 0;
       ++taken) {
    const std::int32_t index =
        owner == thread ? share.front++ : share.back.fetch_sub(1, std::memory_order_relaxed) - 1;
    share.job.call(share.job.task.data(), index, thread);
  }
  if (taken == 0) return false;
  const bool is_worth_stealing = share.is_worth_stealing;
  share.unfinished -= taken;
  if (caller_sleeps_ != 0 && caller_sleeps_.exchange(0) != 0) wake_all(caller_sleeps_);
  return is_worth_stealing;
}

void ThreadPool::help_others(int thread) {
  for (int distance = 1; distance < size(); ++distance) take_tasks((thread + distance) % size(), thread);
}

void ThreadPool::await_end(const Share& share) {
  const auto has_ended = [&] { return share.unfinished == 0; };
  if (spin(has_ended)) return;
  const auto deadline = Clock::now() + kCallerPatience;
  while (Clock::now() < deadline) {
    if (spin(has_ended)) return;
  }
  for (caller_sleeps_ = 1; !has_ended(); caller_sleeps_ = 1) sleep_while(caller_sleeps_, 1);
  caller_sleeps_ = 0;
}

void ThreadPool::work(int thread) {
  pthread_setname_np(pthread_self(), "kiln-worker");
  while (!stopping_) {
    await_tasks(shares_[thread]);
    if (take_tasks(thread, thread)) help_others(thread);
  }
}

void ThreadPool::await_tasks(const Share& own) {
  const auto is_wanted = [&] { return own.unclaimed.load(std::memory_order_relaxed) > 0 || stopping_; };
  auto deadline = Clock::now() + kWorkerPatience;
  std::optional<std::uint32_t> loops;
  while (!spin(is_wanted)) {
    if (Clock::now() < deadline) {
      // An idle worker holds no task, so anyone who wants the core may have it.
      sched_yield();
      continue;
    }
    // While loops that are too short for it go by, a longer one may come at any moment.
    if (const std::uint32_t now = loops_.load(std::memory_order_relaxed); std::exchange(loops, now) == now) {
      const std::uint32_t wake_ups = wake_ups_;
      ++sleepers_;
      if (!is_wanted()) sleep_while(wake_ups_, wake_ups);
      --sleepers_;
    }
    deadline = Clock::now() + kWorkerPatience;
  }
}

void ThreadPool::wake_workers() {
  ++wake_ups_;
  wake_all(wake_ups_);
}

}  // namespace kiln::cpu
