// The primitives that take no programs and have only a plain kernel.

#include <array>
#include <utility>

#include "cuda/families/families.h"
#include "cuda/families/geometry.h"
#include "cuda/families/job_writer.h"
#include "support/element.h"
#include "support/error.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 256;

/// For kernels in which each block owns a piece of scratch.
Dim resident_grid(const Dim& blocks, const DeviceInfo& device) { return min(blocks, 4 * device.sm_count); }

Plan plan_scan(const fuse::Problem& problem, const ir::Scan& scan, const DeviceInfo& device) {
  const fuse::View& x = problem.inputs[0];
  const Dim& length = x.shape[scan.axis];
  const Dim inner = product(std::span(x.shape).subspan(scan.axis + 1));
  const Dim lines = product(std::span(x.shape).first(scan.axis)) * inner;
  const bool by_block = provably_less(inner, kWarpThreads) && !provably_less(length, kWarpThreads);
  const int threads = by_block ? power_of_two_for(length.bounds().max, kWarpThreads, kThreads) : kThreads;

  JobWriter job(problem, IndexWidth::Wide, "scan.cuh", threads);
  job.flag("kExclusive", scan.exclusive);
  job.flag("kReverse", scan.reverse);
  job.type("Y", problem.type_of(problem.outputs[0]));
  job.pointer("x", x);
  job.pointer("y", problem.outputs[0]);
  job.size("length", length);
  job.size("inner", inner);
  job.size("lines", lines);
  const std::string call = kiln::format(
      "scan_by_{}<Job, statistic::{}<{}>>(p)", by_block ? "block" : "thread",
      scan.kind == ir::Reduction::Sum ? "Sum" : "Product", device_type(compute_type(problem.type_of(x))));
  return {.stages = {std::move(job).finish(
              "kiln_scan", call, looping_grid(by_block ? lines : ceil_div(lines, threads), device))}};
}

/// The element of the data that update `i` goes to.
std::string scatter_target(JobWriter& job, const ir::Scatter& scatter) {
  StageWriter& stage = job.stage();
  const std::vector<fuse::View>& inputs = stage.problem().inputs;
  const Shape& data = inputs[0].shape;
  const Shape& updates = inputs[1].shape;
  const Shape data_strides = dense_strides(data);
  Shape own_strides(updates.size(), 0);
  std::string target;
  auto indices = inputs.begin() + 2;
  for (std::size_t axis = 0; axis < data.size(); ++axis) {
    if (scatter.axis_of[axis] != ir::kIndexed) {
      own_strides[scatter.axis_of[axis]] += data_strides[axis];
      continue;
    }
    Shape strides = indices->strides;
    strides.resize(updates.size());
    target += kiln::format("clamped_index({}[{}], ", stage.pointer(*indices++),
                           stage.offset("i", updates, strides));
    target += job.index(data[axis]);
    target += kiln::format(") * {} + ", job.index(data_strides[axis]));
  }
  return target + stage.offset("i", updates, own_strides);
}

Plan plan_scatter(const fuse::Problem& problem, const ir::Scatter& scatter, const DeviceInfo& device) {
  constexpr std::array kStatistics = {"", "Sum", "Product", "Min", "Max"};
  const fuse::View& result = problem.outputs[0];
  const Dim elements = product(result.shape);
  const Dim updates = product(problem.inputs[1].shape);
  constexpr std::int64_t kWordBytes = 4;
  const auto element_bytes = static_cast<std::int64_t>(size_of(problem.type_of(result)));
  const bool swaps_words = scatter.combine != ir::Combine::Replace && element_bytes < kWordBytes;
  const std::int64_t elements_in_word = swaps_words ? kWordBytes / element_bytes : 1;
  const auto start = [&] {
    JobWriter job(problem, IndexWidth::Wide, "scatter.cuh", kThreads);
    job.type("Result", problem.type_of(result));
    job.pointer("result", result);
    job.size("elements", elements);
    job.constant("kElementsInWord", elements_in_word);
    return job;
  };
  JobWriter copy = start();
  copy.pointer("data", problem.inputs[0]);

  JobWriter update = start();
  update.pointer("updates", problem.inputs[1]);
  update.size("update_count", updates);
  update.function("target", "Index i", scatter_target(update, scatter));
  const std::string statistic =
      scatter.combine == ir::Combine::Replace
          ? "void"
          : kiln::format("statistic::{}<{}>", kStatistics[static_cast<int>(scatter.combine)],
                         device_type(compute_type(problem.type_of(result))));
  Plan plan = {.stages = {std::move(copy).finish("kiln_scatter_copy", "copy_data<Job>(p)",
                                                 looping_grid(ceil_div(elements, kThreads), device)),
                          std::move(update).finish("kiln_scatter",
                                                   kiln::format("scatter_updates<Job, {}>(p)", statistic),
                                                   looping_grid(ceil_div(updates, kThreads), device))}};
  const Dim tail = elements - floor_div(elements, elements_in_word) * elements_in_word;
  if (tail == 0) return plan;
  plan.stages.push_back(start().finish("kiln_scatter_tail", "copy_tail<Job>(p)", min(tail, 1)));
  plan.scratch_bytes = kWordBytes;
  return plan;
}

