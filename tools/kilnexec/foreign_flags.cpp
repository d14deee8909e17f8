#include "foreign_flags.h"

#include <algorithm>
#include <cctype>

#include "console.h"
#include "flags.h"

namespace kilnexec {
namespace {

using enum Verdict;

constexpr std::string_view kOneRuntime = "there is one runtime, and no engine holds a copy of it";
constexpr std::string_view kNoTemporaryCode = "no code is unpacked into temporary files";
constexpr std::string_view kTimingEffort =
    "--builderOptimizationLevel and --buildBudget set how much is timed";
constexpr std::string_view kTiling = "tile sizes are tactics, and are timed like any other";
constexpr std::string_view kResidentWeights = "all weights stay in device memory";
constexpr std::string_view kCalibrationShapes = "calibration runs --loadInputs, at the shapes of --shapes";
constexpr std::string_view kNoDla = "TensorKiln does not use the DLA";
constexpr std::string_view kNoSafety = "there is no safety runtime";
constexpr std::string_view kNoRoutes = "build routes are settings of TensorRT's compiler";
constexpr std::string_view kOnlyOnnx = "only ONNX models are read; use --onnx";

// The first entry that fits a flag and its value applies.
constexpr ForeignFlag kForeignFlags[] = {
    {"--explicitBatch", "", Unnecessary, "the batch is always a dimension of the model"},
    {"--asyncFileReader", "", Unnecessary, "there is one way to read an engine"},
    {"--directIO", "", Unnecessary, "inputs and outputs are used in the formats that they are given"},
    {"--pluginInstanceNorm --pi", "", Unnecessary, "instance normalisation is built in"},
    {"--decomposableAttentions", "LAYERS", Unnecessary,
     "attention that cannot be fused always runs in parts"},
    {"--int4", "", Unnecessary, "weights that a model has in INT4 always stay packed"},
    {"--calibProfile", "N", Unnecessary, kCalibrationShapes},
    {"--minShapesCalib --optShapesCalib --maxShapesCalib", "SHAPES", Unnecessary, kCalibrationShapes},
    {"--avgTiming --minTiming --maxTactics", "N", Unnecessary, kTimingEffort},
    {"--tilingOptimizationLevel", "N", Unnecessary, kTiling},
    {"--l2LimitForTiling", "SIZE", Unnecessary, kTiling},
    {"--tacticSources", "CUBLAS|EDGE_MASK_CONVOLUTIONS|JIT_CONVOLUTIONS", Unnecessary,
     "no tactic comes from this source"},
    {"--preview", "FEATURES", Unnecessary, "there are no preview features"},
    {"--persistentCacheRatio", "N", Unnecessary, "no kernel reserves part of the L2 cache"},
    {"--weightStreamingBudget", "-2|-1|100%", Unnecessary, kResidentWeights},
    {"--versionCompatible --vc", "", Unnecessary, "later releases load every engine"},
    {"--hardwareCompatibilityLevel", "none|ampere+|sameComputeCapability", Unnecessary,
     "every engine loads on every device"},
    {"--runtimePlatform", "SameAsBuild", Unnecessary, "an engine is not tied to the machine that built it"},
    {"--useRuntime", "full|lean|dispatch", Unnecessary, kOneRuntime},
    {"--excludeLeanRuntime", "", Unnecessary, kOneRuntime},
    {"--leanDLLPath", "FILE", Unnecessary, kOneRuntime},
    {"--tempdir", "FOLDER", Unnecessary, kNoTemporaryCode},
    {"--tempfileControls", "CONTROLS", Unnecessary, kNoTemporaryCode},
    {"--ignoreParsedPluginLibs", "", Unnecessary, "a model never makes a library load"},
    {"--useSpinWait --noSpinWait", "", Unnecessary, "the driver decides how to wait for the GPU"},
    {"--separateProfileRun", "", Unnecessary, "layers are always timed in runs of their own"},
    {"--profilingVerbosity --nvtxMode", "none|layer_names_only|detailed|default|verbose", Unnecessary,
     "every engine describes its layers in full"},
    {"--useDLACore", "-1", Unnecessary, kNoDla},
    {"--allowGPUFallback", "", Unnecessary, "no layer runs on the DLA"},

    {"--allowWeightStreaming", "", Unused, kResidentWeights},

    {"--useDLACore", "N", NeedsFallback, kNoDla},
    {"--layerDeviceTypes", "LAYERS", NeedsFallback, kNoDla},
    {"--adjustForDLA --reportCapabilityDLA --uint8AsymmetricQuantizationDLA", "", NeedsFallback, kNoDla},
    {"--memPoolSize", "dlaSRAM|dlaLocalDRAM|dlaGlobalDRAM", NeedsFallback, kNoDla},

    {"--buildDLAStandalone", "", Refused, kNoDla},
    {"--safe --restricted --consistency --dumpKernelText", "", Refused, kNoSafety},
    {"--safetyPlugins --remoteAutoTuningConfig", "VALUE", Refused, kNoSafety},
    {"--cpuOnly", "", Refused, "it belongs to the safety runtime; --target=cuda:sm_86 builds without a GPU"},
    {"--weightStreamingBudget", "BUDGET", Refused, kResidentWeights},
    {"--memPoolSize", "tacticSharedMem", Refused, "the shared memory of kernels cannot be limited"},
    {"--useManagedMemory", "", Refused, "inputs and outputs are in device memory; see --noDataTransfers"},
    {"--distributiveIndependence", "", Refused, "equal rows of a tensor are not promised equal rounding"},
    {"--runtimePlatform", "WindowsAMD64", Refused, "there is no runtime for Windows"},
    {"--markUnfusedTensorsAsDebugTensors", "", Refused, "tensors are kept by name; use --markDebug"},
    {"--tuneBuildRoutes --setBuildRoute --tuningSearch --tuningCacheFile --tuningTimeOut", "VALUE", Refused,
     kNoRoutes},
    {"--continue --dryRun --saveAllEngines", "", Refused, kNoRoutes},
    {"--batch --maxBatch", "N", Refused, "the batch is a dimension of the model; use --shapes"},
    {"--uff --deploy --model", "FILE", Refused, kOnlyOnnx},
};

bool takes_any_value(const ForeignFlag& flag) {
  return std::ranges::all_of(flag.value, [](unsigned char letter) { return std::isupper(letter) != 0; });
}

const ForeignFlag& entry_for(const Argument& argument) {
  std::vector<std::string_view> choices;
  for (const ForeignFlag& flag : kForeignFlags) {
    if (!is_among(flag.names, argument.flag)) continue;
    if (flag.value == "N") argument.number();
    if (takes_any_value(flag) || argument.is_one_of(flag.value)) return flag;
    for (const std::string_view choice : split(flag.value, '|')) choices.push_back(choice);
  }
  reject("{}: '{}' is not one of {}", argument.flag, argument.value, joined(choices));
}

}  // namespace

std::span<const ForeignFlag> foreign_flags() { return kForeignFlags; }

const ForeignFlag* find_foreign_flag(std::string_view name) {
  for (const ForeignFlag& flag : kForeignFlags) {
    if (is_among(flag.names, name)) return &flag;
  }
  return nullptr;
}

void answer_foreign_flags(std::span<const Argument> arguments, bool allows_fallback) {
  for (const Argument& argument : arguments) {
    const ForeignFlag& flag = entry_for(argument);
    const std::string name = takes_any_value(flag) ? argument.flag : argument.flag + "=" + argument.value;
    switch (flag.verdict) {
      case Unnecessary: info("{} is unnecessary: {}", name, flag.reason); break;
      case Unused: warn("{} changes nothing: {}", name, flag.reason); break;
      case Refused: reject("{} is not supported: {}", name, flag.reason);
      case NeedsFallback:
        if (!allows_fallback)
          reject("{} is not supported: {}; --allowGPUFallback goes on without it", name, flag.reason);
        warn("{} changes nothing: {}, so every layer falls back", name, flag.reason);
    }
  }
}

}  // namespace kilnexec
