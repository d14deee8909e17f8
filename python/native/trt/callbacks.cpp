// The interfaces that Python classes implement. An exception from one is printed, as it cannot pass through
// C++.

#include <cstring>

#include "bind.h"

namespace kiln::python {
namespace {

/// `Bound` is the interface, or the base of it, that Python knows.
template <class Interface, class Bound = Interface>
class Implemented : public Interface {
 protected:
  nb::object self() const { return nb::find(static_cast<const Bound*>(this)); }

  /// Runs `action` on the Python object, under the GIL.
  template <class Action, class Result = std::invoke_result_t<Action, nb::object>>
  Result guard(const Action& action, Result on_failure = {}) const noexcept {
    const nb::gil_scoped_acquire gil;
    try {
      try {
        return action(self());
      } catch (const nb::cast_error&) {
        PyErr_SetString(PyExc_TypeError, "a callback gave a result of the wrong type");
        throw nb::python_error();
      }
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(self());
    }
    return on_failure;
  }

  template <class Result, class... Arguments>
  Result ask(const char* method, const Arguments&... arguments) const noexcept {
    return guard([&](const nb::object& self) { return nb::cast<Result>(self.attr(method)(arguments...)); });
  }

  template <class... Arguments>
  void tell(const char* method, const Arguments&... arguments) const noexcept {
    guard([&](const nb::object& self) { return self.attr(method)(arguments...).is_valid(); });
  }
};

class PythonLogger final : public Implemented<ILogger> {
  void log(Severity severity, const char* message) noexcept override { tell("log", severity, message); }
};

class PythonRecorder final : public Implemented<IErrorRecorder> {
  int32_t getNbErrors() const noexcept override { return ask<int32_t>("num_errors"); }
  ErrorCode getErrorCode(int32_t index) const noexcept override {
    return ask<ErrorCode>("get_error_code", index);
  }
  ErrorDesc getErrorDesc(int32_t index) const noexcept override {
    return (description_ = ask<std::string>("get_error_desc", index)).c_str();
  }
  bool hasOverflowed() const noexcept override { return ask<bool>("has_overflowed"); }
  void clear() noexcept override { tell("clear"); }
  bool reportError(ErrorCode code, ErrorDesc description) noexcept override {
    tell("report_error", code, description);
    return false;
  }
  // Python counts the references.
  RefCount incRefCount() noexcept override { return 1; }
  RefCount decRefCount() noexcept override { return 1; }

  mutable std::string description_;
};

class PythonProfiler final : public Implemented<IProfiler> {
  void reportLayerTime(const char* layer, float ms) noexcept override {
    tell("report_layer_time", layer, ms);
  }
};

class PythonMonitor final : public Implemented<IProgressMonitor> {
  void phaseStart(const char* phase, const char* parent, int32_t steps) noexcept override {
    tell("phase_start", phase, parent != nullptr ? std::optional<std::string>(parent) : std::nullopt, steps);
  }
  bool stepComplete(const char* phase, int32_t step) noexcept override {
    return ask<bool>("step_complete", phase, step);
  }
  void phaseFinish(const char* phase) noexcept override { tell("phase_finish", phase); }
};

class PythonAllocator final : public Implemented<IOutputAllocator> {
  void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) override {
    return guard([&](const nb::object& self) {
      const nb::object address =
          nb::hasattr(self, "reallocate_output_async")
              ? self.attr("reallocate_output_async")(name, to_address(current), size, alignment,
                                                     to_address(stream))
              : self.attr("reallocate_output")(name, to_address(current), size, alignment);
      return address.is_none() ? nullptr : from_address(nb::cast<Address>(nb::int_(address)));
    });
  }
  void notifyShape(const char* name, const Dims& shape) noexcept override {
    tell("notify_shape", name, shape);
  }
};

class PythonListener final : public Implemented<IDebugListener> {
  bool processDebugTensor(const void* address, TensorLocation location, DataType type, const Dims& shape,
                          const char* name, cudaStream_t stream) override {
    tell("process_debug_tensor", to_address(address), location, type, shape, name, to_address(stream));
    return true;
  }
};

int64_t copy_chunk(nb::handle chunk, void* destination, int64_t most) {
  const Bytes bytes(chunk);
  if (bytes.size() > static_cast<std::size_t>(most)) return -1;
  std::memcpy(destination, bytes.data(), bytes.size());
  return static_cast<int64_t>(bytes.size());
}

class PythonReader final : public Implemented<IStreamReader> {
  int64_t read(void* destination, int64_t size) override {
    return guard(
        [&](const nb::object& self) { return copy_chunk(self.attr("read")(size), destination, size); },
        int64_t{-1});
  }
};

class PythonReaderV2 final : public Implemented<IStreamReaderV2> {
  int64_t read(void* destination, int64_t size, cudaStream_t stream) noexcept override {
    const auto fetch = [&](const nb::object& self) {
      return copy_chunk(self.attr("read")(size, to_address(stream)), destination, size);
    };
    return guard(fetch, int64_t{-1});
  }
  bool seek(int64_t offset, SeekPosition where) noexcept override { return ask<bool>("seek", offset, where); }
};

class PythonWriter final : public Implemented<IStreamWriter> {
  int64_t write(const void* data, int64_t size) override {
    return guard(
        [&](const nb::object& self) { return nb::cast<int64_t>(self.attr("write")(nb::bytes(data, size))); });
  }
};

/// Python's classes share one base, so each gets the methods of the legacy one.
class PythonCalibrator final : public Implemented<IInt8LegacyCalibrator, IInt8Calibrator> {
  double getQuantile() const noexcept override {
    return guard([](const nb::object& self) {
      return nb::hasattr(self, "get_quantile") ? nb::cast<double>(self.attr("get_quantile")()) : 0.0;
    });
  }
  double getRegressionCutoff() const noexcept override { return 1; }
  const void* readHistogramCache(std::size_t& /*length*/) noexcept override { return nullptr; }
  void writeHistogramCache(const void* /*data*/, std::size_t /*length*/) noexcept override {}

