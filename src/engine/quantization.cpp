#include "engine/quantization.h"

#include <algorithm>
#include <cmath>

#include "engine/histogram.h"
#include "engine/samples.h"
#include "network/order.h"
#include "passes/quantize.h"
#include "support/error.h"
#include "support/log.h"
#include "support/parallel.h"

namespace kiln::engine {
namespace {

/// A cache may well name tensors that a builder made for itself, but not mostly those.
void check_ranges(const Network& network, const TensorRanges& ranges) {
  std::set<std::string> names;
  network::for_each_graph(network, [&](const Network& graph) {
    for (const Network::Input& input : graph.inputs()) names.insert(input.name);
    for (const auto& [name, value] : graph.constants()) names.insert(name);
    for (const kiln::Layer& layer : graph.layers()) {
      names.insert(layer.outputs.begin(), layer.outputs.end());
      names.insert(passes::name_of_inner_value(layer.name));
    }
  });
  std::size_t known = 0;
  std::vector<std::string_view> foreign;
  for (const auto& [name, range] : ranges) {
    if (!(range >= 0 && range <= std::numeric_limits<float>::max()))
      fail(ErrorKind::InvalidArgument, "the range of '{}' must be finite and not negative, but is {}", name,
           range);
    known += names.count(name);
    if (!names.contains(name) && !name.starts_with("(Unnamed Layer*")) foreign.push_back(name);
  }
  if (foreign.size() > known) {
    fail(ErrorKind::InvalidArgument,
         "the calibration cache or the ranges are for another model: this one lacks {} of their {} tensors, "
         "such as '{}'",
         foreign.size(), ranges.size(), foreign.front());
  }
}

/// Makes an output of each value that needs a range. Gives the values' names by those of the outputs.
std::map<std::string, std::string> expose_values(Blueprint& blueprint) {
  std::map<std::string, std::string> names;
  for (Profile& profile : blueprint.profiles) {
    for (const auto& [name, value] : passes::values_to_calibrate(profile.graph)) {
      const std::string output = kiln::format("(range {}) {}", names.size(), name);
      profile.graph.add_output(output, value);
      names.emplace(output, name);
    }
  }
  return names;
}

double range_of(const Histogram& histogram, const BuildOptions& options) {
  double range = histogram.largest();
  if (options.calibration_method == CalibrationMethod::Percentile)
    range = histogram.quantile(options.calibration_percentile / 100);
  // Float8 spends its codes on small values anyway.
  if (options.calibration_method == CalibrationMethod::Entropy &&
      options.quantization != Quantization::Float8)
    range = histogram.least_divergent_range();
  // As a cache would give it back, so that both build the same engine.
  return static_cast<float>(range / kCacheSteps) * kCacheSteps;
}

class Observer {
 public:
  Observer(Blueprint blueprint, const MakeEngine& make)
      : names_(expose_values(blueprint)), engine_(make(in_float32(std::move(blueprint)), false)) {}

  void observe(const TensorMap& sample, std::size_t number) {
    check_sample(sample, number);
    std::map<std::string_view, std::vector<Tensor>> by_name;
    const auto results = run_sample(engine_, sample, number);
    for (const auto& [profile, outputs] : results) {
      for (const auto& [output, value] : outputs) {
        if (names_.contains(output)) by_name[names_.at(output)].push_back(value);
      }
    }
    std::vector<std::pair<std::string_view, Histogram*>> work;
    for (const auto& [name, values] : by_name) work.emplace_back(name, &histograms[std::string(name)]);
    parallel_for(work.size(), [&](std::size_t index) {
      const auto [name, histogram] = work[index];
      for (const Tensor& value : by_name.at(name)) {
        if (!histogram->add(value.converted(DataType::Float32).values<float>()))
          fail(ErrorKind::InvalidArgument,
               "calibration sample {}: the tensor '{}' holds a NaN or an infinity", number, name);
      }
    });
  }

  std::map<std::string, Histogram> histograms;

