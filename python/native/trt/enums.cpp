#include <sstream>

#include "NvOnnxParser.h"
#include "bind.h"

namespace kiln::python {
namespace {

/// From such as "kA, kB = kA, kC".
std::vector<std::pair<std::string, int>> enumerators_in(const char* declaration) {
  std::vector<std::pair<std::string, int>> found;
  std::istringstream list(declaration);
  int value = -1;
  for (std::string entry; std::getline(list, entry, ',');) {
    if (entry.find('=') == std::string::npos) ++value;
    const std::size_t first = entry.find('k') + 1;
    found.emplace_back(entry.substr(first, entry.find(' ', first) - first), value);
  }
  return found;
}

template <class Enum>
nb::enum_<Enum> bind_enum(nb::module_& module, const char* name) {
  nb::enum_<Enum> type(module, name);
  for (const auto& [spelling, value] : enumerators_in(decltype(kilnEnumOf(Enum()))::text()))
    type.value(spelling.c_str(), static_cast<Enum>(value));
  const auto number = [](Enum value) { return static_cast<int>(value); };
  return type.def("__int__", number).def("__index__", number);
}

nb::object item_size(DataType type) {
  using enum DataType;
  if (type == kINT4 || type == kFP4) return nb::float_(0.5);
  return nb::int_(type == kINT64                     ? 8
                  : type == kFLOAT || type == kINT32 ? 4
                  : type == kHALF || type == kBF16   ? 2
                                                     : 1);
}

}  // namespace

void bind_enums(nb::module_& module) {
  bind_enum<DataType>(module, "DataType")
      .def_prop_ro("itemsize", item_size, nb::sig("def itemsize(self) -> int"));
  bind_enum<LayerType>(module, "LayerType").value("KV_CACHE_UPDATE", LayerType::kKVCACHE_UPDATE);
  bind_enum<nvinfer1::ErrorCode>(module, "ErrorCodeTRT");
  bind_enum<nvonnxparser::ErrorCode>(module, "ErrorCode");
  bind_enum<nvonnxparser::OnnxParserFlag>(module, "OnnxParserFlag");
#define KILN_BIND(Enum) bind_enum<Enum>(module, #Enum)
  KILN_BIND(ActivationType);
  KILN_BIND(AttentionNormalizationOp);
  KILN_BIND(BoundingBoxFormat);
  KILN_BIND(BuilderFlag);
  KILN_BIND(CalibrationAlgoType);
  KILN_BIND(CollectiveOperation);
  KILN_BIND(CumulativeOperation);
  KILN_BIND(DeviceType);
  KILN_BIND(ElementWiseOperation);
  KILN_BIND(EngineCapability);
  KILN_BIND(EngineStat);
  KILN_BIND(ExecutionContextAllocationStrategy);
  KILN_BIND(FillOperation);
  KILN_BIND(GatherMode);
  KILN_BIND(HardwareCompatibilityLevel);
  KILN_BIND(InterpolationMode);
  KILN_BIND(KVCacheMode);
  KILN_BIND(LayerInformationFormat);
  KILN_BIND(LoopOutput);
  KILN_BIND(MatrixOperation);
  KILN_BIND(MemoryPoolType);
  KILN_BIND(MoEActType);
  KILN_BIND(NetworkDefinitionCreationFlag);
  KILN_BIND(PaddingMode);
  KILN_BIND(PluginFieldType);
  KILN_BIND(PoolingType);
  KILN_BIND(PreviewFeature);
  KILN_BIND(ProfilingVerbosity);
  KILN_BIND(QuantizationFlag);
  KILN_BIND(ReduceOperation);
  KILN_BIND(ResizeCoordinateTransformation);
  KILN_BIND(ResizeRoundMode);
  KILN_BIND(ResizeSelector);
  KILN_BIND(RuntimePlatform);
  KILN_BIND(SampleMode);
  KILN_BIND(ScaleMode);
  KILN_BIND(ScatterMode);
  KILN_BIND(SeekPosition);
  KILN_BIND(SerializationFlag);
  KILN_BIND(TacticSource);
  KILN_BIND(TempfileControlFlag);
  KILN_BIND(TensorFormat);
  KILN_BIND(TensorIOMode);
  KILN_BIND(TensorLocation);
  KILN_BIND(TensorRTPhase);
  KILN_BIND(TilingOptimizationLevel);
  KILN_BIND(TopKOperation);
  KILN_BIND(TripLimit);
  KILN_BIND(UnaryOperation);
  KILN_BIND(WeightsRole);
#undef KILN_BIND
}

}  // namespace kiln::python
