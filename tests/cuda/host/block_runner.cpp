#include "cuda/host/block_runner.h"

#include <setjmp.h>
#include <ucontext.h>

#include <array>
#include <memory>
#include <vector>

#include "support/error.h"

namespace kiln::cuda::test {
namespace {

constexpr int kWarpThreads = 32;
constexpr std::size_t kStackBytes = 128 * 1024;

/// Why a fiber stopped.
enum class Stop { Exchange, Barrier, Await, Exit };

// ucontext only starts a fiber: switching with it would cost a system call each time.
struct Fiber {
  jmp_buf resume;
  std::unique_ptr<char[]> stack = std::unique_ptr<char[]>(new char[kStackBytes]);
  Stop stop = Stop::Exit;
  /// Exchanges alternate between the two, so a lane may offer its next word before the others have read its
  /// last.
  std::array<unsigned, 2> words = {};
  int exchanges = 0;
};

struct Block {
  std::vector<std::unique_ptr<Fiber>> fibers;
  jmp_buf scheduler;
  emulation::Machine machine;
  const BlockLaunch* launch = nullptr;
  int awaits = 0;
};

Block block;

Fiber& current() { return *block.fibers[block.machine.thread.x]; }

void suspend(Stop stop) {
  current().stop = stop;
  if (_setjmp(current().resume) == 0) _longjmp(block.scheduler, 1);
}

void fiber_main() {
  for (;;) {
    suspend(Stop::Exit);
    block.launch->kernel(&block.machine, block.launch->params);
  }
}

void add_fiber() {
  block.machine.thread.x = block.fibers.size();
  block.fibers.push_back(std::make_unique<Fiber>());
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = current().stack.get(), .ss_size = kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (_setjmp(block.scheduler) == 0) setcontext(&context);
}

unsigned exchange(unsigned word, int lane) {
  const int slot = current().exchanges++ % 2;
  current().words[slot] = word;
  suspend(Stop::Exchange);
  return block.fibers[block.machine.thread.x / kWarpThreads * kWarpThreads + (lane & (kWarpThreads - 1))]
      ->words[slot];
}

void await_inputs() {
  ++block.awaits;
  if (block.launch->on_await) suspend(Stop::Await);
}

Stop run_thread(int thread) {
  block.machine.thread.x = thread;
  if (_setjmp(block.scheduler) == 0) _longjmp(current().resume, 1);
  return current().stop;
}

/// Runs `count` threads or warps, which must all stop for one reason.
template <class Run>
Stop run_together(int count, Run run) {
  const bool reversed = (block.machine.block.x + block.machine.block.y) % 2 != 0;
  const Stop stop = run(reversed ? count - 1 : 0);
  for (int index = 1; index < count; ++index) {
    ensure(run(reversed ? count - 1 - index : index) == stop, "threads diverged at a barrier or a shuffle");
  }
  return stop;
}

Stop run_warp(int warp) {
  for (;;) {
    const Stop stop =
        run_together(kWarpThreads, [&](int lane) { return run_thread(warp * kWarpThreads + lane); });
    if (stop != Stop::Exchange) return stop;
  }
}

}  // namespace

void run_block(const BlockLaunch& launch) {
  ensure(launch.threads % kWarpThreads == 0 && launch.threads <= 1024,
         "a block must be up to 32 whole warps");
  while (std::ssize(block.fibers) < launch.threads) add_fiber();
  for (int thread = 0; thread < launch.threads; ++thread) block.fibers[thread]->exchanges = 0;
  std::vector<unsigned char> shared(launch.shared_bytes, 0xff);
  block.machine = {.block = launch.block,
                   .block_size = {static_cast<unsigned>(launch.threads), 1, 1},
                   .grid_size = launch.grid,
                   .dynamic_shared = shared.data(),
                   .dynamic_shared_bytes = static_cast<unsigned>(shared.size()),
                   .sync_block = [] { suspend(Stop::Barrier); },
                   .exchange = exchange,
                   .await_inputs = await_inputs};
  block.launch = &launch;
  block.awaits = 0;
  try {
    for (Stop stop = Stop::Barrier; stop != Stop::Exit;) {
      stop = run_together(launch.threads / kWarpThreads, run_warp);
      if (stop == Stop::Await) launch.on_await();
    }
  } catch (const Error&) {
    block.fibers.clear();
    throw;
  }
  ensure(block.awaits > 0, "a block ended without awaiting its inputs");
}

}  // namespace kiln::cuda::test