 private:
  std::map<std::string, std::string> names_;
  Engine engine_;
};

}  // namespace

void check_quantization_options(const Network& network, const BuildOptions& options) {
  if (!(options.calibration_percentile > 0 && options.calibration_percentile <= 100))
    fail(ErrorKind::InvalidArgument, "the calibration percentile must be above 0 and at most 100, not {}",
         options.calibration_percentile);
  if (options.sparsity == Sparsity::Force && options.refit)
    fail(ErrorKind::InvalidArgument, "sparsity cannot be forced on weights that can be refitted");
  if (options.quantization != Quantization::None) check_ranges(network, options.ranges);
}

bool quantizes_itself(const Blueprint& blueprint) {
  return !blueprint.unquantized_reasons.empty() ||
         passes::has_quantized_products(blueprint.profiles.front().graph);
}

TensorRanges observe_ranges(Blueprint blueprint, const BuildOptions& options, const SampleSource& more,
                            const MakeEngine& make) {
  Observer observer(std::move(blueprint), make);
  std::size_t count = 0;
  const auto observe = [&](const TensorMap& sample) {
    if (options.progress)
      options.progress({"Calibrating", count, std::max(options.calibration.size(), count + 1)});
    observer.observe(sample, count++);
  };
  std::ranges::for_each(options.calibration, observe);
  while (const std::optional<TensorMap> sample = more ? more() : std::nullopt) observe(*sample);
  if (count == 0)
    fail(ErrorKind::InvalidArgument, "quantisation needs sample inputs, but the calibration data is empty");
  if (options.progress) options.progress({"Calibrating", count, count});

  TensorRanges ranges;
  for (const auto& [name, histogram] : observer.histograms) {
    ranges.emplace(name, range_of(histogram, options));
    if (histogram.largest() == 0)
      log(options.logger, Severity::Warning,
          "'{}' was zero in every calibration sample, so what reads it stays in floats", name);
  }
  log(options.logger, Severity::Info, "Calibrated {} tensors on {} samples", ranges.size(), count);
  return ranges;
}

TensorRanges choose_ranges(const Blueprint& blueprint, const BuildOptions& options, const MakeEngine& make) {
  constexpr double kInventedRange = 4;
  TensorRanges ranges;
  for (const Profile& profile : blueprint.profiles) {
    for (const auto& [name, value] : passes::values_to_calibrate(profile.graph))
      ranges.emplace(name, kInventedRange);
  }
  if (ranges.empty()) return ranges;
  if (!options.ranges.empty()) {
    if (std::ranges::none_of(ranges, [&](const auto& entry) { return options.ranges.contains(entry.first); }))
      log(options.logger, Severity::Warning,
          "nothing is quantised, as no input of a product has a range; the first is '{}'",
          ranges.begin()->first);
    return options.ranges;
  }
  if (!options.calibration.empty() || !options.invent_ranges)
    return observe_ranges(blueprint, options, {}, make);
  log(options.logger, Severity::Warning,
      "THIS ENGINE GIVES WRONG RESULTS, AND IS ONLY GOOD FOR TIMING: it is quantised without calibration "
      "data, so the ranges of its activations are made up");
  return ranges;
}

void apply_quantization(Blueprint& blueprint) {
  if (!blueprint.pending) {
    if (!quantizes_itself(blueprint)) return;
    for (const Profile& profile : blueprint.profiles)
      passes::explain_float_products(profile.graph, "the model does not quantise its weights",
                                     blueprint.unquantized_reasons);
    return;
  }
  passes::QuantizeOptions options = *std::exchange(blueprint.pending, std::nullopt);
  options.spared_layers.insert(blueprint.float32_layers.begin(), blueprint.float32_layers.end());
  for (Profile& profile : blueprint.profiles) {
    blueprint.unquantized_reasons.merge(passes::quantize(profile.graph, options));
    profile.graph = profile.graph.clone();
  }
}

}  // namespace kiln::engine
