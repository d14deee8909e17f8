// The extension behind the package: a thin layer over the public API. _native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <filesystem>
#include <tuple>

#include "arrays.h"
#include "kiln/build.h"
#include "kiln/error.h"
#include "kiln/inspect.h"
#include "kiln/onnx.h"
#include "kiln/plugin.h"

namespace kiln::python {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Messages quote models, which need not hold valid UTF-8.
nb::object decode(std::string_view text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  constexpr std::array kClasses = {"InvalidModelError", "UnsupportedError", "InvalidArgumentError",
                                   "OutOfMemoryError",  "DeviceError",      "InternalError"};
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("tensorkiln._errors").attr(kClasses.at(static_cast<std::size_t>(error.kind())));
    PyErr_SetObject(type.ptr(), type(decode(error.what()), decode(error.node())).ptr());
  }
}

/// Writes to Python's logger "tensorkiln". It holds no Python object, so it may be destroyed without the GIL.
Logger python_logger() {
  static constexpr std::array kLevels = {40, 30, 20, 10};
  const auto find_logger = [] { return nb::module_::import_("logging").attr("getLogger")("tensorkiln"); };
  Logger logger{Severity::Error, [find_logger](Severity severity, std::string_view message) {
                  const nb::gil_scoped_acquire gil;
                  find_logger().attr("log")(kLevels.at(static_cast<std::size_t>(severity)), decode(message));
                }};
  const int level = nb::cast<int>(find_logger().attr("getEffectiveLevel")());
  for (const Severity severity : {Severity::Warning, Severity::Info, Severity::Verbose}) {
    if (kLevels.at(static_cast<std::size_t>(severity)) >= level) logger.threshold = severity;
  }
  return logger;
}

/// A file's path or its contents.
class Source {
 public:
  explicit Source(nb::handle source) : is_file_(!nb::isinstance<nb::bytes>(source)) {
    if (is_file_) {
      path_ = nb::cast<std::filesystem::path>(source);
    } else {
      const auto bytes = nb::borrow<nb::bytes>(source);
      bytes_ = {static_cast<const std::byte*>(bytes.data()), bytes.size()};
    }
  }

  Network import() const { return is_file_ ? import_onnx(path_) : import_onnx(bytes_); }
  Engine load(const LoadOptions& options) const {
    return is_file_ ? Engine::load(path_, options) : Engine::deserialize(bytes_, options);
  }

 private:
  bool is_file_;
  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
};

using Ranges = std::map<std::string, std::tuple<Extents, Extents, Extents>>;

BuildOptions completed(BuildOptions options, const std::vector<Ranges>& profiles, nb::handle progress) {
  options.logger = python_logger();
  for (const Ranges& ranges : profiles) {
    InputShapes& shapes = options.profiles.emplace_back();
    for (const auto& [name, range] : ranges)
      shapes[name] = {std::get<0>(range), std::get<1>(range), std::get<2>(range)};
  }
  options.progress = [progress](const BuildProgress& step) {
    const nb::gil_scoped_acquire gil;
    // This is what lets Ctrl-C end a build.
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!progress.is_none()) progress(step.phase, step.done, step.total);
  };
  return options;
}

Engine build_engine(nb::handle model, const BuildOptions& given, const std::vector<Ranges>& profiles,
                    nb::handle progress) {
  const BuildOptions options = completed(given, profiles, progress);
  const Source source(model);
  const nb::gil_scoped_release released;
  return build(source.import(), options);
}

/// Gives the text of a calibration cache.
std::string calibrate_model(nb::handle model, const BuildOptions& given, const std::vector<Ranges>& profiles,
                            nb::handle progress) {
  const BuildOptions options = completed(given, profiles, progress);
  const Source source(model);
  const nb::gil_scoped_release released;
  return format_calibration_cache(calibrate(source.import(), options), options.calibration_method);
}

Engine load_engine(nb::handle engine, const std::string& target, int cpu_threads, bool cublas_lt,
                   bool cudnn) {
  const LoadOptions options{.target = target,
                            .cpu_threads = cpu_threads,
                            .tactic_sources = {.cublas_lt = cublas_lt, .cudnn = cudnn},
                            .logger = python_logger()};
  const Source source(engine);
  const nb::gil_scoped_release released;
  return source.load(options);
}

