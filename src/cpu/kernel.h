#pragma once

#include <memory>
#include <span>

#include "cpu/tactics/family.h"
#include "cpu/thread_pool.h"
#include "tune/backend.h"

namespace kiln::cpu {

/// `family` accepts the problem, and the tactic is one of its own.
std::unique_ptr<tune::Kernel> make_kernel(const Target& target, std::shared_ptr<ThreadPool> pool,
                                          const fuse::Problem& problem, const Family& family,
                                          const tune::Tactic& tactic, std::span<const Tensor> constants);

/// What a launch of such a kernel would need.
std::size_t scratch_bytes_of(const Target& target, ThreadPool& pool, const fuse::Problem& problem,
                             const Family& family, const tune::Tactic& tactic, const Bindings& sizes);

/// Leaves the caches as the layers before would: without the launch's packed weights, and with each thread's
/// stretch of the inputs just written by that thread. So no one else may be using the inputs, and they must
/// be writable. The workers are awake afterwards.
void set_caches_as_in_inference(const tune::Launch& launch, const tune::Arguments& arguments);

/// Whether the problem, which has no symbols, writes nothing.
bool is_empty(const fuse::Problem& problem);

}  // namespace kiln::cpu
