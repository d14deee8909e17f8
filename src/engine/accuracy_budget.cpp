#include "engine/accuracy_budget.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <unordered_set>

#include "engine/samples.h"
#include "support/error.h"
#include "support/log.h"

namespace kiln::engine {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Verdict {
  double error = 0;
  /// The one with that error.
  std::string output;
};

/// Each sample on each profile that takes it, since profiles have kernels of their own.
class Reference {
 public:
  Reference(const Engine& exact, const BuildOptions& options) : options_(options) {
    for (std::size_t number = 0; number < options.calibration.size(); ++number) add_checks(exact, number);
    for (int profile = 0; profile < exact.profile_count(); ++profile) {
      if (std::ranges::count(checks_, profile, &Check::profile) == 0)
        log(options.logger, Severity::Warning,
            "no calibration sample fits profile {}, so its accuracy is unchecked", profile);
    }
  }

  /// The worst of any output.
  Verdict judge(const Engine& engine) const {
    Verdict worst;
    for (const auto& [sample, profile, expected] : checks_) {
      TensorMap outputs;
      try {
        outputs = engine.create_context(profile).run(*sample);
      } catch (const Error& error) {
        // Rounding has led to sizes that the model cannot go on with.
        if (error.kind() != ErrorKind::InvalidArgument) throw;
        return {kInfinity, expected.begin()->first};
      }
      for (const auto& [name, actual] : outputs) {
        if (const double error = error_of(actual, expected.at(name)); error > worst.error)
          worst = {error, name};
      }
      if (worst.error == kInfinity) break;
    }
    return worst;
  }

 private:
  struct Check {
    const TensorMap* sample = nullptr;
    int profile = 0;
    TensorMap expected;
  };

  void add_checks(const Engine& exact, std::size_t number) {
    const TensorMap& sample = options_.calibration[number];
    for (auto& [profile, outputs] : run_sample(exact, sample, number))
      checks_.push_back({&sample, profile, std::move(outputs)});
    for (const auto& [name, value] : checks_.back().expected) {
      if (has_nan(value))
        log(options_.logger, Severity::Warning,
            "calibration sample {}: the output '{}' holds a NaN even in float32", number, name);
    }
  }

  const BuildOptions& options_;
  std::vector<Check> checks_;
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

using Layers = std::set<std::string>;

/// What a trial does without.
struct Raised {
  Layers unquantized;
  Layers float32;
  bool drops_tf32 = false;
};

class Search {
 public:
  Search(const Blueprint& blueprint, const BuildOptions& options, const MakeEngine& make)
      : blueprint_(blueprint),
        options_(options),
        make_(make),
        reference_(make(in_float32(blueprint), false), options) {
    std::unordered_set<std::string> seen(blueprint.float32_layers.begin(), blueprint.float32_layers.end());
    std::unordered_set<std::string> seen_products;
    for (const Profile& profile : blueprint.profiles) {
      if (blueprint.precision != Precision::Float32) collect_layers(profile.graph, seen, layers_);
      if (!blueprint.pending) continue;
      for (const ir::Node* product : passes::quantizable_products(profile.graph)) {
        if (!product->sources.empty() && seen_products.insert(product->sources.front()).second)
          products_.push_back(product->sources.front());
      }
    }
  }

  Engine run() {
    // Tuned kernels round otherwise than the trials' do, so a narrow pass may not hold.
    constexpr double kSaferShare = 0.8;
    const double tolerance = options_.tolerance.value_or(0);
    const Verdict unaided = try_raising({});
    for (const double limit : {tolerance, kSaferShare * tolerance}) {
      if (std::optional<Engine> engine =
              finish(unaided.error <= limit ? Raised() : least_to_raise(limit), unaided))
        return std::move(*engine);
    }
    const Raised all = {
        {products_.begin(), products_.end()}, {layers_.begin(), layers_.end()}, blueprint_.allow_tf32};
    if (std::optional<Engine> engine = finish(all, unaided)) return std::move(*engine);
    fail(ErrorKind::InvalidArgument,
         "the accuracy budget of {:g} cannot be met: in float32 throughout, the order of its sums "
         "still gives the output '{}' an error of {:.2g}",
         tolerance, reached_.output, reached_.error);
  }

 private:
  Blueprint with(const Raised& raised) const {
    Blueprint copy = blueprint_;
    copy.float32_layers.insert(raised.float32.begin(), raised.float32.end());
    copy.allow_tf32 = copy.allow_tf32 && !raised.drops_tf32;
    if (copy.pending)
      copy.pending->spared_layers.insert(raised.unquantized.begin(), raised.unquantized.end());
    return copy;
  }

