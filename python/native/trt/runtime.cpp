#include <nanobind/stl/variant.h>

#include <array>

#include "bind.h"

namespace kiln::python {
namespace {

using Engine = ICudaEngine;
using Context = IExecutionContext;
using Addresses = std::vector<Address>;

constexpr std::array kSelectors = {OptProfileSelector::kMIN, OptProfileSelector::kOPT,
                                   OptProfileSelector::kMAX};

int export_buffer(PyObject* self, Py_buffer* view, int flags) {
  const IHostMemory& memory = *nb::inst_ptr<IHostMemory>(self);
  return PyBuffer_FillInfo(view, self, memory.data(), static_cast<Py_ssize_t>(memory.size()), 0, flags);
}

void bind_small_classes(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(export_buffer)}, {0, nullptr}};
  owned_class<IHostMemory>(module, "IHostMemory", nb::type_slots(slots))
      .def_prop_ro("nbytes", &IHostMemory::size)
      .def_prop_ro("dtype", &IHostMemory::type);
  auto serialization = owned_class<ISerializationConfig>(module, "ISerializationConfig");
  def_flags(serialization);
  owned_class<IRuntimeConfig>(module, "IRuntimeConfig")
      .def("set_execution_context_allocation_strategy",
           &IRuntimeConfig::setExecutionContextAllocationStrategy, "strategy"_a)
      .def("get_execution_context_allocation_strategy",
           &IRuntimeConfig::getExecutionContextAllocationStrategy);
}

std::vector<Dims> profile_shapes(const Engine& self, const char* name, int32_t profile) {
  std::vector<Dims> shapes;
  for (const OptProfileSelector select : kSelectors) {
    if (shapes.emplace_back(self.getProfileShape(name, profile, select)).nbDims < 0) return {};
  }
  return shapes;
}

std::vector<std::vector<int64_t>> profile_values(const Engine& self, int32_t profile, const char* name) {
  std::vector<std::vector<int64_t>> lists;
  for (const OptProfileSelector select : kSelectors) {
    const int64_t* values = self.getProfileTensorValuesV2(name, profile, select);
    if (values == nullptr) return {};
    const Dims shape = self.getTensorShape(name);
    lists.emplace_back(values, values + (shape.nbDims > 0 ? shape.d[0] : 1));
  }
  return lists;
}

/// TensorRT 8 takes a binding by its index or its name.
using BindingKey = std::variant<int32_t, std::string>;

int32_t index_of(const Engine& engine, const BindingKey& key) {
  const auto* name = std::get_if<std::string>(&key);
  return name != nullptr ? engine.getBindingIndex(name->c_str()) : std::get<int32_t>(key);
}

template <auto kAsk>
auto about_binding(const Engine& self, const BindingKey& key) {
  return (self.*kAsk)(index_of(self, key));
}

// There is no `num_bindings`, by which clients tell TensorRT 8 from 10.
void def_bindings(nb::class_<Engine>& type) {
  const auto item = [](const Engine& self, const BindingKey& key) -> BindingKey {
    if (std::holds_alternative<std::string>(key)) return index_of(self, key);
    const int32_t count = self.getNbIOTensors();
    const int32_t index = std::get<int32_t>(key);
    if (index < -count || index >= count) throw nb::index_error("the engine has no such tensor");
    return self.getIOTensorName(index < 0 ? index + count : index);
  };
  type.def("__getitem__", item)
      .def_prop_ro("max_batch_size", &Engine::getMaxBatchSize)
      .def("get_binding_index", &Engine::getBindingIndex, "name"_a)
      .def("get_binding_name", &Engine::getBindingName, "index"_a)
      .def("binding_is_input", about_binding<&Engine::bindingIsInput>, "binding"_a)
      .def("get_binding_shape", about_binding<&Engine::getBindingDimensions>, "binding"_a)
      .def("get_binding_dtype", about_binding<&Engine::getBindingDataType>, "binding"_a)
      .def("is_shape_binding", about_binding<&Engine::isShapeBinding>, "binding"_a)
      .def(
          "get_profile_shape",
          [](const Engine& self, int32_t profile, const BindingKey& key) {
            return profile_shapes(self, self.getBindingTensorName(index_of(self, key)), profile);
          },
          "profile_index"_a, "binding"_a);
}

