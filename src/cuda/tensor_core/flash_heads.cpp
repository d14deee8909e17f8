#include "cuda/tensor_core/flash_heads.h"

#include <algorithm>

#include "cuda/families/attention_heads.h"
#include "cuda/families/geometry.h"
#include "cuda/tensor_core/operands.h"
#include "support/arithmetic.h"
#include "support/element.h"

namespace kiln::cuda {
namespace {

bool has_positive_scale(const fuse::Problem& problem) {
  return static_cast<float>(problem.anchor_as<ir::Attention>()->scale) > 0;
}

/// See kernels/attention_bias.cuh. Only a positive scale can wait until the scores are masked.
bool screens_bias(const fuse::Problem& problem, int keys) {
  return problem.inputs.size() > 3 && problem.inputs[3].strides[2] == 0 && flash_stages(problem, keys) > 1 &&
         has_positive_scale(problem);
}

/// The heads whose keys and values take 16 MB, which the L2 cache of a large GPU holds.
Dim section_heads(const fuse::Problem& problem) {
  constexpr std::int64_t kElements = 8 << 20;
  const Shape& k = problem.inputs[1].shape;
  const Dim head_elements = max(k[1], 1) * (k[3] + problem.inputs[2].shape[3]);
  return min(ceil_div(Dim(kElements), head_elements), k[0] * k[2]) *
         floor_div(problem.inputs[0].shape[2], k[2]);
}

}  // namespace

bool suits_flash(const fuse::Problem& problem, const DeviceInfo& device) {
  constexpr int kLargestHead = 256;
  const auto* attention = problem.anchor_as<ir::Attention>();
  const std::optional<DataType> type = tensor_core_type(problem, device);
  if (attention == nullptr || !type || !is_short_float(*type)) return false;
  if (problem.inputs.size() == 3 && !has_positive_scale(problem)) return false;
  return std::ranges::all_of(std::span(problem.inputs).first(3), [](const fuse::View& view) {
    const Dim& size = view.shape.back();
    return size.is_constant() && size != 0 && size.constant() <= kLargestHead &&
           aligned_width(view, 3, 8) == 8;
  });
}

bool is_tiny_attention(const fuse::Problem& problem, const Bindings& sizes) {
  constexpr std::int64_t kMostProducts = 1 << 14;
  const std::int64_t keys = problem.inputs[1].shape[1].evaluate(sizes);
  return product(problem.inputs[0].shape).evaluate(sizes) <= kMostProducts / std::max<std::int64_t>(keys, 1);
}

int flash_stages(const fuse::Problem& problem, int keys) {
  return provably_less_equal(problem.inputs[1].shape[1], keys) ? 1 : 2;
}

int flash_registers(const fuse::Problem& problem, int blocks, int keys, std::int64_t value_columns) {
  constexpr int kWorkingRegisters = 40;
  const int sums = blocks * static_cast<int>(value_columns) / 2;
  int bias = 0;
  if (problem.inputs.size() > 3 && !screens_bias(problem, keys))
    bias = (problem.inputs[3].strides[2] == 0 ? 1 : 2 * blocks) * keys / 4;
  const int scores = blocks * keys / 2;
  // With one stage, the sums begin only when the scores have been narrowed.
  if (flash_stages(problem, keys) == 1)
    return kWorkingRegisters + std::max(scores + bias, (scores / 2) + sums);
  // The scores are kept until their weights have proved to fit.
  return kWorkingRegisters + scores + std::max(bias, scores / 2) + sums;
}

int resident_blocks(const DeviceInfo& device, int warps, int registers, std::int64_t shared_bytes) {
  int blocks = 0;
  while (shared_bytes <= shared_bytes_per_block(device, blocks + 1) &&
         registers <= registers_per_thread((blocks + 1) * warps)) {
    ++blocks;
  }
  return blocks;
}

Shape write_flash_heads(JobWriter& job, const fuse::Problem& problem, int keys) {
  const Dim& key_count = problem.inputs[1].shape[1];
  const Dim& value_size = problem.inputs[2].shape.back();
  const fuse::View* bias = problem.inputs.size() > 3 ? &problem.inputs[3] : nullptr;
  define_tile_epilogue(job, "Epilogue", problem.epilogue, dividing_width(value_size, kRun));
  write_heads(job, problem);
  job.type("Element", problem.type_of(problem.inputs[0]));
  job.type("Bias", bias != nullptr ? problem.type_of(*bias) : DataType::Float32);
  job.flag("kBiasVariesByQuery", bias != nullptr && bias->strides[2] != 0);
  job.flag("kBiasInPairs", bias != nullptr && aligned_width(*bias, 3, 2) == 2);
  job.flag("kRaggedKeys", !key_count.is_multiple_of(keys));
  job.constant("kHeadSize", problem.inputs[0].shape.back().constant());
  job.constant("kValueSize", value_size.constant());
  job.constant("kKeys", keys);
  job.constant("kStages", flash_stages(problem, keys));
  job.flag("kScreensBias", screens_bias(problem, keys));
  job.size("section_heads", section_heads(problem));
  Shape guards = narrow_attention_guards(problem);
  guards.push_back(key_count - 1);
  return guards;
}

int even_part(std::int64_t total, int most) {
  return total <= 0 ? 1 : static_cast<int>(ceil_div(total, ceil_div(total, most)));
}

}  // namespace kiln::cuda
