#pragma once

// What the processor and the operating system report.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/simd/kernels.h"

namespace kiln::cpu {

struct InstructionSet {
  /// "avx512", "avx2", "ssse3" or "neon".
  std::string_view name;
  const simd::Kernels* kernels = nullptr;
  /// Null unless the processor has VNNI for vectors of this width.
  const simd::IntegerKernels* vnni = nullptr;
};

/// Those that this processor runs, the widest first. Having none is an Unsupported error.
std::vector<InstructionSet> usable_instruction_sets();

/// The widest of those that is no wider than `cap`. A name that this kind of processor lacks is an
/// InvalidArgument error.
InstructionSet capped_instruction_set(std::string_view cap);

/// Such as "AMD EPYC 9455", or "CPU" if it does not say.
std::string processor_name();

/// The size of one core's second-level cache.
std::size_t core_cache_bytes();

/// The cores that this thread may run on, or fewer if the process's control group grants less time.
int usable_cores();

/// The cores' worth of time, rounded up, that the strictest control group above a process grants, if any sets
/// a limit. `membership` is a file in the form of /proc/self/cgroup, and `root` the mount point of the
/// groups.
std::optional<int> cgroup_core_limit(const std::string& membership, const std::string& root);

/// Removes memory from every cache, where the processor has a quick way to.
void evict_from_caches(const void* data, std::size_t bytes);

}  // namespace kiln::cpu