template <class T>
nb::bytes serialize(const T& object) {
  std::vector<std::byte> bytes;
  {
    const nb::gil_scoped_release released;
    bytes = object.serialize();
  }
  return nb::bytes(bytes.data(), bytes.size());
}

nb::list describe_tensors(const std::vector<TensorInfo>& tensors) {
  nb::list rows;
  for (const TensorInfo& info : tensors) {
    rows.append(nb::make_tuple(info.name, to_string(info.type), info.shape, info.min, info.opt, info.max));
  }
  return rows;
}

nb::list describe_tensors(const std::vector<LayerTensor>& tensors) {
  nb::list rows;
  for (const LayerTensor& tensor : tensors)
    rows.append(nb::make_tuple(to_string(tensor.type), tensor.shape, tensor.description));
  return rows;
}

nb::list describe_layers(const Engine& engine, int profile) {
  nb::list rows;
  for (const LayerInfo& layer : engine.layers(profile)) {
    rows.append(nb::make_tuple(layer.name, layer.kind, layer.tactic, layer.source_nodes,
                               describe_tensors(layer.inputs), describe_tensors(layer.outputs),
                               layer.precision, layer.float32_reason, layer.unquantized_reason,
                               layer.unfused_reason, layer.unchained_reason));
  }
  return rows;
}

using Views = std::map<std::string, const View*>;

TensorMap borrow_tensors(const Views& views) {
  TensorMap tensors;
  for (const auto& [name, view] : views) tensors[name] = {view->type(), view->shape(), view->data(), nullptr};
  return tensors;
}

nb::list describe_weights(const Engine& engine) {
  nb::list rows;
  for (const auto& [name, value] : engine.weights())
    rows.append(nb::make_tuple(name, to_string(value.type()), to_numpy(value)));
  return rows;
}

Engine refit_from_arrays(const Engine& engine, const Views& weights) {
  const TensorMap tensors = borrow_tensors(weights);
  const Logger logger = python_logger();
  const nb::gil_scoped_release released;
  return engine.refitted(tensors, logger);
}

Engine refit_from_model(const Engine& engine, nb::handle model) {
  const Source source(model);
  const Logger logger = python_logger();
  const nb::gil_scoped_release released;
  return engine.refitted_from(source.import(), logger);
}

std::string write_report(const Engine& engine, const Views& inputs, int profile, bool is_timed,
                         const nb::bytes& title) {
  const ReportOptions options{
      borrow_tensors(inputs), profile, is_timed, {title.c_str(), title.size()}, python_logger()};
  const nb::gil_scoped_release released;
  return report(engine, options);
}

/// A copy, as the caller may fill the same arrays again.
void add_sample(BuildOptions& options, const Views& views) {
  TensorMap& sample = options.calibration.emplace_back(borrow_tensors(views));
  for (auto& [name, value] : sample) value = Tensor::copy_of(value.type(), value.shape(), value.bytes());
}

nb::dict run_on_host(Context& context, const Views& views) {
  const TensorMap inputs = borrow_tensors(views);
  TensorMap outputs;
  {
    const nb::gil_scoped_release released;
    outputs = context.run(inputs);
  }
  nb::dict arrays;
  for (const auto& [name, tensor] : outputs) arrays[nb::cast(name)] = to_numpy(tensor);
  return arrays;
}

/// For its lifetime, the GIL is released and `allocate(name, shape)` supplies the outputs that are not bound.
class RunScope {
 public:
  RunScope(Context& context, nb::handle allocate) : context_(context) {
    context.set_output_allocator([allocate](const TensorInfo& output, const Extents& shape, std::size_t) {
      const nb::gil_scoped_acquire gil;
      const nb::object view = allocate(output.name, shape);
      return nb::cast<const View&>(view).data();
    });
  }
  RunScope(const RunScope&) = delete;
  RunScope& operator=(const RunScope&) = delete;
  ~RunScope() { context_.set_output_allocator({}); }