void def_engine(nb::class_<Engine>& type) {
  using E = Engine;
  using Strategy = ExecutionContextAllocationStrategy;
  type.def("serialize", &E::serialize, kNew, WithoutGil())
      .def("create_serialization_config", &E::createSerializationConfig, kNew)
      .def("serialize_with_config", &E::serializeWithConfig, "config"_a, kNew, WithoutGil())
      .def("create_execution_context", nb::overload_cast<Strategy>(&E::createExecutionContext),
           "strategy"_a = Strategy::kSTATIC, kNew, KeepsSelf())
      .def("create_execution_context", nb::overload_cast<IRuntimeConfig*>(&E::createExecutionContext),
           "runtime_config"_a.none(), kNew, KeepsSelf())
      .def("create_execution_context_without_device_memory", &E::createExecutionContextWithoutDeviceMemory,
           kNew, KeepsSelf())
      .def("create_runtime_config", &E::createRuntimeConfig, kNew)
      .def("create_engine_inspector", &E::createEngineInspector, kNew, KeepsSelf())
      .def_prop_ro("name", &E::getName)
      .def_prop_ro("num_io_tensors", &E::getNbIOTensors)
      .def_prop_ro("num_layers", &E::getNbLayers)
      .def_prop_ro("num_optimization_profiles", &E::getNbOptimizationProfiles)
      .def_prop_ro("num_aux_streams", &E::getNbAuxStreams)
      .def_prop_ro("has_implicit_batch_dimension", &E::hasImplicitBatchDimension)
      .def_prop_ro("refittable", &E::isRefittable)
      .def_prop_ro("engine_capability", &E::getEngineCapability)
      .def_prop_ro("tactic_sources", &E::getTacticSources)
      .def_prop_ro("profiling_verbosity", &E::getProfilingVerbosity)
      .def_prop_ro("hardware_compatibility_level", &E::getHardwareCompatibilityLevel)
      .def_prop_ro("device_memory_size", &E::getDeviceMemorySizeV2)
      .def_prop_ro("device_memory_size_v2", &E::getDeviceMemorySizeV2)
      .def("get_device_memory_size_for_profile", &E::getDeviceMemorySizeForProfileV2, "profile_index"_a)
      .def("get_device_memory_size_for_profile_v2", &E::getDeviceMemorySizeForProfileV2, "profile_index"_a)
      .def("get_engine_stat", &E::getEngineStat, "stat"_a)
      .def("get_tensor_name", &E::getIOTensorName, "index"_a)
      .def("get_tensor_mode", &E::getTensorIOMode, "name"_a)
      .def("get_tensor_shape", &E::getTensorShape, "name"_a)
      .def("get_tensor_dtype", &E::getTensorDataType, "name"_a)
      .def("get_tensor_location", &E::getTensorLocation, "name"_a)
      .def("is_shape_inference_io", &E::isShapeInferenceIO, "name"_a)
      .def("is_debug_tensor", &E::isDebugTensor, "name"_a)
      .def("get_aliased_input_tensor", &E::getAliasedInputTensor, "name"_a)
      .def("get_tensor_format", &E::getTensorFormat, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_format_desc", &E::getTensorFormatDesc, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_vectorized_dim", &E::getTensorVectorizedDim, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_components_per_element", &E::getTensorComponentsPerElement, "name"_a,
           "profile_index"_a = 0)
      .def("get_tensor_bytes_per_component", &E::getTensorBytesPerComponent, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_profile_shape", profile_shapes, "name"_a, "profile_index"_a)
      .def("get_tensor_profile_values", profile_values, "profile_index"_a, "name"_a)
      .def(
          "get_tensor_profile_values",
          [](const E& self, const char* name, int32_t profile) {
            return profile_values(self, profile, name);
          },
          "name"_a, "profile_index"_a)
      .def_prop_ro("streamable_weights_size", &E::getStreamableWeightsSize)
      .def_prop_ro("weight_streaming_scratch_memory_size", &E::getWeightStreamingScratchMemorySize)
      .def_prop_rw("weight_streaming_budget_v2", &E::getWeightStreamingBudgetV2,
                   &E::setWeightStreamingBudgetV2)
      .def("get_weight_streaming_automatic_budget", &E::getWeightStreamingAutomaticBudget);
  def_bindings(type);
}

/// A list that is too short would be read past its end. `profiles` is how many parts of it are read.
std::vector<void*> to_pointers(const Context& context, const Addresses& addresses, int profiles) {
  if (std::ssize(addresses) < context.getEngine().getNbIOTensors() * int64_t{profiles})
    throw nb::value_error("there must be an address for each input and output");
  std::vector<void*> pointers(addresses.size());
  std::ranges::transform(addresses, pointers.begin(), from_address<>);
  return pointers;
}

bool enqueue_batch(Context& self, int32_t batch, const Addresses& bindings, Address stream,
                   std::optional<Address> consumed) {
  auto event = from_address<cudaEvent_t>(consumed.value_or(Address()));
  return self.enqueue(batch, to_pointers(self, bindings, self.getOptimizationProfile() + 1).data(),
                      from_address<cudaStream_t>(stream), &event);
}

void def_execution(nb::class_<Context>& type) {
  type.def(
          "execute_async_v3",
          [](Context& self, Address stream) { return self.enqueueV3(from_address<cudaStream_t>(stream)); },
          "stream_handle"_a, WithoutGil())
      .def(
          "execute_v2",
          [](Context& self, const Addresses& bindings) {
            return self.executeV2(to_pointers(self, bindings, 1).data());
          },
          "bindings"_a, WithoutGil())
      .def(
          "execute_async_v2",
          [](Context& self, const Addresses& bindings, Address stream, std::optional<Address> consumed) {
            return enqueue_batch(self, 1, bindings, stream, consumed);
          },
          "bindings"_a, "stream_handle"_a, "input_consumed"_a = nb::none(), WithoutGil())
      .def("execute_async", enqueue_batch, "batch_size"_a = 1, "bindings"_a = Addresses(),
           "stream_handle"_a = 0, "input_consumed"_a = nb::none(), WithoutGil())
      .def(
          "execute",
          [](Context& self, int32_t batch, const Addresses& bindings) {
            return self.execute(batch, to_pointers(self, bindings, self.getOptimizationProfile() + 1).data());
          },
          "batch_size"_a = 1, "bindings"_a = Addresses(), WithoutGil());
}

std::vector<std::string> infer_shapes(Context& self) {
  std::vector<const char*> names(self.getEngine().getNbIOTensors());
  const int32_t missing = self.inferShapes(static_cast<int32_t>(names.size()), names.data());
  if (missing < 0) throw std::runtime_error("the inputs' shapes do not fit the network; the log says why");
  return {names.begin(), names.begin() + missing};
}

void def_context(nb::class_<Context>& type) {
  using C = Context;
  const auto set_profile = [](C& self, int32_t profile, Address stream) {
    return self.setOptimizationProfileAsync(profile, from_address<cudaStream_t>(stream));
  };
  type.def_prop_ro("engine", &C::getEngine)
      .def_prop_rw("name", &C::getName, &C::setName)
      .def_prop_rw("debug_sync", &C::getDebugSync, &C::setDebugSync)
      .def_prop_rw("active_optimization_profile", &C::getOptimizationProfile, &C::setOptimizationProfile)
      .def("set_optimization_profile_async", set_profile, "profile_index"_a, "stream_handle"_a)
      .def("get_runtime_config", &C::getRuntimeConfig, kPart)
      .def("set_input_shape", &C::setInputShape, "name"_a, "shape"_a)
      .def("get_tensor_shape", &C::getTensorShape, "name"_a)
      .def("get_tensor_strides", &C::getTensorStrides, "name"_a)
      .def("get_max_output_size", &C::getMaxOutputSize, "name"_a)
      .def("set_binding_shape", &C::setBindingDimensions, "binding"_a, "shape"_a)
      .def("get_binding_shape", &C::getBindingDimensions, "binding"_a)
      .def("infer_shapes", infer_shapes)
      .def_prop_ro("all_binding_shapes_specified", &C::allInputDimensionsSpecified)
      .def_prop_ro("all_shape_inputs_specified", &C::allInputShapesSpecified)
      .def(
          "set_tensor_address",
          [](C& self, const char* name, Address memory) {
            return self.setTensorAddress(name, from_address(memory));
          },
          "name"_a, "memory"_a)
      .def(
          "get_tensor_address",
          [](C& self, const char* name) { return to_address(self.getTensorAddress(name)); }, "name"_a)
      .def("set_output_allocator", &C::setOutputAllocator, "name"_a, "output_allocator"_a.none(),
           nb::keep_alive<1, 3>())
      .def("get_output_allocator", &C::getOutputAllocator, "name"_a, nb::rv_policy::reference)
      .def(
          "set_input_consumed_event",
          [](C& self, Address event) { return self.setInputConsumedEvent(from_address<cudaEvent_t>(event)); },
          "event"_a)
      .def("get_input_consumed_event", [](C& self) { return to_address(self.getInputConsumedEvent()); })
      .def(
          "set_device_memory",
          [](C& self, Address memory, int64_t size) { self.setDeviceMemoryV2(from_address(memory), size); },
          "memory"_a, "size"_a)
      .def_prop_rw(
          "device_memory", [](C&) { return nb::none(); },
          [](C& self, Address memory) { self.setDeviceMemory(from_address(memory)); })
      .def("update_device_memory_size_for_shapes", &C::updateDeviceMemorySizeForShapes)
      .def_prop_rw("profiler", &C::getProfiler, &C::setProfiler, nb::for_setter(nb::arg().none()),
                   nb::for_setter(nb::keep_alive<1, 2>()))
      .def_prop_rw("enqueue_emits_profile", &C::getEnqueueEmitsProfile, &C::setEnqueueEmitsProfile)
      .def("report_to_profiler", &C::reportToProfiler)
      .def("set_debug_listener", &C::setDebugListener, "listener"_a.none(), nb::keep_alive<1, 2>())
      .def("get_debug_listener", &C::getDebugListener, nb::rv_policy::reference)
      .def("set_tensor_debug_state", &C::setTensorDebugState, "name"_a, "flag"_a)
      .def("get_debug_state", &C::getDebugState, "name"_a)
      .def("set_all_tensors_debug_state", &C::setAllTensorsDebugState, "flag"_a)
      .def_prop_rw("unfused_tensors_debug_state", &C::getUnfusedTensorsDebugState,
                   &C::setUnfusedTensorsDebugState)
      .def_prop_rw("persistent_cache_limit", &C::getPersistentCacheLimit, &C::setPersistentCacheLimit)
      .def_prop_rw("nvtx_verbosity", &C::getNvtxVerbosity, &C::setNvtxVerbosity)
      .def(
          "set_aux_streams",
          [](C& self, const Addresses& streams) {
            self.setAuxStreams(nullptr, static_cast<int32_t>(streams.size()));
          },
          "aux_streams"_a);
  def_execution(type);
}

Engine* deserialize(IRuntime& self, nb::handle source) {
  const auto from_stream = [&](auto& reader) {
    const nb::gil_scoped_release released;
    return self.deserializeCudaEngine(reader);
  };
  if (nb::isinstance<IStreamReader>(source)) return from_stream(nb::cast<IStreamReader&>(source));
  if (nb::isinstance<IStreamReaderV2>(source)) return from_stream(nb::cast<IStreamReaderV2&>(source));
  const Bytes bytes(source);
  const nb::gil_scoped_release released;
  return self.deserializeCudaEngine(bytes.data(), bytes.size());
}

void bind_loader(nb::module_& module) {
  using R = IRuntime;
  reporting_class<R>(module, "Runtime")
      .def(nb::init<ILogger&>(), "logger"_a, nb::keep_alive<1, 2>())
      .def("deserialize_cuda_engine", deserialize, "serialized_engine"_a, kNew, KeepsSelf())
      .def("get_plugin_registry", &R::getPluginRegistry, nb::rv_policy::reference)
      .def("load_runtime", &R::loadRuntime, "path"_a, kNew, KeepsSelf())
      .def_prop_ro("num_DLA_cores", &R::getNbDLACores)
      .def_prop_rw("DLA_core", &R::getDLACore, &R::setDLACore)
      .def_prop_rw("max_threads", &R::getMaxThreads, &R::setMaxThreads)
      .def_prop_rw("temporary_directory", &R::getTemporaryDirectory, &R::setTemporaryDirectory)
      .def_prop_rw("tempfile_control_flags", &R::getTempfileControlFlags, &R::setTempfileControlFlags)
      .def_prop_rw("engine_host_code_allowed", &R::getEngineHostCodeAllowed, &R::setEngineHostCodeAllowed);
}

template <auto kList>
std::vector<const char*> list_weights(IRefitter& self) {
  std::vector<const char*> names((self.*kList)(0, nullptr));
  (self.*kList)(static_cast<int32_t>(names.size()), names.data());
  return names;
}

template <auto kList>
std::pair<std::vector<const char*>, std::vector<WeightsRole>> list_roles(IRefitter& self) {
  const int32_t count = (self.*kList)(0, nullptr, nullptr);
  std::pair lists = {std::vector<const char*>(count), std::vector<WeightsRole>(count)};
  (self.*kList)(count, lists.first.data(), lists.second.data());
  return lists;
}

/// Keeps an array for as long as it is the newest under its key, if the refitter took it.
bool hold(IRefitter& refitter, bool was_set, const nb::object& key, const HeldWeights& weights) {
  if (!was_set) return false;
  const nb::object attributes = nb::find(refitter).attr("__dict__");
  attributes.attr("setdefault")("_arrays", nb::dict())[key] =
      nb::handle(static_cast<const PyObject*>(weights.owner.get()));
  return true;
}

void bind_refitter(nb::module_& module) {
  using R = IRefitter;
  reporting_class<R>(module, "Refitter", nb::dynamic_attr())
      .def(nb::init<Engine&, ILogger&>(), "engine"_a, "logger"_a, nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 3>())
      .def(
          "set_named_weights",
          [](R& self, const char* name, const HeldWeights& held, TensorLocation location) {
            return hold(self, self.setNamedWeights(name, held.weights, location), nb::str(name), held);
          },
          "name"_a, "weights"_a, "location"_a = TensorLocation::kHOST)
      .def(
          "set_weights",
          [](R& self, const char* layer, WeightsRole role, const HeldWeights& held) {
            return hold(self, self.setWeights(layer, role, held.weights), nb::make_tuple(layer, role), held);
          },
          "layer_name"_a, "role"_a, "weights"_a)
      .def("unset_named_weights", &R::unsetNamedWeights, "weights_name"_a)
      .def(
          "get_named_weights",
          [](R& self, const char* name) {
            const Weights weights = self.getNamedWeights(name);
            return value_type("Weights")(weights.type, to_address(weights.values), weights.count);
          },
          "weights_name"_a)
      .def("get_weights_location", &R::getWeightsLocation, "weights_name"_a)
      .def(
          "get_weights_prototype",
          [](R& self, const char* name) { return to_python(self.getWeightsPrototype(name)); },
          "weights_name"_a)
      .def("get_all_weights", list_weights<&R::getAllWeights>)
      .def("get_missing_weights", list_weights<&R::getMissingWeights>)
      .def("get_all", list_roles<&R::getAll>)
      .def("get_missing", list_roles<&R::getMissing>)
      .def("refit_cuda_engine", &R::refitCudaEngine, WithoutGil())
      .def(
          "refit_cuda_engine_async",
          [](R& self, Address stream) {
            return self.refitCudaEngineAsync(from_address<cudaStream_t>(stream));
          },
          "stream_handle"_a, WithoutGil())
      .def_prop_rw("weights_validation", &R::getWeightsValidation, &R::setWeightsValidation)
      .def_prop_rw("max_threads", &R::getMaxThreads, &R::setMaxThreads);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_small_classes(module);
  auto engine = reporting_class<Engine>(module, "ICudaEngine");
  auto context = reporting_class<Context>(module, "IExecutionContext");
  using I = IEngineInspector;
  reporting_class<I>(module, "EngineInspector")
      .def_prop_rw("execution_context", &I::getExecutionContext, &I::setExecutionContext,
                   nb::for_setter(nb::arg().none()), nb::for_setter(nb::keep_alive<1, 2>()))
      .def("get_layer_information", &I::getLayerInformation, "layer_index"_a, "format"_a)
      .def("get_engine_information", &I::getEngineInformation, "format"_a);
  def_engine(engine);
  def_context(context);
  bind_loader(module);
  bind_refitter(module);
}

}  // namespace kiln::python
