#include "engine/accuracy_budget.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <unordered_set>

#include "support/error.h"
#include "support/log.h"

namespace kiln::engine {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The relative L2 error of floats, and the share of other elements that differ.
double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return kInfinity;
  const Tensor got = actual.converted(DataType::Float64);
  const Tensor wanted = expected.converted(DataType::Float64);
  double squared_error = 0;
  double squared_norm = 0;
  double differing = 0;
  for (std::int64_t i = 0; i < got.size(); ++i) {
    const double a = got.values<double>()[i];
    const double b = wanted.values<double>()[i];
    if (std::isfinite(b)) squared_norm += b * b;
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    ++differing;
    squared_error += std::isfinite(a - b) ? (a - b) * (a - b) : kInfinity;
  }
  if (differing == 0) return 0;
  return is_float(expected.type()) ? std::sqrt(squared_error / squared_norm)
                                   : differing / static_cast<double>(got.size());
}

/// On the first profile that takes it.
TensorMap run_sample(const Engine& engine, const TensorMap& sample, std::size_t number) {
  for (int profile = 0;; ++profile) {
    try {
      return engine.create_context(profile).run(sample);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::InvalidArgument) throw;
      if (profile + 1 == engine.profile_count())
        fail(error.kind(), "calibration sample {}: {}", number, error.what());
    }
  }
}

struct Verdict {
  double error = 0;
  /// The one with that error.
  std::string output;
};

class Reference {
 public:
  Reference(const Engine& exact, std::span<const TensorMap> samples) : samples_(samples) {
    for (const TensorMap& sample : samples) expected_.push_back(run_sample(exact, sample, expected_.size()));
  }

  /// The worst of any output on any sample.
  Verdict judge(const Engine& engine) const {
    Verdict worst;
    for (std::size_t i = 0; i < samples_.size() && worst.error < kInfinity; ++i) {
      TensorMap outputs;
      try {
        outputs = run_sample(engine, samples_[i], i);
      } catch (const Error& error) {
        // Rounding has led to sizes that the model cannot go on with.
        if (error.kind() != ErrorKind::InvalidArgument) throw;
        return {kInfinity, expected_[i].begin()->first};
      }
      for (const auto& [name, actual] : outputs) {
        if (const double error = error_of(actual, expected_[i].at(name)); error > worst.error)
          worst = {error, name};
      }
    }
    return worst;
  }

 private:
  std::span<const TensorMap> samples_;
  std::vector<TensorMap> expected_;
};

/// The network's layers that compute float32 values, in order.
void collect_layers(const ir::Graph& graph, std::unordered_set<std::string>& seen,
                    std::vector<std::string>& layers) {
  for (const ir::Node* node : graph.nodes()) {
    for (const ir::Graph& region : node->regions()) collect_layers(region, seen, layers);
    if (node->as<ir::Constant>() != nullptr || node->result_count() == 0 ||
        node->result()->element() != DataType::Float32)
      continue;
    for (const std::string& source : node->sources) {
      if (seen.insert(source).second) layers.push_back(source);
    }
  }
}

class Search {
 public:
  Search(const Blueprint& blueprint, const BuildOptions& options, const MakeEngine& make)
      : blueprint_(blueprint),
        options_(options),
        make_(make),
        reference_(make(exact(), false), options.calibration) {
    std::unordered_set<std::string> seen(blueprint.float32_layers.begin(), blueprint.float32_layers.end());
    if (blueprint.precision == Precision::Float32) return;
    for (const Profile& profile : blueprint.profiles) collect_layers(profile.graph, seen, candidates_);
  }

  Engine run() {
    const double tolerance = options_.tolerance.value_or(0);
    const Verdict unaided = try_raising({});
    Verdict verdict;
    // Tuned kernels round otherwise than the trials' do, so a narrow pass may not hold.
    for (const double share : {1.0, 0.8, 0.0}) {
      const Layers raised = unaided.error <= share * tolerance ? Layers() : least_to_raise(share * tolerance);
      Engine engine = make_(with(raised), true);
      verdict = reference_.judge(engine);
      if (verdict.error > tolerance) continue;
      report(unaided, verdict, raised);
      return engine;
    }
    fail(ErrorKind::InvalidArgument,
         "the accuracy budget of {:g} cannot be met: in float32 throughout, the output '{}' still has an "
         "error "
         "of {:.2g} from the order of its sums",
         tolerance, verdict.output, verdict.error);
  }

