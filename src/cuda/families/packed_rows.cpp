// A PackedMatMul of few rows: kernels/packed_rows.cuh.

#include <algorithm>
#include <utility>

#include "cuda/families/families.h"
#include "cuda/families/geometry.h"
#include "cuda/families/simt_operands.h"

namespace kiln::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kMostRows = 4;
constexpr int kMostColumns = 4;

std::vector<tune::Tactic> shortlist_rows(const fuse::Problem& problem, const Bindings& sizes,
                                         const DeviceInfo& /*device*/) {
  if (problem.anchor_as<ir::PackedMatMul>() == nullptr) return {};
  const std::int64_t rows = product_shape(problem)->rows.evaluate(sizes);
  if (rows > 4 * kMostRows) return {};
  std::vector<tune::Tactic> tactics;
  for (const int columns : {2, 4, 1})
    tactics.push_back(
        {"packed_rows", {{"rows", power_of_two_for(rows, 1, kMostRows)}, {"columns", columns}}});
  return tactics;
}

std::optional<Plan> plan_rows(const fuse::Problem& problem, const tune::Tactic& tactic,
                              const DeviceInfo& /*device*/) {
  const int rows = power_parameter(tactic, "rows", kMostRows);
  const int columns = power_parameter(tactic, "columns", kMostColumns);
  if (problem.anchor_as<ir::PackedMatMul>() == nullptr || rows == 0 || columns == 0) return std::nullopt;
  const ProductShape shape = *product_shape(problem);

  JobWriter job(problem, IndexWidth::Narrow, "packed_rows.cuh", kWarps * kWarpThreads);
  job.stage().define_program("Epilogue", problem.epilogue, 1);
  write_packed_runs(job, shape);
  job.constant("kRows", rows);
  job.constant("kColumns", columns);
  const Dim blocks = ceil_div(ceil_div(shape.rows, rows) * ceil_div(shape.columns, columns), kWarps);
  return Plan{
      .stages = {std::move(job).finish("kiln_packed_rows", "PackedRows<Job, Epilogue>(p).run()", blocks)},
      .guards = narrow_product_guards(problem, shape)};
}

}  // namespace

const Family kPackedRowsFamily = {"packed_rows", shortlist_rows, plan_rows};

}  // namespace kiln::cuda
