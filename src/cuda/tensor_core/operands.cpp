#include "cuda/tensor_core/operands.h"

#include <algorithm>

#include "cuda/families/geometry.h"
#include "cuda/tensor_core/families.h"
#include "fuse/program_walks.h"
#include "support/arithmetic.h"
#include "support/element.h"

namespace kiln::cuda {

std::optional<DataType> tensor_core_type(const fuse::Problem& problem, const DeviceInfo& device) {
  if (device.capability < kFirstTensorCoreCapability || problem.inputs.size() < 2) return std::nullopt;
  const DataType type = problem.type_of(problem.inputs[1]);
  if (is_short_float(type) || (type == DataType::Float32 && problem.allow_tf32)) return type;
  return std::nullopt;
}

std::optional<DataType> row_type(const fuse::Problem& problem, const DeviceInfo& device) {
  if (device.capability < kFirstTensorCoreCapability || problem.inputs.size() < 2 || !problem.outputs.empty())
    return std::nullopt;
  const DataType type = problem.type_of(problem.inputs[0]);
  bool suits = type == tensor_core_type(problem, device) || is_byte_integer(type);
  if (type == DataType::Float8) suits = device.capability >= kFirstFloat8Capability;
  if (problem.anchor_as<ir::PackedMatMul>() != nullptr) suits = is_short_float(type) || problem.allow_tf32;
  return suits ? std::optional(type) : std::nullopt;
}

bool is_packable(const fuse::Problem& problem, const fuse::View& view) {
  const auto is_other_view = [&](const fuse::View& other) {
    return &other != &view && other.operand == view.operand;
  };
  const auto is_its_load = [&](const fuse::Instruction& instruction) {
    return instruction.kind == fuse::Instruction::Kind::Load && instruction.access.operand == view.operand;
  };
  return problem.is_constant(view) && view.offset == 0 && is_static(view.shape) && is_static(view.strides) &&
         product(view.shape) != 0 && std::ranges::none_of(problem.inputs, is_other_view) &&
         std::ranges::none_of(problem.epilogue.instructions, is_its_load);
}

Tensor rounded_to_tf32(const Tensor& tensor) {
  if (tensor.type() != DataType::Float32) return tensor;
  Tensor rounded(tensor.type(), tensor.shape());
  std::ranges::transform(tensor.values<std::uint32_t>(), rounded.mutable_values<std::uint32_t>().begin(),
                         [](std::uint32_t bits) {
                           const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
                           return (is_nan ? bits | 0x400000 : bits + 0x1000) & ~0x1fffU;
                         });
  return rounded;
}

void define_tile_epilogue(JobWriter& job, std::string_view name, const fuse::ScalarProgram& epilogue,
                          int run) {
  const fuse::ScalarProgram program = coalesced(epilogue, /*keep_last_axis=*/true);
  job.stage().define_program(name, program, vector_width(program, run));
}

void define_tile_epilogue(JobWriter& job, const Dim& columns, int run) {
  define_tile_epilogue(job, "Epilogue", job.stage().problem().epilogue, dividing_width(columns, run));
}

int longest_run(const fuse::Problem& problem, std::int64_t columns) {
  const auto is_narrow = [&](const fuse::Access* access) {
    return problem.is_constant(*access) || size_of(problem.type_of(*access)) == 1;
  };
  const bool moves_only_bytes = std::ranges::all_of(fuse::accesses_of(problem.epilogue), is_narrow);
  return moves_only_bytes && columns % (2 * kPanel) == 0 ? 2 * kRun : kRun;
}

EpilogueCost epilogue_cost(const fuse::Problem& problem) {
  using Kind = fuse::Instruction::Kind;
  constexpr double kPerTranscendental = 10;
  EpilogueCost cost;
  for (const fuse::Instruction& instruction : problem.epilogue.instructions) {
    if (instruction.kind == Kind::Apply) {
      const bool is_transcendental =
          instruction.fn >= ir::ScalarFn::Sqrt && instruction.fn <= ir::ScalarFn::GeluTanh;
      cost.instructions += is_transcendental ? kPerTranscendental : 1;
    } else if (instruction.kind == Kind::Load && !problem.is_constant(instruction.access)) {
      cost.instructions += 1;
      cost.bytes_read += static_cast<double>(size_of(problem.type_of(instruction.access)));
    }
  }
  for (const fuse::Store& store : problem.epilogue.stores) {
    cost.instructions += 1;
    cost.bytes_written += static_cast<double>(size_of(problem.type_of(store.access)));
  }
  return cost;
}

// Each of an SM's four partitions has 512 registers for a lane, which it hands out in eights.
int registers_per_thread(int resident_warps) {
  return std::min(255, 512 / static_cast<int>(ceil_div(resident_warps, 4)) / 8 * 8);
}

int shared_bytes_per_block(const DeviceInfo& device, int resident_blocks) {
  constexpr int kReservedBySystem = 1024;
  return std::min(device.shared_bytes_per_block,
                  (device.shared_bytes_per_sm / resident_blocks) - kReservedBySystem);
}

}  // namespace kiln::cuda