 private:
  Context& context_;
  nb::gil_scoped_release released_;
};

Stream to_stream(std::uintptr_t handle) { return {reinterpret_cast<void*>(handle)}; }

void bind_view(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def(nb::init<nb::ndarray<nb::ro>, bool>(), nb::arg("array"), nb::arg("is_bfloat16") = false)
      .def_prop_ro("dtype", &View::type_name)
      .def_prop_ro("shape", &View::shape)
      .def_prop_ro("address", [](const View& view) { return reinterpret_cast<std::uintptr_t>(view.data()); })
      .def_prop_ro("nbytes", &View::byte_size)
      .def_prop_ro("is_dense", &View::is_dense)
      .def_prop_ro("gpu", &View::gpu);
}

void bind_device(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_prop_ro("gpu", [](const Device& device) { return device.is_gpu() ? device.ordinal() : -1; })
      .def_prop_ro("description", &Device::description)
      .def("allocate",
           [](const Device& device, std::string_view type, const Extents& shape) {
             return allocate_array(device, parse_data_type(type).value(), shape);
           })
      .def(
          "copy",
          [](const Device& device, const View& to, const View& from) {
            if (to.byte_size() != from.byte_size())
              throw Error(ErrorKind::Internal, "sizes of a copy differ");
            if (to.byte_size() > 0) device.copy(to.data(), from.data(), to.byte_size());
            device.synchronize();
          },
          WithoutGil())
      .def("synchronize", [](const Device& device) { device.synchronize(); }, WithoutGil());
}

void bind_context(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def("run", run_on_host)
      .def("set_input",
           [](Context& context, std::string_view name, const View& view) {
             context.set_input(name, view.type(), view.shape(), view.data());
           })
      .def("set_output", [](Context& context, std::string_view name,
                            const View& view) { context.set_output(name, view.data(), view.byte_size()); })
      .def("unbind_output",
           [](Context& context, std::string_view name) { context.set_output(name, nullptr, 0); })
      .def("output_shape", &Context::output_shape)
      .def("enqueue",
           [](Context& context, std::uintptr_t stream, nb::handle allocate) {
             const RunScope scope(context, allocate);
             context.enqueue(to_stream(stream));
           })
      .def("time_layers", [](Context& context, std::uintptr_t stream, nb::handle allocate) {
        const RunScope scope(context, allocate);
        std::vector<std::tuple<std::string, double>> times;
        for (const LayerTime& layer : context.time_layers(to_stream(stream))) {
          times.emplace_back(layer.name, layer.milliseconds);
        }
        return times;
      });
}

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("profile_count", &Engine::profile_count)
      .def("inputs",
           [](const Engine& engine, int profile) { return describe_tensors(engine.inputs(profile)); })
      .def("outputs",
           [](const Engine& engine, int profile) { return describe_tensors(engine.outputs(profile)); })
      .def("layers", describe_layers)
      .def("report", write_report)
      .def("memory_use",
           [](const Engine& engine, int profile) {
             const MemoryUse use = engine.memory_use(profile);
             return nb::make_tuple(use.weights, use.activations, use.scratch);
           })
      .def("device", &Engine::device)
      .def("create_context", &Engine::create_context, WithoutGil())
      .def(
          "save", [](const Engine& engine, const std::filesystem::path& path) { engine.save(path); },
          WithoutGil())
      .def("serialize", serialize<Engine>)
      .def("is_refittable", &Engine::is_refittable)
      .def("weights", describe_weights)
      .def("refitted", refit_from_arrays)
      .def("refitted_from", refit_from_model);
}

void bind_timing_cache(nb::module_& module) {
  nb::class_<TimingCache>(module, "TimingCache")
      .def_static("deserialize",
                  [](const nb::bytes& bytes) {
                    return TimingCache::deserialize(
                        {static_cast<const std::byte*>(bytes.data()), bytes.size()}, python_logger());
                  })
      .def_static("load",
                  [](const std::filesystem::path& path) { return TimingCache::load(path, python_logger()); })
      .def("serialize", serialize<TimingCache>)
      .def("save", &TimingCache::save, WithoutGil())
      .def("merge_into", &TimingCache::merge_into, WithoutGil())
      .def("combine", &TimingCache::combine)
      .def("clear", &TimingCache::clear)
      .def("size", &TimingCache::size)
      .def("devices", &TimingCache::devices);
}

