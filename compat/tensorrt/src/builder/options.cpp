#include "builder/options.h"

#include <algorithm>

namespace kiln::trt {
namespace {

using enum BuilderFlag;

constexpr std::string_view kPortable = "every engine loads on any device, and in any later release";
constexpr std::string_view kOwnTuning = "the optimization level decides how tactics are timed";
constexpr std::string_view kOwnTypes = "the types of Quantize and Dequantize layers are always used";

struct FlagNote {
  BuilderFlag flag;
  std::string_view name;
  std::string_view reason;
};

constexpr FlagNote kUnnecessaryFlags[] = {
    {kDEBUG, "kDEBUG", "use setDebugSync on a context"},
    {kFP8, "kFP8", kOwnTypes},
    {kINT4, "kINT4", kOwnTypes},
    {kDIRECT_IO, "kDIRECT_IO", "formats are converted within the neighbouring kernels where possible"},
    {kREJECT_EMPTY_ALGORITHMS, "kREJECT_EMPTY_ALGORITHMS", "every layer has a kernel"},
    {kVERSION_COMPATIBLE, "kVERSION_COMPATIBLE", kPortable},
    {kEXCLUDE_LEAN_RUNTIME, "kEXCLUDE_LEAN_RUNTIME", "an engine holds no runtime"},
    {kMONITOR_MEMORY, "kMONITOR_MEMORY", "the verbose log has the memory use"},
};

constexpr FlagNote kUnhonouredFlags[] = {
    {kFP4, "kFP4", "layers run in wider floats"},
    {kWEIGHT_STREAMING, "kWEIGHT_STREAMING", "all weights stay on the device"},
    {kEDITABLE_TIMING_CACHE, "kEDITABLE_TIMING_CACHE", "a timing cache's entries cannot be edited"},
    {kSTRICT_NANS, "kSTRICT_NANS", "an attention mask may still hide a NaN, or fail to"},
    {kDISTRIBUTIVE_INDEPENDENCE, "kDISTRIBUTIVE_INDEPENDENCE", "equal rows may round differently"},
};

void check_devices(const BuilderSettings& settings, const Definition& network, const Log& log) {
  if (settings.getEngineCapability() == EngineCapability::kSAFETY || settings.getFlag(kSAFETY_SCOPE))
    refuse("the safety runtime is not supported");
  if (settings.getEngineCapability() == EngineCapability::kDLA_STANDALONE) refuse("the DLA is not supported");
  if (settings.getRuntimePlatform() != RuntimePlatform::kSAME_AS_BUILD) refuse("Windows is not supported");
  const auto is_on_dla = [&](const auto& layer) {
    return settings.getDeviceType(layer.get()) == DeviceType::kDLA;
  };
  if (std::ranges::none_of(network.layers, is_on_dla)) return;
  if (!settings.getFlag(kGPU_FALLBACK))
    refuse("the DLA is not supported; kGPU_FALLBACK lets the build go on");
  log.warn("The DLA is not supported, so every layer falls back to the GPU");
}

/// A quantised type is all that a layer can ask for and not get, or get something better than.
void check_precisions(const BuilderSettings& settings, const Definition& network, const Log& log) {
  const auto is_quantised = [&](TrtType type) {
    return (type == TrtType::kINT8 && !settings.getFlag(kINT8)) || type == TrtType::kFP8 || is_packed(type);
  };
  const auto is_unmet = [&](const auto& layer) {
    using enum LayerType;
    const ILayer::State& state = layer->state();
    constexpr std::array kConverting = {kCAST, kCONSTANT, kDEQUANTIZE, kDYNAMIC_QUANTIZE,
                                        kFILL, kIDENTITY, kQUANTIZE};
    if (std::ranges::count(kConverting, state.type) > 0) return false;
    return (state.precision && is_quantised(*state.precision)) ||
           std::ranges::any_of(state.output_types,
                               [&](const auto& output) { return is_quantised(output.second); });
  };
  const auto first = std::ranges::find_if(network.layers, is_unmet);
  if (first == network.layers.end()) return;
  const std::string message = text("no layer computes in a quantised type, which {} ask for, first '{}'",
                                   std::ranges::count_if(network.layers, is_unmet), (*first)->getName());
  if (settings.getFlag(kOBEY_PRECISION_CONSTRAINTS))
    refuse("the precision constraints cannot be obeyed: {}", message);
  log.warn("Some precision constraints are not met: " + message);
}

void note_idle_tensors(const BuilderSettings& settings, const Definition& network, const Log& log) {
  bool has_inner_range = false;
  for (const auto& tensor : network.tensors) {
    const ITensor::State& state = tensor->state();
    if (state.is_input || state.is_output) continue;
    has_inner_range = has_inner_range || tensor->dynamicRangeIsSet();
    if (state.io_type && state.io_type != tensor->getType())
      log.warn(text("setType is only for inputs and outputs, so '{}' needs a Cast layer", state.name));
  }
  if (has_inner_range && !settings.getFlag(kINT8))
    log.note_idle("The dynamic range of an inner tensor", "kINT8 is not set");
  if (network.has_implicit_batch() && !network.builder_state->max_batch_size)
    log.warn(
        "The network is taken to have an implicit batch, for its plugin's sake; kEXPLICIT_BATCH rules that "
        "out");
  if (network.builder.getMaxBatchSize() > 1 && !network.has_implicit_batch())
    log.note_idle("setMaxBatchSize", "the network's batch is explicit");
}

void note_idle_settings(const BuilderSettings& settings, const Log& log) {
  const BuilderSettings defaults;
  for (const auto& [flag, name, reason] : kUnnecessaryFlags) {
    if (settings.getFlag(flag)) log.note_idle(name, reason);
  }
  for (const auto& [flag, name, reason] : kUnhonouredFlags) {
    if (settings.getFlag(flag)) log.warn(text("{} is not supported: {}", name, reason));
  }
  const auto note = [&](auto getter, std::string_view name, std::string_view reason) {
    if ((settings.*getter)() != (defaults.*getter)()) log.note_idle(name, reason);
  };
  using Settings = BuilderSettings;
  note(&Settings::getAvgTimingIterations, "setAvgTimingIterations", kOwnTuning);
  note(&Settings::getMinTimingIterations, "setMinTimingIterations", kOwnTuning);
  note(&Settings::getMaxNbTactics, "setMaxNbTactics", kOwnTuning);
  note(&Settings::getProfileStream, "setProfileStream", "tactics are timed in a stream of the builder's own");
  note(&Settings::getTilingOptimizationLevel, "setTilingOptimizationLevel", "tile sizes are always tuned");
  note(&Settings::getL2LimitForTiling, "setL2LimitForTiling", "tile sizes are always tuned");
  note(&Settings::getHardwareCompatibilityLevel, "setHardwareCompatibilityLevel", kPortable);
  note(&Settings::getDLACore, "setDLACore", "no layer runs on the DLA");
  note(&Settings::getQuantizationFlags, "setQuantizationFlags", "ranges do not depend on fusion");
  for (int pool = 1; pool < EnumMax<MemoryPoolType>(); ++pool) {
    if (settings.getMemoryPoolLimit(static_cast<MemoryPoolType>(pool)) != Settings::kNoLimit)
      log.warn(text("Memory pool {} is not limited: only kWORKSPACE can be", pool));
  }
  for (int feature = 1; feature < EnumMax<PreviewFeature>(); ++feature) {
    if (settings.getPreviewFeature(static_cast<PreviewFeature>(feature)))
      log.note_idle(text("Preview feature {}", feature), "there are no preview features");
  }
  if (settings.getInt8Calibrator() != nullptr && !settings.getFlag(kINT8))
    log.warn("The calibrator is not called, as kINT8 is not set");
  if (settings.getNbPluginsToSerialize() > 0)
    log.warn("An engine cannot hold plugin libraries, so load them before it is deserialized");
}

Precision precision_of(const BuilderSettings& settings, const Definition& network) {
  const auto is_set = [&](BuilderFlag flag) { return settings.getFlag(flag); };
  if (network.is_strongly_typed() &&
      std::ranges::any_of(std::array{kFP16, kBF16, kINT8, kFP8, kINT4, kFP4}, is_set))
    reject("a strongly typed network takes no precision flag");
  return is_set(kFP16) ? Precision::Float16 : is_set(kBF16) ? Precision::BFloat16 : Precision::Float32;
}

}  // namespace

BuildOptions to_options(const BuilderSettings& settings, const Definition& network, const Log& log) {
  constexpr int kHighestLevel = 5;
  check_devices(settings, network, log);
  if (settings.getFlag(kREFIT_INDIVIDUAL) && settings.getFlag(kSTRIP_PLAN))
    refuse("kSTRIP_PLAN strips all weights, so it cannot go with kREFIT_INDIVIDUAL");
  check_precisions(settings, network, log);
  note_idle_settings(settings, log);
  note_idle_tensors(settings, network, log);
  const auto uses = [&](TacticSource source) { return (settings.getTacticSources() & kilnBit(source)) != 0; };
  BuildOptions options{
      .precision = precision_of(settings, network),
      .allow_tf32 = settings.getFlag(kTF32),
      .sparsity = settings.getFlag(kSPARSE_WEIGHTS) ? Sparsity::Enable : Sparsity::Disable,
      .tactic_sources = {.cublas_lt = uses(TacticSource::kCUBLAS_LT), .cudnn = uses(TacticSource::kCUDNN)},
      .logger = log.native(),
      .optimization_level = std::min(settings.getBuilderOptimizationLevel(), kHighestLevel),
      .allow_device_mismatch = settings.ignoresMismatch(),
      .error_on_timing_cache_miss = settings.getFlag(kERROR_ON_TIMING_CACHE_MISS),
      .disk_cache = {.timings = !settings.getFlag(kDISABLE_TIMING_CACHE),
                     .kernels = !settings.getFlag(kDISABLE_COMPILATION_CACHE)},
      .refit = settings.getFlag(kREFIT) || settings.getFlag(kREFIT_IDENTICAL) ||
               settings.getFlag(kREFIT_INDIVIDUAL) || settings.getFlag(kSTRIP_PLAN)};
  if (const ITimingCache* cache = settings.getTimingCache(); cache != nullptr && options.disk_cache.timings)
    options.timing_cache = *cache->entries();
  if (settings.getMaxWorkspaceSize() != BuilderSettings::kNoLimit)
    options.workspace_limit = settings.getMaxWorkspaceSize();
  if (settings.getMaxAuxStreams() >= 0) options.max_aux_streams = settings.getMaxAuxStreams();
  return options;
}

}  // namespace kiln::trt
