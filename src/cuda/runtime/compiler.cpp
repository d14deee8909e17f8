#include "cuda/runtime/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "cuda/backend.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/kernel_headers.h"
#include "cuda/runtime/shared_library.h"
#include "support/error.h"
#include "support/hash.h"

namespace kiln::cuda {
namespace {

#define KILN_NVRTC_FUNCTIONS(X) \
  X(nvrtcCompileProgram)        \
  X(nvrtcCreateProgram)         \
  X(nvrtcDestroyProgram)        \
  X(nvrtcGetCUBIN)              \
  X(nvrtcGetCUBINSize)          \
  X(nvrtcGetErrorString)        \
  X(nvrtcGetNumSupportedArchs)  \
  X(nvrtcGetPTX)                \
  X(nvrtcGetPTXSize)            \
  X(nvrtcGetProgramLog)         \
  X(nvrtcGetProgramLogSize)     \
  X(nvrtcGetSupportedArchs)     \
  X(nvrtcVersion)

struct Nvrtc {
#define KILN_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  KILN_NVRTC_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
  /// Ascending.
  std::vector<int> capabilities;

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail(ErrorKind::Device, "NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  std::string version() const {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    return kiln::format("{}.{}", major, minor);
  }
};

std::optional<Nvrtc> load_nvrtc(const char* file) {
  const SharedLibrary library({file});
  if (!library.is_open()) return std::nullopt;
  Nvrtc nvrtc;
#define KILN_FIND(name) library.find(#name, nvrtc.name);
  KILN_NVRTC_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
  // NVRTC opens this by name alone, which fails in a toolkit that the loader does not know.
  const SharedLibrary builtins({kiln::format("libnvrtc-builtins.so.{}", nvrtc.version()).c_str()});
  int count = 0;
  nvrtc.check(nvrtc.nvrtcGetNumSupportedArchs(&count));
  nvrtc.capabilities.resize(count);
  nvrtc.check(nvrtc.nvrtcGetSupportedArchs(nvrtc.capabilities.data()));
  return nvrtc;
}

const std::optional<Nvrtc>& nvrtc_13() {
  static const std::optional<Nvrtc> nvrtc = load_nvrtc("libnvrtc.so.13");
  return nvrtc;
}

const std::optional<Nvrtc>& nvrtc_12() {
  static const std::optional<Nvrtc> nvrtc = load_nvrtc("libnvrtc.so.12");
  return nvrtc;
}

/// NVRTC 13 has dropped the GPUs before Turing, and code needs a driver of its compiler's major version.
const Nvrtc& nvrtc_for(int capability, int driver_version) {
  constexpr int kOldestFor12 = 50;
  constexpr int kOldestFor13 = 75;
  if (capability < kOldestFor12) {
    fail(ErrorKind::Device, "sm_{} is too old for CUDA 12 and 13, which start at sm_{}; use the target cpu",
         capability, kOldestFor12);
  }
  if (driver_version < 12000) fail_old_driver();
  const bool suits_13 = capability >= kOldestFor13 && driver_version >= 13000;
  if (suits_13 && nvrtc_13()) return *nvrtc_13();  // NOLINT(bugprone-unchecked-optional-access)
  if (nvrtc_12()) return *nvrtc_12();              // NOLINT(bugprone-unchecked-optional-access)
  const std::string_view need = suits_13 ? "NVRTC 13 or 12"
                                : capability < kOldestFor13
                                    ? "NVRTC 12, the last to serve that architecture"
                                    : "NVRTC 12 (or a driver for CUDA 13, and NVRTC 13)";
  fail(ErrorKind::Device,
       "compiling kernels for sm_{} needs {}, which was not found; install the Python package {} or the CUDA "
       "{} toolkit, or name its folder in LD_LIBRARY_PATH",
       capability, need, suits_13 ? "nvidia-cuda-nvrtc" : "nvidia-cuda-nvrtc-cu12", suits_13 ? 13 : 12);
}

constexpr std::array<const char*, 3> kOptions = {"--std=c++20", "--device-as-default-execution-space",
                                                 "--disable-warnings"};

/// Hopper's wgmma exists only in the architecture-specific target.
std::string machine_architecture(int capability) {
  return kiln::format("sm_{}{}", capability, capability == 90 ? "a" : "");
}

}  // namespace

bool has_compiler() { return nvrtc_13() || nvrtc_12(); }

void require_compiler(int capability, int driver_version) { nvrtc_for(capability, driver_version); }

std::string compiler_name(int capability, int driver_version) {
  return "NVRTC " + nvrtc_for(capability, driver_version).version();
}

std::vector<std::byte> compile_cubin(const std::string& source, int capability, int driver_version) {
  const Nvrtc& nvrtc = nvrtc_for(capability, driver_version);
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelHeader& header : kernel_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  nvrtc.check(nvrtc.nvrtcCreateProgram(&program, source.c_str(), "stage.cu", static_cast<int>(names.size()),
                                       texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.nvrtcDestroyProgram)> owner(&program,
                                                                                 nvrtc.nvrtcDestroyProgram);

  const int newest_known = *std::prev(std::ranges::upper_bound(nvrtc.capabilities, capability));
  const bool is_known = newest_known == capability;
  const std::string architecture =
      "--gpu-architecture=" +
      (is_known ? machine_architecture(capability) : kiln::format("compute_{}", newest_known));
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(architecture.c_str());

  std::size_t size = 0;
  const nvrtcResult result =
      nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result == NVRTC_ERROR_COMPILATION) {
    nvrtc.check(nvrtc.nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    nvrtc.check(nvrtc.nvrtcGetProgramLog(program, log.data()));
    fail_internal(kiln::format("a generated kernel does not compile:\n{}", log.c_str()));
  }
  nvrtc.check(result);
  nvrtc.check((is_known ? nvrtc.nvrtcGetCUBINSize : nvrtc.nvrtcGetPTXSize)(program, &size));
  std::vector<std::byte> code(size);
  nvrtc.check(
      (is_known ? nvrtc.nvrtcGetCUBIN : nvrtc.nvrtcGetPTX)(program, reinterpret_cast<char*>(code.data())));
  return code;
}

std::string code_key(const std::string& source, int capability) {
  static const std::string environment = [] {
    std::string text = join(kOptions, " ");
    for (const KernelHeader& header : kernel_headers())
      text += kiln::format("\n{}\n{}", header.name, header.text);
    return digest(text);
  }();
  return digest(kiln::format("{} {}\n{}", environment, machine_architecture(capability), source));
}

}  // namespace kiln::cuda
