#include "engine/layer.h"

#include <algorithm>
#include <utility>

#include "support/error.h"
#include "tune/size_limit.h"

namespace kiln::engine {

std::string name_after(const std::vector<std::string>& sources, std::string_view kind) {
  constexpr std::size_t kMostNamed = 3;
  if (sources.size() > kMostNamed) return kiln::format("{} + ... + {}", sources.front(), sources.back());
  return sources.empty() ? std::string(kind) : join(sources, " + ");
}

Layer::Layer(std::size_t number, std::string name, fuse::Layer fused, std::vector<Tensor> constants)
    : SegmentLayer(number, std::move(name), std::move(fused.buffers), fuse::symbols_of(fused.problem)),
      anchor_(fused.anchor),
      constants_(std::move(constants)),
      general_{std::move(fused.problem), {}, nullptr} {}

bool Layer::has_work(const Bindings& sizes) const {
  return std::ranges::any_of(problem().operands, [&](const fuse::Operand& operand) {
    return operand.role == fuse::Operand::Role::Output && operand.size.evaluate(sizes) > 0;
  });
}

void Layer::specialise(const Bindings& preferred_sizes) {
  if (symbols().empty()) return;
  specialised_ = Variant{fuse::specialised(problem(), preferred_sizes), {}, nullptr};
  specialised_sizes_ = kiln::evaluate(symbols(), preferred_sizes);
}

void Layer::set_tactics(const tune::Backend& backend, const tune::Decision& decision,
                        const Bindings& preferred_sizes) {
  general_.tactics = decision;
  if (!specialised_) return;
  specialised_->tactics = decision;
  if (!backend.supports(problem(), decision.own))
    general_.tactics.own = tune::bounded_shortlist(backend, problem(), preferred_sizes).front();
  if (decision.vendor && !backend.supports(problem(), *decision.vendor)) general_.tactics.vendor.reset();
}

std::vector<tune::Candidate> Layer::candidates(const tune::Backend& backend) const {
  std::vector<tune::Candidate> candidates;
  const auto add = [&](const Variant& variant) {
    candidates.push_back({&variant.problem, variant.tactics.own});
    if (variant.tactics.vendor) candidates.push_back({&variant.problem, *variant.tactics.vendor});
  };
  add(general_);
  if (specialised_) add(*specialised_);
  if (!symbols().empty()) candidates.push_back({&general_.problem, backend.plain_tactic(problem())});
  return candidates;
}

std::vector<std::string> Layer::instantiate(tune::Backend& backend) {
  std::vector<std::string> warnings;
  blaming(name(), [&] {
    if (specialised_) instantiate(backend, *specialised_, warnings);
    instantiate(backend, general_, warnings);
  });
  return warnings;
}

void Layer::instantiate(tune::Backend& backend, Variant& variant, std::vector<std::string>& warnings) const {
  const bool has_one_size = symbols().empty() || &variant != &general_;
  const auto try_to_make = [&](const tune::Tactic& tactic, std::string_view substitute) {
    try {
      std::unique_ptr<tune::Kernel> kernel = backend.instantiate(variant.problem, tactic, constants_);
      if (!has_one_size || kernel->bind({}) != nullptr) return kernel;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::OutOfMemory) throw;
      warnings.push_back(kiln::format("'{}' uses {}, as the tactic {} failed: {}", name(), substitute, tactic,
                                      error.what()));
    }
    return std::unique_ptr<tune::Kernel>();
  };

  tune::Decision& tactics = variant.tactics;
  if (tactics.vendor) variant.vendor_kernel = try_to_make(*tactics.vendor, "TensorKiln's own kernel");
  if (!variant.vendor_kernel) tactics.vendor.reset();
  if (variant.vendor_kernel && has_one_size) return;
  tune::Tactic plain = backend.plain_tactic(variant.problem);
  if (tactics.own != plain) variant.kernel = try_to_make(tactics.own, "the plain kernel");
  if (variant.kernel) return;
  tactics.own = std::move(plain);
  variant.kernel = backend.instantiate(variant.problem, tactics.own, constants_);
}

const tune::Tactic& Layer::tactic() const {
  const tune::Decision& tactics = preferred().tactics;
  return tactics.vendor ? *tactics.vendor : tactics.own;
}

std::size_t Layer::weight_bytes() const {
  return (preferred().vendor_kernel ? preferred().vendor_kernel : preferred().kernel)->weight_bytes();
}

const tune::Kernel* Layer::only_kernel() const {
  return specialised_ || general_.vendor_kernel || scratch_limit_ ? nullptr : general_.kernel.get();
}

const tune::Kernel& Layer::plain_kernel(tune::Backend& backend) const {
  const std::scoped_lock lock(plain_mutex_);
  if (!plain_) plain_ = backend.instantiate(problem(), backend.plain_tactic(problem()), constants_);
  return *plain_;
}

Layer::Choice Layer::choose(tune::Backend& backend, const Bindings& sizes) const {
  Choice leanest;
  const auto fits = [&](const tune::Kernel* kernel, const tune::Tactic* tactic) {
    std::unique_ptr<tune::Launch> launch = kernel != nullptr ? kernel->bind(sizes) : nullptr;
    if (!launch || (leanest.launch && leanest.launch->scratch_bytes() <= launch->scratch_bytes()))
      return false;
    leanest = {std::move(launch), tactic};
    return !scratch_limit_ || leanest.launch->scratch_bytes() <= *scratch_limit_;
  };
  const auto serves = [&](const Variant& variant) {
    return (variant.tactics.vendor && fits(variant.vendor_kernel.get(), &*variant.tactics.vendor)) ||
           fits(variant.kernel.get(), &variant.tactics.own);
  };
  const bool is_preferred = specialised_ && kiln::evaluate(symbols(), sizes) == specialised_sizes_;
  if ((is_preferred && serves(*specialised_)) || serves(general_)) return leanest;
  // Making the plain kernel may cost a copy of the weights.
  if (!leanest.launch || backend.scratch_bytes(problem(), backend.plain_tactic(problem()), sizes) <
                             leanest.launch->scratch_bytes())
    fits(&plain_kernel(backend), nullptr);
  ensure(leanest.launch != nullptr, "the plain tactic serves every size");
  return leanest;
}

tune::Tactic Layer::tactic_at(tune::Backend& backend, const Bindings& sizes) const {
  const tune::Tactic* chosen = choose(backend, sizes).tactic;
  return chosen != nullptr ? *chosen : backend.plain_tactic(problem());
}

std::unique_ptr<tune::Launch> Layer::bind(tune::Backend& backend, const Bindings& sizes,
                                          PluginKernels& /*plugins*/) const {
  return blaming(name(), [&] { return has_work(sizes) ? choose(backend, sizes).launch : nullptr; });
}

}  // namespace kiln::engine
