#pragma once

#include <fmt/core.h>

#include <string>
#include <type_traits>

#include "NvOnnxParser.h"
#include "kiln/data_type.h"
#include "kiln/error.h"
#include "kiln/logger.h"

namespace kiln::trt {

using namespace nvinfer1;
// Both namespaces have a DataType, so neither goes by that name here.
using Element = kiln::DataType;
using TrtType = nvinfer1::DataType;

/// fmt::vformat, which only log.cpp compiles.
std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

/// Ends a call because of something that the caller passed.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(ErrorKind::InvalidArgument, text<Args...>(pattern, arguments...));
}

/// Ends a call that TensorRT could serve.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(ErrorKind::Unsupported, text<Args...>(pattern, arguments...));
}

/// `pointer`, unless it is null.
template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) reject("{} is null", what);
  return pointer;
}

}  // namespace kiln::trt

/// Where an object's messages go. While one is alive, `::getLogger` may give its logger.
struct nvinfer1::IReporting::Log {
  explicit Log(ILogger& destination);
  Log(const Log& other);
  Log& operator=(const Log&) = delete;
  ~Log();

  void write(ILogger::Severity severity, const std::string& message) const noexcept;
  void warn(const std::string& message) const noexcept { write(ILogger::Severity::kWARNING, message); }
  /// Says that a setting has no effect.
  void note_idle(std::string_view setting, std::string_view reason) const noexcept;
  /// Logs and records the exception that is being handled.
  void report_exception(std::string_view call) const noexcept;
  kiln::Logger native() const;
  void set_recorder(IErrorRecorder* next) noexcept;

  /// TensorRT's convention for errors: a line in the log, and `on_failure` as the result.
  template <class Action>
  auto guard(std::string_view call, const Action& action,
             std::invoke_result_t<Action> on_failure = {}) const noexcept {
    try {
      return action();
    } catch (...) {
      report_exception(call);
      return on_failure;
    }
  }

  /// The same for an action with no result. Gives whether it succeeded.
  template <class Action>
  bool attempt(std::string_view call, const Action& action) const noexcept {
    return guard(call, [&] { return action(), true; });
  }

  ILogger& logger;
  IErrorRecorder* recorder = nullptr;
};

namespace kiln::trt {

using Log = IReporting::Log;

/// "cuda" wherever there is a GPU, since callers then pass device pointers. Else "cpu", with a warning.
std::string choose_target(const Log& log);

void warn_of_allocator(const IGpuAllocator* allocator, const Log& log);

}  // namespace kiln::trt
