#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "inspect/layer_checker.h"
#include "inspect/runner.h"
#include "ir/evaluate.h"
#include "kiln/inspect.h"
#include "support/element.h"
#include "support/error.h"
#include "support/memory.h"
#include "tune/tolerance.h"

namespace kiln {
namespace inspect {
namespace {

using engine::BufferId;

constexpr double kQuantizedTolerance = 1e-1;

/// What rounding to a type may add up to through a whole network.
double tolerance_of(DataType type) {
  switch (type) {
    case DataType::Float64: return 1e-10;
    case DataType::Float32: return 1e-4;
    case DataType::Float16: return 2e-2;
    case DataType::BFloat16: return 1e-1;
    default: return 0;
  }
}

double tolerance_of(const ir::Value* value) {
  const auto* map = value->produced_by<ir::Map>();
  const bool is_quantized =
      map != nullptr && (map->fn == ir::ScalarFn::Quantize || map->fn == ir::ScalarFn::EncodeFloat8);
  return is_quantized ? kQuantizedTolerance : tolerance_of(value->element());
}

double tolerance_of(const engine::CompiledProfile& profile) {
  double loosest = 0;
  for (const engine::Layer* layer : profile.layers())
    loosest = std::max(loosest, tune::loosest_tolerance(layer->problem(), tolerance_of));
  return loosest;
}

struct Census {
  std::int64_t finite = 0;
  std::int64_t nans = 0;
  double largest_finite = 0;
};

Census census_of(const Tensor& tensor) {
  const Tensor wide = tensor.converted(DataType::Float64);
  Census census;
  for (const double value : wide.values<double>()) {
    if (std::isnan(value)) ++census.nans;
    if (!std::isfinite(value)) continue;
    ++census.finite;
    census.largest_finite = std::max(census.largest_finite, std::abs(value));
  }
  return census;
}

/// What the reference shows of something that a step wrote.
struct Comparison {
  double drift = 0;
  /// Why that is infinite, if the tensors tell.
  std::string cause;
};

Comparison compare(const Written& written, const Tensor& reference) {
  constexpr double kLargestFloat16 = 65504;
  if (reference.size() != written.buffer_size) {
    return {INFINITY,
            kiln::format(
                "its result has {} elements where the reference has {}, as the data has led to another size",
                written.buffer_size, reference.size())};
  }
  const Tensor expected = written.part_of(reference);
  const double drift = error_between(written.values, expected);
  if (!std::isinf(drift)) return {drift};
  const Census wanted = census_of(expected);
  if (written.values.type() == DataType::Float16 && wanted.largest_finite > kLargestFloat16)
    return {drift, kiln::format("it overflows float16, as the reference reaches {:.3g} there",
                                wanted.largest_finite)};
  const std::int64_t finite = census_of(written.values).finite;
  if (finite == wanted.finite) return {drift};
  return {
      drift,
      finite < wanted.finite
          ? "it gives NaN or infinity where the reference does not"
          : "the reference gives NaN or infinity where it does not, as when a model overflows its own types"};
}

class Verifier {
 public:
  Verifier(const Engine& engine, const VerifyOptions& options)
      : options_(options),
        profile_(Engine::Impl::of(engine).profile(options.profile)),
        graph_(Engine::Impl::of(engine).blueprint.profiles[static_cast<std::size_t>(options.profile)].graph),
        runner_(engine, options.profile, options.inputs),
        checker_(profile_),
        default_tolerance_(tolerance_of(profile_)) {}

