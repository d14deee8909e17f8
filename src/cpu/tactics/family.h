#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "cpu/plan.h"
#include "tune/tactic.h"

namespace kiln::cpu {

/// Rearranges an anchor's second input, its weights, into the 32-bit words that a kernel streams through.
/// That is done once for constants, and else at the start of each run.
class Packer {
 public:
  virtual ~Packer() = default;
  virtual Index packed_size() const = 0;
  virtual Index task_count() const = 0;
  virtual void pack(const void* weights, float* packed, Index task) const = 0;
  /// Whether packing only moves elements, so that `unpack` can move them back.
  virtual bool is_reversible() const { return false; }
  virtual void unpack(const float* /*packed*/, float* /*weights*/, Index /*task*/) const {}
};

struct Family;
struct Link;

/// What a family is asked to plan.
struct Request {
  const tune::Tactic& tactic;
  /// The operand with the packed weights, if the family has a packer.
  int packed_operand = 0;
  /// Of a chain.
  std::span<const Link> links = {};
};

/// A link of a chain, with its plain tactic and its weights packed for that.
struct Link {
  fuse::Problem problem;
  const Family* family = nullptr;
  tune::Tactic tactic;
  int packed_operand = 0;
  /// Only if its weights are not constant.
  std::shared_ptr<const Packer> late_packer;
};

struct Parameter {
  std::string_view name;
  Index min = 0;
  Index max = 0;
};

/// The kernels that share a tactic name. A family serves every size of the problems that it accepts.
struct Family {
  std::string_view name;
  /// A tactic has exactly these.
  std::span<const Parameter> parameters = {};
  /// The problem may have symbols.
  bool (*accepts)(const fuse::Problem& problem, const Target& target) = nullptr;
  /// Adds the passes for a problem whose result is not empty.
  void (*plan)(Plan& plan, const Request& request) = nullptr;
  /// Optional. The shape and strides of the weights are constants.
  std::unique_ptr<Packer> (*packer)(const fuse::Problem& problem, const tune::Tactic& tactic,
                                    const Target& target) = nullptr;
  /// For a family with parameters that may be the plain one: the tactic that suits most shapes.
  tune::Tactic (*default_tactic)() = nullptr;
  /// For a family with parameters: the tactics worth timing on a problem without symbols, the likeliest
  /// first.
  std::vector<tune::Tactic> (*propose)(const fuse::Problem& problem, const Target& target) = nullptr;
  /// Optional, as Backend::weight_growth.
  std::size_t (*weight_growth)(const fuse::Problem& problem, const tune::Tactic& tactic) = nullptr;
};

extern const Family kLinksFamily;
extern const Family kDepthFirstFamily;
extern const Family kMapFamily;
extern const Family kReduceFamily;
extern const Family kRowsFamily;
extern const Family kStatisticsFamily;
extern const Family kGemmFamily;
extern const Family kWinogradFamily;
extern const Family kIntegerGemmFamily;
extern const Family kIntegerWinogradFamily;
extern const Family kPackedGemmFamily;
extern const Family kDepthwiseFamily;
extern const Family kConvTransposeFamily;
extern const Family kPoolFamily;
extern const Family kAttentionFamily;
extern const Family kScalarFamily;
extern const Family kIrregularFamily;

/// Adds a pass that packs the link's weights, if they were not packed in advance.
void plan_packing(Plan& plan, const Link& link);
/// Plans the links of a chain one after another.
void plan_links(Plan& plan, const Request& request);

/// Whether the problem has this anchor, and computes in float32 from float32 weights.
template <class Anchor>
bool is_float32(const fuse::Problem& problem) {
  if (problem.anchor_as<Anchor>() == nullptr) return false;
  if (problem.inputs.empty()) return problem.prologue.instructions.back().type == DataType::Float32;
  return problem.type_of(problem.inputs[problem.inputs.size() > 1 ? 1 : 0]) == DataType::Float32;
}

}  // namespace kiln::cpu