  Verdict try_raising(const Raised& raised) {
    report_progress();
    ++trials_;
    return reference_.judge(make_(with(raised), false));
  }

  void report_progress() const {
    if (options_.progress)
      options_.progress({"Meeting the accuracy budget", settled_, layers_.size() + products_.size()});
  }

  /// The tuned engine, if it is within the tolerance.
  std::optional<Engine> finish(const Raised& raised, const Verdict& unaided) {
    settled_ = layers_.size() + products_.size();
    report_progress();
    Engine engine = make_(with(raised), true);
    reached_ = reference_.judge(engine);
    if (reached_.error > options_.tolerance) return std::nullopt;
    report(unaided, raised);
    return engine;
  }

  /// Begins with everything raised, and goes down to 16 bits first, and then to 8.
  Raised least_to_raise(double limit) {
    Raised raised = {{products_.begin(), products_.end()}, {layers_.begin(), layers_.end()}};
    raised.drops_tf32 = blueprint_.allow_tf32 && try_raising(raised).error > limit;
    settled_ = 0;
    lower(raised, &Raised::float32, layers_, limit);
    lower(raised, &Raised::unquantized, products_, limit);
    return raised;
  }

  /// Lowers ever shorter stretches of `candidates` for as long as the error allows. So the result has been
  /// seen to pass, even where raising a layer makes matters worse.
  void lower(Raised& raised, Layers Raised::* kind, std::span<const std::string> candidates, double limit) {
    for (std::deque stretches = {candidates}; !stretches.empty(); stretches.pop_front()) {
      const std::span<const std::string> stretch = stretches.front();
      Raised fewer = raised;
      for (const std::string& layer : stretch) (fewer.*kind).erase(layer);
      if (stretch.empty() || try_raising(fewer).error <= limit) {
        raised = std::move(fewer);
      } else if (stretch.size() > 1) {
        stretches.push_back(stretch.first(stretch.size() / 2));
        stretches.push_back(stretch.subspan(stretch.size() / 2));
        continue;
      }
      settled_ += stretch.size();
    }
  }

  void report(const Verdict& unaided, const Raised& raised) const {
    std::vector<std::string> changes;
    for (const std::string& layer : products_) {
      if (raised.unquantized.contains(layer)) changes.push_back(kiln::format("'{}' not quantised", layer));
    }
    for (const std::string& layer : layers_) {
      if (raised.float32.contains(layer)) changes.push_back(kiln::format("'{}' in float32", layer));
    }
    if (raised.drops_tf32) changes.emplace_back("no TF32");
    if (changes.empty())
      return log(options_.logger, Severity::Info, "Accuracy budget: met as it is, with an error of {:.2g}",
                 reached_.error);
    log(options_.logger, Severity::Warning,
        "the output '{}' had an error of {:.2g}; the accuracy budget brought the worst to {:.2g} in {} "
        "trials, with {}",
        unaided.output, unaided.error, reached_.error, trials_, join(changes, ", "));
  }

  const Blueprint& blueprint_;
  const BuildOptions& options_;
  const MakeEngine& make_;
  Reference reference_;
  /// Those that may be raised to float32, and those that may be spared quantisation.
  std::vector<std::string> layers_;
  std::vector<std::string> products_;
  int trials_ = 0;
  /// Those of both whose precision is decided.
  std::size_t settled_ = 0;
  /// By the last tuned engine.
  Verdict reached_;
};

}  // namespace

void check_accuracy_options(const BuildOptions& options) {
  if (!options.tolerance) {
    if (!options.calibration.empty() && options.quantization == Quantization::None)
      log(options.logger, Severity::Warning,
          "the calibration data has no effect without a tolerance or quantisation");
    return;
  }
  if (!(*options.tolerance > 0 && std::isfinite(*options.tolerance)))
    fail(ErrorKind::InvalidArgument, "the tolerance must be a number above 0, not {}", *options.tolerance);
  if (options.calibration.empty())
    fail(ErrorKind::InvalidArgument, "a tolerance needs sample inputs, but the calibration data is empty");
  for (std::size_t number = 0; number < options.calibration.size(); ++number)
    check_sample(options.calibration[number], number);
}

Engine meet_accuracy_budget(const Blueprint& blueprint, const BuildOptions& options, const MakeEngine& make) {
  return Search(blueprint, options, make).run();
}

}  // namespace kiln::engine
