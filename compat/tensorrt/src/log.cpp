#define FMT_HEADER_ONLY
#include "log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "kiln/device.h"

namespace kiln::trt {
namespace {

class StderrLogger final : public ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "[TensorKiln] %s\n", message);
  }
};

struct LiveLogs {
  std::mutex mutex;
  std::vector<const Log*> logs;
  StderrLogger fallback;
};

/// Never destroyed, since an application's static objects may log after that.
LiveLogs& live_logs() {
  static auto* const instance = new LiveLogs;
  return *instance;
}

ErrorCode code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidModel: return ErrorCode::kINVALID_CONFIG;
    case ErrorKind::Unsupported: return ErrorCode::kUNSUPPORTED_STATE;
    case ErrorKind::InvalidArgument: return ErrorCode::kINVALID_ARGUMENT;
    case ErrorKind::OutOfMemory: return ErrorCode::kFAILED_ALLOCATION;
    case ErrorKind::Device: return ErrorCode::kFAILED_EXECUTION;
    case ErrorKind::Internal: break;
  }
  return ErrorCode::kINTERNAL_ERROR;
}

}  // namespace

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string choose_target(const Log& log) {
  if (has_gpu()) return "cuda";
  log.warn("There is no GPU, so TensorKiln runs this engine on the CPU, and its addresses are host pointers");
  return "cpu";
}

void warn_of_allocator(const IGpuAllocator* allocator, const Log& log) {
  if (allocator != nullptr)
    log.warn("The GPU allocator is not used; setDeviceMemoryV2 gives a context its memory");
}

}  // namespace kiln::trt

namespace nvinfer1 {

using kiln::trt::live_logs;
using kiln::trt::text;

IReporting::Log::Log(ILogger& destination) : logger(destination) {
  const std::scoped_lock lock(live_logs().mutex);
  live_logs().logs.push_back(this);
}

IReporting::Log::Log(const Log& other) : Log(other.logger) { set_recorder(other.recorder); }

IReporting::Log::~Log() {
  set_recorder(nullptr);
  const std::scoped_lock lock(live_logs().mutex);
  std::erase(live_logs().logs, this);
}

void IReporting::Log::write(ILogger::Severity severity, const std::string& message) const noexcept {
  // A Logger makes plain text of whatever bytes a model's names hold.
  const kiln::Logger printer{.sink = [&](kiln::Severity, std::string_view line) {
    logger.log(severity, std::string(line).c_str());
  }};
  printer.write(kiln::Severity::Error, message);
}

void IReporting::Log::note_idle(std::string_view setting, std::string_view reason) const noexcept {
  write(ILogger::Severity::kINFO, text("{} has no effect: {}", setting, reason));
}

void IReporting::Log::report_exception(std::string_view call) const noexcept {
  ErrorCode code = ErrorCode::kUNSPECIFIED_ERROR;
  std::string cause = "an exception of an unknown type";
  try {
    throw;
  } catch (const kiln::Error& error) {
    code = kiln::trt::code_of(error.kind());
    cause = error.what();
  } catch (const std::bad_alloc&) {
    code = ErrorCode::kFAILED_ALLOCATION;
    cause = "out of memory";
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {  // Nothing more is known of it.
  }
  const std::string message = text("{}: {}", call, cause);
  write(code == ErrorCode::kINTERNAL_ERROR ? ILogger::Severity::kINTERNAL_ERROR : ILogger::Severity::kERROR,
        message);
  if (recorder != nullptr)
    recorder->reportError(code, message.substr(0, IErrorRecorder::kMAX_DESC_LENGTH).c_str());
}

kiln::Logger IReporting::Log::native() const {
  using enum ILogger::Severity;
  return {kiln::Severity::Verbose, [this](kiln::Severity severity, std::string_view message) {
            constexpr std::array kSeverities = {kERROR, kWARNING, kINFO, kVERBOSE};
            logger.log(kSeverities.at(static_cast<std::size_t>(severity)), std::string(message).c_str());
          }};
}

void IReporting::Log::set_recorder(IErrorRecorder* next) noexcept {
  if (next != nullptr) next->incRefCount();
  if (recorder != nullptr) recorder->decRefCount();
  recorder = next;
}

void IReporting::setErrorRecorder(IErrorRecorder* recorder) noexcept { log().set_recorder(recorder); }
IErrorRecorder* IReporting::getErrorRecorder() const noexcept { return log().recorder; }
ILogger* IReporting::getLogger() const noexcept { return &log().logger; }

}  // namespace nvinfer1

nvinfer1::ILogger* getLogger() noexcept {
  auto& live = kiln::trt::live_logs();
  const std::scoped_lock lock(live.mutex);
  return live.logs.empty() ? &live.fallback : &live.logs.back()->logger;
}

int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
