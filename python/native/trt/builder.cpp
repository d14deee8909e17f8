#include "bind.h"

namespace kiln::python {
namespace {

using Profile = IOptimizationProfile;
using Config = IBuilderConfig;
using Values = std::vector<int64_t>;

void check_range(bool was_set, const Profile& profile) {
  if (!was_set || !profile.isValid())
    throw std::runtime_error(
        "min, opt and max must have one length, be in that order, and have no negative size");
}

void bind_profile(nb::module_& module) {
  using enum OptProfileSelector;
  nb::class_<Profile>(module, "IOptimizationProfile")
      .def(
          "set_shape",
          [](Profile& self, const char* input, const Dims& min, const Dims& opt, const Dims& max) {
            check_range(self.setDimensions(input, kMIN, min) && self.setDimensions(input, kOPT, opt) &&
                            self.setDimensions(input, kMAX, max),
                        self);
          },
          "input"_a, "min"_a, "opt"_a, "max"_a)
      .def(
          "get_shape",
          [](const Profile& self, const char* input) {
            if (!self.shapes().contains(input)) return std::vector<Dims>();
            return std::vector{self.getDimensions(input, kMIN), self.getDimensions(input, kOPT),
                               self.getDimensions(input, kMAX)};
          },
          "input"_a)
      .def(
          "set_shape_input",
          [](Profile& self, const char* input, const Values& min, const Values& opt, const Values& max) {
            const auto set = [&](OptProfileSelector select, const Values& values) {
              return self.setShapeValuesV2(input, select, values.data(), static_cast<int32_t>(values.size()));
            };
            check_range(set(kMIN, min) && set(kOPT, opt) && set(kMAX, max), self);
          },
          "input"_a, "min"_a, "opt"_a, "max"_a)
      .def(
          "get_shape_input",
          [](const Profile& self, const char* input) {
            std::vector<Values> lists;
            if (!self.values().contains(input)) return lists;
            for (const auto& [select, values] : self.values().at(input)) lists.push_back(values);
            return lists;
          },
          "input"_a)
      .def_prop_rw("extra_memory_target", &Profile::getExtraMemoryTarget, &Profile::setExtraMemoryTarget)
      .def("__bool__", &Profile::isValid);
}

std::vector<const char*> plugins_to_serialize(const Config& self) {
  std::vector<const char*> paths(self.getNbPluginsToSerialize());
  for (int32_t i = 0; i < std::ssize(paths); ++i) paths[i] = self.getPluginToSerialize(i);
  return paths;
}

void set_plugins_to_serialize(Config& self, const std::vector<std::string>& given) {
  std::vector<const char*> paths(given.size());
  std::ranges::transform(given, paths.begin(), &std::string::c_str);
  self.setPluginsToSerialize(paths.data(), static_cast<int32_t>(paths.size()));
}

void bind_config(nb::module_& module) {
  using C = Config;
  owned_class<ITimingCache>(module, "ITimingCache")
      .def("serialize", &ITimingCache::serialize, kNew)
      .def("combine", &ITimingCache::combine, "input_cache"_a, "ignore_mismatch"_a)
      .def("reset", &ITimingCache::reset);

  const auto takes_none = nb::for_setter(nb::arg().none());
  const auto keeps_it = nb::for_setter(nb::keep_alive<1, 2>());
  auto type = owned_class<C>(module, "IBuilderConfig");
  def_flags(type);
  type.def("reset", &C::reset)
      .def("set_memory_pool_limit", &C::setMemoryPoolLimit, "pool"_a, "pool_size"_a)
      .def("get_memory_pool_limit", &C::getMemoryPoolLimit, "pool"_a)
      .def_prop_rw("max_workspace_size", &C::getMaxWorkspaceSize, &C::setMaxWorkspaceSize)
      .def("add_optimization_profile", &C::addOptimizationProfile, "profile"_a)
      .def_prop_ro("num_optimization_profiles", &C::getNbOptimizationProfiles)
      .def_prop_rw("builder_optimization_level", &C::getBuilderOptimizationLevel,
                   &C::setBuilderOptimizationLevel)
      .def_prop_rw("profiling_verbosity", &C::getProfilingVerbosity, &C::setProfilingVerbosity)
      .def_prop_rw("progress_monitor", &C::getProgressMonitor, &C::setProgressMonitor, takes_none, keeps_it)
      .def("set_tactic_sources", &C::setTacticSources, "tactic_sources"_a)
      .def("get_tactic_sources", &C::getTacticSources)
      .def(
          "create_timing_cache",
          [](const C& self, nb::handle serialized) {
            const Bytes bytes(serialized);
            return self.createTimingCache(bytes.data(), bytes.size());
          },
          "serialized_timing_cache"_a, kNew)
      .def("set_timing_cache", &C::setTimingCache, "cache"_a, "ignore_mismatch"_a)
      .def("get_timing_cache", &C::getTimingCache, kPart)
      .def_prop_rw("avg_timing_iterations", &C::getAvgTimingIterations, &C::setAvgTimingIterations)
      .def_prop_rw("max_num_tactics", &C::getMaxNbTactics, &C::setMaxNbTactics)
      .def_prop_rw("max_aux_streams", &C::getMaxAuxStreams, &C::setMaxAuxStreams)
      .def_prop_rw(
          "profile_stream", [](const C& self) { return to_address(self.getProfileStream()); },
          [](C& self, Address stream) { self.setProfileStream(from_address<cudaStream_t>(stream)); })
      .def_prop_rw("tiling_optimization_level", &C::getTilingOptimizationLevel,
                   &C::setTilingOptimizationLevel)
      .def_prop_rw("l2_limit_for_tiling", &C::getL2LimitForTiling, &C::setL2LimitForTiling)
      .def_prop_rw("hardware_compatibility_level", &C::getHardwareCompatibilityLevel,
                   &C::setHardwareCompatibilityLevel)
      .def_prop_rw("runtime_platform", &C::getRuntimePlatform, &C::setRuntimePlatform)
      .def_prop_rw("engine_capability", &C::getEngineCapability, &C::setEngineCapability)
      .def_prop_rw("plugins_to_serialize", plugins_to_serialize, set_plugins_to_serialize)
      .def("set_preview_feature", &C::setPreviewFeature, "feature"_a, "enable"_a)
      .def("get_preview_feature", &C::getPreviewFeature, "feature"_a)
      .def_prop_rw("default_device_type", &C::getDefaultDeviceType, &C::setDefaultDeviceType)
      .def_prop_rw("DLA_core", &C::getDLACore, &C::setDLACore)
      .def("set_device_type", &C::setDeviceType, "layer"_a, "device_type"_a)
      .def("get_device_type", &C::getDeviceType, "layer"_a)
      .def("is_device_type_set", &C::isDeviceTypeSet, "layer"_a)
      .def("reset_device_type", &C::resetDeviceType, "layer"_a)
      .def("can_run_on_DLA", &C::canRunOnDLA, "layer"_a)
      .def_prop_rw("int8_calibrator", &C::getInt8Calibrator, &C::setInt8Calibrator, takes_none, keeps_it)
      .def("set_calibration_profile", &C::setCalibrationProfile, "profile"_a)
      .def("get_calibration_profile", &C::getCalibrationProfile, kPart)
      .def_prop_rw("quantization_flags", &C::getQuantizationFlags, &C::setQuantizationFlags)
      .def("set_quantization_flag", &C::setQuantizationFlag, "flag"_a)
      .def("clear_quantization_flag", &C::clearQuantizationFlag, "flag"_a)
      .def("get_quantization_flag", &C::getQuantizationFlag, "flag"_a);
}

}  // namespace

void bind_builder(nb::module_& module) {
  using B = IBuilder;
  bind_profile(module);
  bind_config(module);
  reporting_class<B>(module, "Builder")
      .def(nb::init<ILogger&>(), "logger"_a, nb::keep_alive<1, 2>())
      .def("create_network", &B::createNetworkV2, "flags"_a = 0, kNew, KeepsSelf())
      .def("create_builder_config", &B::createBuilderConfig, kNew, KeepsSelf())
      .def("create_optimization_profile", &B::createOptimizationProfile, kPart)
      .def("build_serialized_network", &B::buildSerializedNetwork, "network"_a, "config"_a, kNew,
           WithoutGil())
      .def("build_serialized_network_to_stream", &B::buildSerializedNetworkToStream, "network"_a, "config"_a,
           "writer"_a, WithoutGil())
      .def("build_engine_with_config", &B::buildEngineWithConfig, "network"_a, "config"_a, kNew, KeepsSelf(),
           WithoutGil())
      .def("build_engine", &B::buildEngineWithConfig, "network"_a, "config"_a, kNew, KeepsSelf(),
           WithoutGil())
      .def("is_network_supported", &B::isNetworkSupported, "network"_a, "config"_a)
      .def("get_plugin_registry", &B::getPluginRegistry, nb::rv_policy::reference)
      .def("reset", &B::reset)
      .def_prop_rw("max_batch_size", &B::getMaxBatchSize, &B::setMaxBatchSize)
      .def_prop_rw("max_threads", &B::getMaxThreads, &B::setMaxThreads)
      .def_prop_ro("platform_has_tf32", &B::platformHasTf32)
      .def_prop_ro("platform_has_fast_fp16", &B::platformHasFastFp16)
      .def_prop_ro("platform_has_fast_int8", &B::platformHasFastInt8)
      .def_prop_ro("num_DLA_cores", &B::getNbDLACores)
      .def_prop_ro("max_DLA_batch_size", &B::getMaxDLABatchSize);
}

}  // namespace kiln::python
