// A PackedMatMul of a few dozen 16-bit rows: kernels/packed_fragments.cuh.

#include <utility>

#include "cuda/families/geometry.h"
#include "cuda/families/simt_operands.h"
#include "cuda/tensor_core/families.h"
#include "cuda/tensor_core/operands.h"
#include "support/arithmetic.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kName = "packed_fragments";
constexpr int kBandRows = 8;
constexpr int kSlabColumns = 16;
constexpr int kMostBands = 4;
constexpr int kMostSlabs = 2;
constexpr int kMostWarps = 8;

std::vector<tune::Tactic> shortlist_fragments(const fuse::Problem& problem, const Bindings& sizes,
                                              const DeviceInfo& /*device*/) {
  if (problem.anchor_as<ir::PackedMatMul>() == nullptr) return {};
  const std::int64_t bands = ceil_div(product_shape(problem)->rows.evaluate(sizes), kBandRows);
  if (bands > 3 * kMostBands) return {};
  std::vector<tune::Tactic> tactics;
  for (const int slabs : {2, 1}) {
    for (const int warps : {4, 8}) {
      tactics.push_back(
          {std::string(kName),
           {{"bands", power_of_two_for(bands, 1, kMostBands)}, {"slabs", slabs}, {"warps", warps}}});
    }
  }
  return tactics;
}

std::optional<Plan> plan_fragments(const fuse::Problem& problem, const tune::Tactic& tactic,
                                   const DeviceInfo& device) {
  const std::optional<DataType> type = row_type(problem, device);
  if (problem.anchor_as<ir::PackedMatMul>() == nullptr || !type || !is_short_float(*type))
    return std::nullopt;
  const int bands = power_parameter(tactic, "bands", kMostBands);
  const int slabs = power_parameter(tactic, "slabs", kMostSlabs);
  const int warps = power_parameter(tactic, "warps", kMostWarps);
  const int run = packed_run(problem);
  // A lane gives each product four of the depth.
  if (bands == 0 || slabs == 0 || warps == 0 || run < 4) return std::nullopt;
  const ProductShape shape = *product_shape(problem);

  JobWriter job(problem, IndexWidth::Narrow, "packed_fragments.cuh", warps * kWarpThreads);
  job.stage().define_program("Epilogue", problem.epilogue, 1);
  write_packed_runs(job, shape);
  job.type("Element", *type);
  job.constant("kBands", bands);
  job.constant("kSlabs", slabs);
  const Dim blocks = ceil_div(shape.rows, bands * kBandRows) * ceil_div(shape.columns, slabs * kSlabColumns);
  return Plan{.stages = {std::move(job).finish("kiln_packed_fragments",
                                               "PackedFragments<Job, Epilogue>(p).run()", blocks)},
              .guards = narrow_product_guards(problem, shape)};
}

}  // namespace

const Family kPackedFragmentsFamily = {kName, shortlist_fragments, plan_fragments};

}  // namespace kiln::cuda
