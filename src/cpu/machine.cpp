#include "cpu/machine.h"

#include <sched.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <fstream>

#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln::cpu {
namespace {

#if defined(__x86_64__)
constexpr std::array<std::string_view, 3> kInstructionSetNames = {"avx512", "avx2", "ssse3"};

/// Older compilers cannot ask for these features by name.
bool has_f16c() {
  std::array<unsigned, 4> words = {};
  auto& [eax, ebx, ecx, edx] = words;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

bool has_avx_vnni() {
  std::array<unsigned, 4> words = {};
  auto& [eax, ebx, ecx, edx] = words;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
}
#else
constexpr std::array<std::string_view, 1> kInstructionSetNames = {"neon"};
#endif

std::optional<int> core_limit_of_group(const std::string& folder) {
  // Version 2 has both numbers in one file, and "max" for no limit; version 1 has two files, and -1.
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>(ceil_div(quota, period), 1 << 20));
}

int cores_in_affinity_mask() {
  // The kernel refuses a mask that is smaller than its own.
  std::array<cpu_set_t, 8> mask = {};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) {
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  }
  return CPU_COUNT_S(sizeof(mask), mask.data());
}

}  // namespace

std::vector<InstructionSet> usable_instruction_sets() {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") && has_f16c();
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  if (!__builtin_cpu_supports("ssse3")) {
    fail(ErrorKind::Unsupported,
         "the CPU back end needs SSSE3; in a virtual machine, pass the host's processor model through");
  }
  std::vector<InstructionSet> sets;
  if (avx512)
    sets.push_back(
        {"avx512", &simd::kAvx512, __builtin_cpu_supports("avx512vnni") ? &simd::kAvx512Vnni : nullptr});
  if (avx2) sets.push_back({"avx2", &simd::kAvx2, has_avx_vnni() ? &simd::kAvx2Vnni : nullptr});
  sets.push_back({"ssse3", &simd::kBaseline});
  return sets;
#else
  return {{"neon", &simd::kBaseline}};
#endif
}

InstructionSet capped_instruction_set(std::string_view cap) {
  const std::vector<InstructionSet> usable = usable_instruction_sets();
  if (std::ranges::find(kInstructionSetNames, cap) == kInstructionSetNames.end()) {
    fail(ErrorKind::InvalidArgument, "unknown instruction set '{}'; this kind of processor has {}", cap,
         join(kInstructionSetNames, ", "));
  }
  // Each set includes the narrower ones, so one that is not usable is wider than all that are.
  const auto found = std::ranges::find(usable, cap, &InstructionSet::name);
  return found != usable.end() ? *found : usable.front();
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::size_t core_cache_bytes() {
  constexpr std::size_t kTypical = std::size_t{512} << 10;
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const long reported = sysconf(_SC_LEVEL2_CACHE_SIZE); reported > 0) return reported;
#endif
  return kTypical;
}

std::optional<int> cgroup_core_limit(const std::string& membership, const std::string& root) {
  std::optional<int> strictest;
  std::ifstream file(membership);
  // Each line is "number:controllers:path", with no controllers in version 2.
  for (std::string line; std::getline(file, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + "/" + controllers;
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      if (const auto limit = core_limit_of_group(mount + path)) {
        strictest = std::min(*limit, strictest.value_or(*limit));
      }
      if (!path.starts_with('/')) break;
    }
  }
  return strictest;
}

int usable_cores() {
  const int cores = std::max(cores_in_affinity_mask(), 1);
  return std::min(cores, cgroup_core_limit("/proc/self/cgroup", "/sys/fs/cgroup").value_or(cores));
}

void evict_from_caches([[maybe_unused]] const void* data, [[maybe_unused]] std::size_t bytes) {
#if defined(__x86_64__)
  static const bool has_quick_flush = [] {
    std::array<unsigned, 4> words = {};
    return __get_cpuid_count(7, 0, &words[0], &words[1], &words[2], &words[3]) != 0 &&
           (words[1] & bit_CLFLUSHOPT) != 0;
  }();
  if (!has_quick_flush) return;
  constexpr std::size_t kCacheLine = 64;
  for (std::size_t at = 0; at < bytes; at += kCacheLine) {
    asm volatile("clflushopt %0" : : "m"(static_cast<const char*>(data)[at]));
  }
  asm volatile("mfence" : : : "memory");
#endif
}

}  // namespace kiln::cpu
