#pragma once

#include <csignal>

namespace kilnexec {

/// For its lifetime, the first SIGINT or SIGTERM only makes `was_interrupted` true.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;
  ~DeferredInterrupts();

 private:
  struct sigaction usual_interrupt_;
  struct sigaction usual_terminate_;
};

bool was_interrupted();

}  // namespace kilnexec
