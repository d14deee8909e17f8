#include "interrupt.h"

#include <atomic>

namespace kilnexec {
namespace {

std::atomic<bool> has_signal = false;

/// Gives the action that it replaces.
struct sigaction defer(int number) {
  struct sigaction action{};
  action.sa_handler = [](int) { has_signal = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  struct sigaction usual{};
  sigaction(number, nullptr, &usual);
  if (usual.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  return usual;
}

}  // namespace

DeferredInterrupts::DeferredInterrupts()
    : usual_interrupt_(defer(SIGINT)), usual_terminate_(defer(SIGTERM)) {}

DeferredInterrupts::~DeferredInterrupts() {
  sigaction(SIGINT, &usual_interrupt_, nullptr);
  sigaction(SIGTERM, &usual_terminate_, nullptr);
}

bool was_interrupted() { return has_signal; }

}  // namespace kilnexec
