#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/segment_layer.h"
#include "tune/decisions.h"

namespace kiln::engine {

/// The name of a layer that computes these nodes, or `kind` if there are none.
std::string name_after(const std::vector<std::string>& sources, std::string_view kind);

/// A fused problem and its kernels. Given sizes go to the first of these that serves them:
/// 1. a kernel specialised for the preferred sizes, if the layer has one;
/// 2. the general kernel, which takes sizes as arguments;
/// 3. the plain kernel, which is made when it is first needed.
/// The first two may each be a vendor's kernel, with our own behind it. One that needs more scratch than the
/// limit is passed over, unless all do: then the one that needs least serves.
class Layer final : public SegmentLayer {
 public:
  Layer(std::size_t number, std::string name, fuse::Layer fused, std::vector<Tensor> constants);

  const fuse::Problem& problem() const { return general_.problem; }
  /// As in fuse::Layer.
  const ir::Node* anchor() const { return anchor_; }
  /// One for each operand of the problem.
  const std::vector<Tensor>& constants() const { return constants_; }
  /// Whether it writes anything at these sizes.
  bool has_work(const Bindings& sizes) const;

  // ---- Making the kernels, in this order

  void specialise(const Bindings& preferred_sizes);
  /// What runs at the preferred sizes, and so what is tuned.
  const fuse::Problem& preferred_problem() const { return preferred().problem; }
  void set_tactics(const tune::Backend& backend, const tune::Decision& decision,
                   const Bindings& preferred_sizes);
  void limit_scratch(std::optional<std::size_t> bytes) { scratch_limit_ = bytes; }
  /// Every kernel that the layer may need.
  std::vector<tune::Candidate> candidates(const tune::Backend& backend) const;
  /// A tactic that fails gives way to our own or the plain one; the result has a warning for each.
  std::vector<std::string> instantiate(tune::Backend& backend);

  // ---- Using them, from any thread

  const tune::Tactic& tactic() const;
  /// That of the kernel which serves sizes at which the layer has work.
  tune::Tactic tactic_at(tune::Backend& backend, const Bindings& sizes) const;
  std::size_t weight_bytes() const;
  /// The kernel, if the layer has one alone and needs no other while that serves every size. Else null.
  const tune::Kernel* only_kernel() const;
  std::unique_ptr<tune::Launch> bind(tune::Backend& backend, const Bindings& sizes,
                                     PluginKernels& plugins) const override;

 private:
  struct Variant {
    fuse::Problem problem;
    tune::Decision tactics;
    /// Null if the vendor's kernel serves the only sizes that there are.
    std::unique_ptr<tune::Kernel> kernel;
    std::unique_ptr<tune::Kernel> vendor_kernel;
  };

  struct Choice {
    std::unique_ptr<tune::Launch> launch;
    /// Null for the plain kernel of last resort.
    const tune::Tactic* tactic = nullptr;
  };

  Choice choose(tune::Backend& backend, const Bindings& sizes) const;
  const Variant& preferred() const { return specialised_ ? *specialised_ : general_; }
  void instantiate(tune::Backend& backend, Variant& variant, std::vector<std::string>& warnings) const;
  const tune::Kernel& plain_kernel(tune::Backend& backend) const;

  const ir::Node* anchor_;
  std::vector<Tensor> constants_;
  Variant general_;
  std::optional<Variant> specialised_;
  /// The values of the symbols that `specialised_` is for.
  Extents specialised_sizes_;
  std::optional<std::size_t> scratch_limit_;
  mutable std::mutex plain_mutex_;
  mutable std::unique_ptr<tune::Kernel> plain_;
};

}  // namespace kiln::engine