  int32_t getBatchSize() const noexcept override { return ask<int32_t>("get_batch_size"); }
  CalibrationAlgoType getAlgorithm() noexcept override { return ask<CalibrationAlgoType>("get_algorithm"); }

  /// A failure leaves the bindings null, which ends the build. It must not pass for the end of the data.
  bool getBatch(void* bindings[], const char* names[], int32_t count) noexcept override {
    const auto fill = [&](const nb::object& self) {
      std::optional<std::vector<Address>> batch;
      try {
        const nb::object given = self.attr("get_batch")(std::vector<std::string>(names, names + count));
        batch = nb::cast<decltype(batch)>(given);
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_StopIteration)) throw;
      }
      if (batch && std::ssize(*batch) == count) std::ranges::transform(*batch, bindings, from_address<>);
      return batch && !batch->empty();
    };
    return guard(fill, true);
  }

  const void* readCalibrationCache(std::size_t& length) noexcept override {
    cache_ = guard([](const nb::object& self) {
      const nb::object stored = self.attr("read_calibration_cache")();
      if (stored.is_none()) return std::string();
      const Bytes bytes(stored);
      return std::string(static_cast<const char*>(bytes.data()), bytes.size());
    });
    length = cache_.size();
    return cache_.empty() ? nullptr : cache_.data();
  }

  void writeCalibrationCache(const void* data, std::size_t length) noexcept override {
    guard([&](const nb::object& self) {
      return self.attr("write_calibration_cache")(nb::bytes(data, length)).is_valid();
    });
  }

  std::string cache_;
};

template <class Interface, class Implementation>
nb::class_<Interface, Implementation> bind_interface(nb::module_& module, const char* name) {
  return nb::class_<Interface, Implementation>(module, name).def(nb::init<>());
}

}  // namespace

void bind_callbacks(nb::module_& module) {
  using enum ILogger::Severity;
  auto logger = bind_interface<ILogger, PythonLogger>(module, "ILogger");
  logger.def(
      "__enter__", [](nb::handle self) { return self; }, nb::sig("def __enter__(self) -> typing.Self"));
  logger.def(
      "__exit__", [](nb::handle, const nb::args&) {}, nb::sig("def __exit__(self, *args: object) -> None"));
  nb::enum_<ILogger::Severity>(logger, "Severity", nb::is_arithmetic())
      .value("INTERNAL_ERROR", kINTERNAL_ERROR)
      .value("ERROR", kERROR)
      .value("WARNING", kWARNING)
      .value("INFO", kINFO)
      .value("VERBOSE", kVERBOSE)
      .export_values();

  bind_interface<IErrorRecorder, PythonRecorder>(module, "IErrorRecorder");
  bind_interface<IProfiler, PythonProfiler>(module, "IProfiler");
  bind_interface<IProgressMonitor, PythonMonitor>(module, "IProgressMonitor");
  bind_interface<IOutputAllocator, PythonAllocator>(module, "IOutputAllocator");
  bind_interface<IDebugListener, PythonListener>(module, "IDebugListener");
  bind_interface<IStreamReader, PythonReader>(module, "IStreamReader");
  bind_interface<IStreamReaderV2, PythonReaderV2>(module, "IStreamReaderV2");
  bind_interface<IStreamWriter, PythonWriter>(module, "IStreamWriter");
  bind_interface<IInt8Calibrator, PythonCalibrator>(module, "IInt8Calibrator");
}

}  // namespace kiln::python