 private:
  using Layers = std::set<std::string>;

  Blueprint exact() const {
    Blueprint copy = blueprint_;
    copy.precision = Precision::Float32;
    copy.allow_tf32 = false;
    return copy;
  }

  Blueprint with(const Layers& raised) const {
    Blueprint copy = blueprint_;
    copy.float32_layers.insert(raised.begin(), raised.end());
    copy.allow_tf32 = allows_tf32_;
    return copy;
  }

  Verdict try_raising(const Layers& raised) {
    ++trials_;
    return reference_.judge(make_(with(raised), false));
  }

  /// Begins with every layer raised, and lowers ever shorter stretches of them for as long as the error
  /// allows. So the result has been seen to pass, even where raising a layer makes matters worse.
  Layers least_to_raise(double limit) {
    Layers raised(candidates_.begin(), candidates_.end());
    allows_tf32_ = allows_tf32_ && try_raising(raised).error <= limit;
    if (limit == 0) return raised;
    std::deque<std::span<const std::string>> stretches = {candidates_};
    for (std::size_t settled = 0; !stretches.empty(); stretches.pop_front()) {
      if (options_.progress) options_.progress({"Meeting the accuracy budget", settled, candidates_.size()});
      const std::span<const std::string> stretch = stretches.front();
      Layers fewer = raised;
      for (const std::string& layer : stretch) fewer.erase(layer);
      if (stretch.empty() || try_raising(fewer).error <= limit) {
        raised = std::move(fewer);
      } else if (stretch.size() > 1) {
        stretches.push_back(stretch.first(stretch.size() / 2));
        stretches.push_back(stretch.subspan(stretch.size() / 2));
        continue;
      }
      settled += stretch.size();
    }
    return raised;
  }

  void report(const Verdict& unaided, const Verdict& reached, const Layers& raised) const {
    const bool drops_tf32 = allows_tf32_ != blueprint_.allow_tf32;
    if (raised.empty() && !drops_tf32) {
      return log(options_.logger, Severity::Info, "Accuracy budget: met as it is, with an error of {:.2g}",
                 reached.error);
    }
    std::vector<std::string> changes;
    for (const std::string& layer : candidates_) {
      if (raised.contains(layer)) changes.push_back(kiln::format("'{}' in float32", layer));
    }
    if (drops_tf32) changes.emplace_back("no TF32");
    log(options_.logger, Severity::Warning,
        "the output '{}' had an error of {:.2g}; the accuracy budget brought the worst to {:.2g} in {} "
        "trials, with {}",
        unaided.output, unaided.error, reached.error, trials_, join(changes, ", "));
  }

  const Blueprint& blueprint_;
  const BuildOptions& options_;
  const MakeEngine& make_;
  Reference reference_;
  std::vector<std::string> candidates_;
  bool allows_tf32_ = blueprint_.allow_tf32;
  int trials_ = 0;
};

}  // namespace

void check_accuracy_options(const BuildOptions& options) {
  if (!options.tolerance) {
    if (!options.calibration.empty())
      log(options.logger, Severity::Warning, "the calibration data has no effect without a tolerance");
    return;
  }
  if (!(*options.tolerance > 0 && std::isfinite(*options.tolerance)))
    fail(ErrorKind::InvalidArgument, "the tolerance must be a number above 0, not {}", *options.tolerance);
  if (options.calibration.empty())
    fail(ErrorKind::InvalidArgument, "a tolerance needs sample inputs, but the calibration data is empty");
  for (std::size_t number = 0; number < options.calibration.size(); ++number) {
    for (const auto& [name, value] : options.calibration[number]) {
      if (!is_float(value.type())) continue;
      const Tensor wide = value.converted(DataType::Float32);
      if (std::ranges::any_of(wide.values<float>(), [](float element) { return std::isnan(element); }))
        fail(ErrorKind::InvalidArgument, "calibration sample {}: input '{}' holds a NaN", number, name);
    }
  }
}

Engine meet_accuracy_budget(const Blueprint& blueprint, const BuildOptions& options, const MakeEngine& make) {
  return Search(blueprint, options, make).run();
}

}  // namespace kiln::engine