Plan plan_sort(const fuse::Problem& problem, const ir::Sort& sort, const DeviceInfo& device) {
  constexpr int kEntryBytes = 16;
  constexpr int kMostSharedEntries = 2048;
  const fuse::View& x = problem.inputs[0];
  const Dim& length = x.shape.back();
  const Dim rows = product(std::span(x.shape).first(x.shape.size() - 1));
  const Dim blocks = resident_grid(rows, device);
  const bool in_shared = provably_less_equal(sort.count, kMostSharedEntries);

  JobWriter job(problem, IndexWidth::Wide, "sort.cuh",
                power_of_two_for(length.bounds().max / 2, kWarpThreads, kMostThreads));
  job.constant("kEntryBytes", kEntryBytes);
  job.constant("kSharedEntries",
               in_shared ? std::min<std::int64_t>(sort.count.bounds().max, kMostSharedEntries) : 0);
  job.flag("kDescending", sort.descending);
  job.flag("kIsLong", !provably_less(length, std::int64_t{1} << 32));
  job.type("X", problem.type_of(x));
  job.type("Value", problem.type_of(problem.outputs[0]));
  job.pointer("x", x);
  job.pointer("values", problem.outputs[0]);
  job.pointer("indices", problem.outputs[1]);
  job.size("rows", rows);
  job.size("length", length);
  job.size("count", sort.count);
  return {.stages = {std::move(job).finish("kiln_sort", "Sort<Job>::run(p)", blocks)},
          .scratch_bytes = in_shared ? 0 : blocks * sort.count * kEntryBytes};
}

Plan plan_compact(const fuse::Problem& problem) {
  const Dim& length = problem.inputs[0].shape.front();
  JobWriter job(problem, IndexWidth::Wide, "scan.cuh",
                power_of_two_for(length.bounds().max / 16, kWarpThreads, kMostThreads));
  job.pointer("flags", problem.inputs[0]);
  job.pointer("positions", problem.outputs[0]);
  job.pointer("count", problem.outputs[1]);
  job.size("length", length);
  return {.stages = {std::move(job).finish("kiln_compact", "compact<Job>(p)", 1)}};
}

Plan plan_suppress(const fuse::Problem& problem, const DeviceInfo& device) {
  const Shape& scores = problem.inputs[1].shape;
  const Dim blocks = resident_grid(scores[0] * scores[1], device);
  JobWriter job(problem, IndexWidth::Wide, "suppress.cuh",
                power_of_two_for(scores[2].bounds().max / 2, kWarpThreads, 512));
  for (int index = 0;
       const std::string_view name : {"boxes", "scores", "limit", "overlap_threshold", "score_threshold"}) {
    job.pointer(name, problem.inputs[index++]);
  }
  job.pointer("chosen", problem.outputs[0]);
  job.size("lists", scores[0] * scores[1]);
  job.size("classes", scores[1]);
  job.size("length", scores[2]);
  return {.stages = {std::move(job).finish("kiln_suppress", "suppress<Job>(p)", blocks)},
          .scratch_bytes = blocks * scores[2]};
}

}  // namespace

Plan plain_irregular(const fuse::Problem& problem, const DeviceInfo& device) {
  if (const auto* scan = problem.anchor_as<ir::Scan>()) return plan_scan(problem, *scan, device);
  if (const auto* scatter = problem.anchor_as<ir::Scatter>()) return plan_scatter(problem, *scatter, device);
  if (const auto* sort = problem.anchor_as<ir::Sort>()) return plan_sort(problem, *sort, device);
  if (problem.anchor_as<ir::Compact>() != nullptr) return plan_compact(problem);
  ensure(problem.anchor_as<ir::Suppress>() != nullptr, "the problem's anchor is of no known kind");
  return plan_suppress(problem, device);
}

}  // namespace kiln::cuda