void bind_enums(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::Float32)
      .value("fp16", Precision::Float16)
      .value("bf16", Precision::BFloat16);
  nb::enum_<Quantization>(module, "Quantization")
      .value("int8", Quantization::Int8)
      .value("fp8", Quantization::Float8);
  nb::enum_<CalibrationMethod>(module, "CalibrationMethod")
      .value("minmax", CalibrationMethod::MinMax)
      .value("entropy", CalibrationMethod::Entropy)
      .value("percentile", CalibrationMethod::Percentile);
  nb::enum_<Sparsity>(module, "Sparsity")
      .value("disable", Sparsity::Disable)
      .value("enable", Sparsity::Enable)
      .value("force", Sparsity::Force);
}

void bind_build_options(nb::module_& module) {
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def(nb::init<>())
      .def_rw("target", &BuildOptions::target)
      .def_rw("precision", &BuildOptions::precision)
      .def_rw("allow_tf32", &BuildOptions::allow_tf32)
      .def_rw("cpu_threads", &BuildOptions::cpu_threads)
      .def_rw("optimization_level", &BuildOptions::optimization_level)
      .def_rw("time_budget", &BuildOptions::time_budget)
      .def_rw("timing_cache", &BuildOptions::timing_cache)
      .def_rw("allow_device_mismatch", &BuildOptions::allow_device_mismatch)
      .def_rw("error_on_timing_cache_miss", &BuildOptions::error_on_timing_cache_miss)
      .def_rw("refit", &BuildOptions::refit)
      .def_rw("workspace_limit", &BuildOptions::workspace_limit)
      .def_rw("max_aux_streams", &BuildOptions::max_aux_streams)
      .def_rw("tolerance", &BuildOptions::tolerance)
      .def_rw("quantization", &BuildOptions::quantization)
      .def_rw("calibration_method", &BuildOptions::calibration_method)
      .def_rw("calibration_percentile", &BuildOptions::calibration_percentile)
      .def_rw("sparsity", &BuildOptions::sparsity)
      .def("add_sample", add_sample)
      .def("set_calibration_cache",
           [](BuildOptions& options, const nb::bytes& text) {
             options.ranges = parse_calibration_cache({text.c_str(), text.size()});
           })
      .def("set_raised_layers",
           [](BuildOptions& options, const std::vector<std::string>& float32,
              const std::vector<std::string>& unquantized) {
             options.float32_layers = {float32.begin(), float32.end()};
             options.unquantized_layers = {unquantized.begin(), unquantized.end()};
           })
      .def("set_tactic_sources", [](BuildOptions& options, bool cublas_lt,
                                    bool cudnn) { options.tactic_sources = {cublas_lt, cudnn}; })
      .def(
          "set_disk_cache",
          [](BuildOptions& options, bool is_on, const std::optional<std::filesystem::path>& folder) {
            options.disk_cache = {.timings = is_on, .kernels = is_on, .folder = folder.value_or("")};
          },
          nb::arg("is_on"), nb::arg("folder").none());
}

void bind_module(nb::module_& module) {
  nb::register_exception_translator(translate_error);
  // Daemon threads and tracebacks keep objects until after this check would run.
  nb::set_leak_warnings(false);
  bind_enums(module);
  bind_view(module);
  bind_device(module);
  bind_context(module);
  bind_engine(module);
  bind_timing_cache(module);
  bind_build_options(module);
  module.def("build", build_engine, nb::arg("model"), nb::arg("options"), nb::arg("profiles"),
             nb::arg("progress").none());
  module.def("calibrate", calibrate_model, nb::arg("model"), nb::arg("options"), nb::arg("profiles"),
             nb::arg("progress").none());
  module.def("load", load_engine);
  module.def("load_plugin_library", load_plugin_library);
  module.def("version", version);
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_native, module) { kiln::python::bind_module(module); }
