#include "builder/calibration.h"

#include <algorithm>

#include "kiln/device.h"
#include "kiln/type_inference.h"
#include "notes.h"

namespace kiln::trt {
namespace {

void choose_method(IInt8Calibrator& calibrator, BuildOptions& options) {
  const CalibrationAlgoType algorithm = calibrator.getAlgorithm();
  options.calibration_method =
      algorithm == CalibrationAlgoType::kMINMAX_CALIBRATION   ? CalibrationMethod::MinMax
      : algorithm == CalibrationAlgoType::kLEGACY_CALIBRATION ? CalibrationMethod::Percentile
                                                              : CalibrationMethod::Entropy;
  const auto* legacy = dynamic_cast<const IInt8LegacyCalibrator*>(&calibrator);
  if (legacy != nullptr && legacy->getQuantile() > 0)
    options.calibration_percentile = 100 * legacy->getQuantile();
}

/// Those of the calibration profile, or else the ones that the first profile is tuned for.
InputShapes batch_shapes(const Definition& definition, const BuilderSettings& settings,
                         const BuildOptions& options) {
  InputShapes shapes = options.profiles.front();
  if (const IOptimizationProfile* profile = settings.getCalibrationProfile()) {
    if (!profile->isValid())
      reject("the calibration profile lacks a kMIN, kOPT or kMAX, or they are out of order");
    for (const auto& [name, given] : profile->shapes()) shapes[name].opt = given.at(OptProfileSelector::kOPT);
  }
  for (const ITensor* input : definition.inputs) {
    if (definition.has_implicit_batch() && !input->state().is_broadcast)
      shapes.at(input->getName()).opt.front() = settings.getInt8Calibrator()->getBatchSize();
  }
  for (auto& [name, range] : shapes) range = ShapeRange::fixed(range.opt);
  return shapes;
}

class Batches {
 public:
  Batches(IInt8Calibrator& calibrator, const Network& network, const BuildOptions& options)
      : calibrator_(calibrator), device_(open_device(options.target)) {
    const TypeInference types(network, options.profiles.front());
    for (const Network::Input& input : network.inputs()) {
      const Extents shape = types.describe(input.name).value().shape;
      if (std::ranges::count(shape, -1) > 0)
        reject("the dynamic input '{}' needs a profile to be calibrated", input.name);
      sample_.emplace(input.name, Tensor::zeros(input.type, shape));
      if (!network.metadata().contains(notes::kShapeElement + input.name))
        names_.push_back(input.name.c_str());
    }
  }

  /// The sample is overwritten by the next.
  std::optional<TensorMap> next() {
    std::vector<void*> addresses(names_.size());
    if (!calibrator_.getBatch(addresses.data(), names_.data(), static_cast<int32_t>(names_.size())))
      return std::nullopt;
    for (std::size_t index = 0; index < names_.size(); ++index) {
      if (addresses[index] == nullptr)
        reject("the calibrator failed, or gave no address for the input '{}'", names_[index]);
      Tensor& values = sample_.at(names_[index]);
      device_.copy(values.mutable_data(), addresses[index], values.byte_size());
    }
    device_.synchronize();
    return sample_;
  }

 private:
  IInt8Calibrator& calibrator_;
  Device device_;
  TensorMap sample_;
  std::vector<const char*> names_;
};

TensorRanges ranges_of(IInt8Calibrator& calibrator, const Network& network, BuildOptions options) {
  std::size_t length = 0;
  if (const void* cache = calibrator.readCalibrationCache(length); cache != nullptr && length > 0)
    return parse_calibration_cache({static_cast<const char*>(cache), length});
  choose_method(calibrator, options);
  Batches batches(calibrator, network, options);
  const TensorRanges ranges = calibrate(network, options, [&] { return batches.next(); });
  const std::string cache = format_calibration_cache(ranges, options.calibration_method);
  if (!ranges.empty()) calibrator.writeCalibrationCache(cache.data(), cache.size());
  return ranges;
}

}  // namespace

void add_calibrated_ranges(const Definition& definition, const BuilderSettings& settings,
                           const Network& network, const Log& log, BuildOptions& options) {
  if (!settings.getFlag(BuilderFlag::kINT8)) return;
  if (IInt8Calibrator* calibrator = settings.getInt8Calibrator()) {
    BuildOptions for_batches = options;
    for_batches.profiles = {batch_shapes(definition, settings, options)};
    options.ranges.merge(ranges_of(*calibrator, network, std::move(for_batches)));
  } else if (options.ranges.empty() &&
             std::ranges::count(network.layers(), "DequantizeLinear", &kiln::Layer::op) == 0) {
    log.warn(
        "kINT8 has no calibrator, dynamic ranges or Quantize layers to go by, so layers run in floating "
        "point");
  }
  if (!options.ranges.empty()) options.quantization = Quantization::Int8;
}

}  // namespace kiln::trt