  Verification run() && {
    runner_.run(&checker_);
    const std::vector<Tensor> stepped = runner_.outputs();
    // On a GPU, layers overlap only in an ordinary inference.
    runner_.warm_up();
    const std::vector<Tensor> ordinary = runner_.outputs();
    const std::vector<Tensor> expected = evaluate_reference();

    result_.tolerance = options_.tolerance.value_or(default_tolerance_);
    result_.layers = std::move(checker_.layers);
    follow_drift();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const auto error_of = [&](const Tensor& actual) {
        return actual.shape() == expected[i].shape() ? error_between(actual, expected[i]) : INFINITY;
      };
      const auto& [name, error] = result_.outputs.emplace_back(Verification::Output{
          profile_.signature.outputs()[i].name, std::max(error_of(stepped[i]), error_of(ordinary[i]))});
      judge(kiln::format("the output '{}'", name), error, profile_.program.outputs[i]);
      if (expected[i].size() > 0 && census_of(expected[i]).nans == expected[i].size()) {
        result_.explanation = kiln::format(
            "the output '{}' is all NaN in the reference, so these inputs check nothing; give inputs that "
            "suit the model",
            name);
      }
    }
    judge_plugin_inputs();
    result_.passed = !failure_ && result_.explanation.empty();
    if (failure_) explain(*failure_);
    return std::move(result_);
  }

 private:
  /// The position of a record. Sorts after every real one.
  static constexpr std::size_t kNoOrigin = -1;

  struct Failure {
    std::string tensor;
    double error = 0;
    double tolerance = 0;
    std::size_t origin = kNoOrigin;
  };

  std::vector<Tensor> evaluate_reference() {
    std::unordered_multimap<const ir::Value*, const Written*> wanted;
    for (const LayerChecker::StepRecord& record : checker_.records) {
      for (const Written& written : record.writes)
        wanted.emplace(profile_.program.buffers[written.buffer].holds, &written);
    }
    const auto observe = [&](const ir::Value* value, const Tensor& tensor) {
      default_tolerance_ = std::max(default_tolerance_, tolerance_of(value));
      for (auto [entry, end] = wanted.equal_range(value); entry != end; ++entry)
        comparisons_[entry->second] = compare(*entry->second, tensor);
    };
    return ir::evaluate(graph_, runner_.inputs(),
                        {[this](const ir::Node& node) { return supply(node); }, observe});
  }

  std::optional<std::vector<Tensor>> supply(const ir::Node& node) {
    if (const auto* constant = node.as<ir::Constant>())
      return std::vector{whole_constant(constant->value, profile_)};
    const auto* plugin = node.as<ir::Custom>();
    if (plugin == nullptr) return std::nullopt;
    std::vector<Tensor> results;
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      std::deque<Tensor>& calls = checker_.plugin_results[node.result(i)];
      if (calls.empty()) {
        fail(ErrorKind::Unsupported,
             "the reference evaluator needs the results of a call of the plugin '{}' that the engine did not "
             "make",
             plugin->name);
      }
      results.push_back(std::move(calls.front()));
      calls.pop_front();
    }
    return results;
  }

  /// Finds, for each buffer that has drifted, the first of the unbroken line of such steps that leads to it.
  /// So a drift that dies out, such as that of a mask whose lowest values are rounded, is not blamed.
  void follow_drift() {
    origins_.assign(profile_.program.buffers.size(), kNoOrigin);
    drifts_.assign(origins_.size(), 0);
    // A size that depends on data carries a drift to steps that read nothing of its source.
    std::size_t origin_of_sizes = kNoOrigin;
    for (std::size_t position = 0; position < checker_.records.size(); ++position) {
      const LayerChecker::StepRecord& record = checker_.records[position];
      Verification::Layer& layer = result_.layers[record.step];
      std::size_t origin = std::min(position, origin_of_sizes);
      for (const BufferId buffer : record.reads) origin = std::min(origin, origins_[buffer]);
      if (record.writes.empty() && origin < position) origin_of_sizes = origin;
      for (const Written& written : record.writes) {
        const double drift = comparisons_.at(&written).drift;
        layer.drift = std::max(layer.drift.value_or(0), drift);
        drifts_[written.buffer] = std::max(drifts_[written.buffer], drift);
        if (drift > result_.tolerance || layer.has_wrong_kernel())
          origins_[written.buffer] = std::min(origins_[written.buffer], origin);
      }
    }
  }

  /// Keeps the failure that begins first.
  void judge(std::string tensor, double error, BufferId buffer) {
    // An error of e reorders far more than that share of nearly equal values, and so of their indices.
    const DataType type = profile_.program.buffers[buffer].type.element;
    const bool is_counted = !is_float(type) && !is_byte_integer(type) && !options_.tolerance;
    const double tolerance = is_counted ? std::sqrt(result_.tolerance) : result_.tolerance;
    if (error > tolerance && (!failure_ || origins_[buffer] < failure_->origin))
      failure_ = {std::move(tensor), error, tolerance, origins_[buffer]};
  }

  /// The reference takes a plugin's results from the engine, so no drift would show beyond one.
  void judge_plugin_inputs() {
    for (const LayerChecker::StepRecord& record : checker_.records) {
      const LayerInfo& step = profile_.steps[record.step];
      if (step.kind != "plugin") continue;
      for (std::size_t i = 0; i < record.reads.size(); ++i)
        judge(kiln::format("input {} of the plugin '{}'", i, step.name), drifts_[record.reads[i]],
              record.reads[i]);
    }
  }

  /// The record's step, or else the first in its regions, which are numbered after it, with a wrong kernel.
  std::size_t step_to_blame(std::size_t position) const {
    const auto& records = checker_.records;
    const std::size_t end =
        position + 1 < records.size() ? records[position + 1].step : result_.layers.size();
    for (std::size_t step = records[position].step; step < end; ++step) {
      if (result_.layers[step].has_wrong_kernel()) return step;
    }
    return records[position].step;
  }

  std::string cause_at(std::size_t position, const Verification::Layer& layer) const {
    if (layer.has_wrong_kernel()) {
      return kiln::format(
          "on the same inputs, its kernel differs from the reference by {:.3g}, where {:.3g} is allowed",
          *layer.kernel_error, layer.kernel_tolerance);
    }
    for (const Written& written : checker_.records[position].writes) {
      if (const std::string& cause = comparisons_.at(&written).cause; !cause.empty()) return cause;
    }
    if (layer.is_ill_conditioned) {
      return kiln::format(
          "on the same inputs, its kernel differs from the reference by {:.3g}, but rounding those inputs "
          "moves the reference by {:.3g}, as where a sum cancels",
          *layer.kernel_error, layer.kernel_tolerance);
    }
    return kiln::format(
        "its error is {:.3g} with no kernel at fault, so it rounds too coarsely or magnifies the rounding "
        "before it",
        layer.drift.value_or(0));
  }

  void explain(const Failure& failure) {
    result_.explanation = kiln::format("{} differs from the reference by {:.3g}, where {:.3g} is allowed",
                                       failure.tensor, failure.error, failure.tolerance);
    const std::size_t position = failure.origin;
    if (position == kNoOrigin) {
      result_.explanation += "; yet no layer drifts when they run one at a time";
      return;
    }
    result_.first_drift = step_to_blame(position);
    const Verification::Layer& layer = result_.layers[*result_.first_drift];
    result_.explanation +=
        kiln::format("; the first layer that drifts is '{}': {}", layer.name, cause_at(position, layer));
  }

  const VerifyOptions& options_;
  const engine::CompiledProfile& profile_;
  const ir::Graph& graph_;
  Runner runner_;
  LayerChecker checker_;
  double default_tolerance_;
  std::unordered_map<const Written*, Comparison> comparisons_;
  /// By buffer.
  std::vector<std::size_t> origins_;
  std::vector<double> drifts_;
  std::optional<Failure> failure_;
  Verification result_;
};

}  // namespace
}  // namespace inspect

Verification verify(const Engine& engine, const VerifyOptions& options) {
  if (options.tolerance && !(*options.tolerance >= 0))
    fail(ErrorKind::InvalidArgument, "the tolerance is {}, but must be a number from 0 up",
         *options.tolerance);
  return reporting_lack_of_memory([&] { return inspect::Verifier(engine, options).run(); });
}

}  // namespace kiln
