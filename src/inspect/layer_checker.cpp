#include "inspect/layer_checker.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "engine/samples.h"
#include "inspect/runner.h"
#include "support/element.h"
#include "tune/tolerance.h"

namespace kiln::inspect {
namespace {

using engine::BoundSegment;
using engine::BufferId;
using engine::Workspace;
using Role = fuse::Operand::Role;

Written read_whole(const engine::Program& program, BufferId buffer, const void* address,
                   Workspace& workspace) {
  const ir::TensorType& type = program.buffers[buffer].type;
  const Tensor values =
      download(workspace, type.element, kiln::evaluate(type.shape, workspace.sizes), address);
  return {buffer, values, values.size()};
}

/// How far the reference's outputs, which are among `operands`, move when each float that a problem reads
/// moves by up to this share of itself.
double sensitivity(const fuse::Problem& problem, const std::vector<Tensor>& operands, double share,
                   const Bindings& sizes) {
  // Not those of made-up inputs.
  constexpr std::uint64_t kNoiseSeed = std::uint64_t{1} << 32;
  std::vector<Tensor> moved = operands;
  for (std::size_t i = 0; i < moved.size(); ++i) {
    const Role role = problem.operands[i].role;
    const DataType type = operands[i].type();
    if (role == Role::Output || role == Role::Internal) {
      moved[i] = Tensor::zeros(type, operands[i].shape());
    } else if (is_float(type)) {
      Tensor values = random_floats(operands[i].shape(), kNoiseSeed + i).converted(DataType::Float64);
      const Tensor original = operands[i].converted(DataType::Float64);
      std::ranges::transform(original.values<double>(), values.values<double>(),
                             values.mutable_values<double>().begin(),
                             [share](double value, double noise) { return value * (1 + share * noise); });
      moved[i] = values.converted(type);
    }
  }
  fuse::evaluate(problem, moved, sizes);
  double most = 0;
  for (std::size_t i = 0; i < moved.size(); ++i) {
    if (problem.operands[i].role == Role::Output) most = std::max(most, error_between(moved[i], operands[i]));
  }
  return most;
}

}  // namespace

double error_between(const Tensor& actual, const Tensor& expected) {
  // Bytes are mostly quantised values, of which many may be off by one step.
  const DataType type = is_byte_integer(expected.type()) ? DataType::Float32 : compute_type(expected.type());
  const auto flat = [type](const Tensor& tensor) { return tensor.reshaped({tensor.size()}).converted(type); };
  return engine::error_of(flat(actual), flat(expected));
}

Tensor whole_constant(const Tensor& constant, const engine::CompiledProfile& profile) {
  const std::optional<Tensor> bytes = profile.shed_weights.restored(constant.bytes());
  if (!bytes) return constant;
  return {constant.type(), constant.shape(), bytes->data(), std::make_shared<Tensor>(*bytes)};
}

Tensor Written::part_of(const Tensor& whole) const {
  if (!positions) return whole;
  const std::size_t bytes = size_of(whole.type());
  Tensor part(whole.type(), {std::ssize(*positions)});
  auto* next = static_cast<std::byte*>(part.mutable_data());
  for (const std::int64_t position : *positions) {
    std::memcpy(next, &whole.bytes()[static_cast<std::size_t>(position) * bytes], bytes);
    next += bytes;
  }
  return part;
}

LayerChecker::LayerChecker(const engine::CompiledProfile& profile) : profile_(profile) {
  for (const LayerInfo& step : profile.steps) layers.push_back({step.name});
}

void LayerChecker::after_layer(const BoundSegment& segment, const BoundSegment::BoundLayer& bound,
                               Workspace& workspace) {
  const auto* fused = dynamic_cast<const engine::Layer*>(bound.layer);
  StepRecord record = fused != nullptr ? check(*fused, bound.operands, workspace)
                                       : record_plugin(segment.program(), bound, workspace);
  if (&segment.program() == &profile_.program) records.push_back(std::move(record));
}

void LayerChecker::after_host_step(const engine::HostStep& step, const engine::Frame& frame,
                                   Workspace& workspace) {
  if (&frame.program() != &profile_.program) return;
  StepRecord& record = records.emplace_back(StepRecord{step.number, step.operands});
  for (const BufferId result : step.results)
    record.writes.push_back(read_whole(frame.program(), result, frame.address(result), workspace));
}

// No layer writes what it reads, so its inputs are still there.
LayerChecker::StepRecord LayerChecker::check(const engine::Layer& layer, std::span<void* const> addresses,
                                             Workspace& workspace) {
  const fuse::Problem& problem = layer.problem();
  StepRecord record{layer.number()};
  std::vector<Tensor> operands;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const fuse::Operand& operand = problem.operands[i];
    const Extents shape = {operand.size.evaluate(workspace.sizes)};
    if (operand.role == Role::Constant) {
      operands.push_back(whole_constant(layer.constants()[i], profile_));
    } else if (operand.role == Role::Input) {
      operands.push_back(download(workspace, operand.type, shape, addresses[i]));
      record.reads.push_back(layer.buffers()[i]);
    } else {
      operands.push_back(Tensor::zeros(operand.type, shape));
    }
  }
  fuse::evaluate(problem, operands, workspace.sizes);

  Verification::Layer launch = {
      .name = layer.name(), .kernel_error = 0, .kernel_tolerance = tune::tolerance(problem)};
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (problem.operands[i].role != Role::Output) continue;
    const Tensor& expected = operands[i];
    Written& written = record.writes.emplace_back(Written{layer.buffers()[i], {}, expected.size()});
    std::vector<std::int64_t> positions =
        fuse::stored_positions(problem, static_cast<int>(i), workspace.sizes);
    if (std::ssize(positions) < expected.size()) written.positions = std::move(positions);
    written.values = written.part_of(download(workspace, expected.type(), expected.shape(), addresses[i]));
    launch.kernel_error =
        std::max(*launch.kernel_error, error_between(written.values, written.part_of(expected)));
  }
  // Where sums cancel, no kernel can keep its relative error small.
  if (launch.has_wrong_kernel()) {
    const double moved = sensitivity(problem, operands, launch.kernel_tolerance / 2, workspace.sizes);
    launch.is_ill_conditioned = moved > launch.kernel_tolerance;
    if (launch.is_ill_conditioned) launch.kernel_tolerance = moved;
  }
  const auto badness = [](const Verification::Layer& each) {
    return std::pair(each.has_wrong_kernel(), each.kernel_error);
  };
  if (badness(layers[layer.number()]) < badness(launch)) layers[layer.number()] = launch;
  return record;
}

LayerChecker::StepRecord LayerChecker::record_plugin(const engine::Program& program,
                                                     const BoundSegment::BoundLayer& bound,
                                                     Workspace& workspace) {
  const std::vector<BufferId>& buffers = bound.layer->buffers();
  const std::size_t input_count = profile_.steps[bound.layer->number()].inputs.size();
  StepRecord record{bound.layer->number()};
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (i < input_count) {
      record.reads.push_back(buffers[i]);
      continue;
    }
    record.writes.push_back(read_whole(program, buffers[i], bound.operands[i], workspace));
    plugin_results[program.buffers[buffers[i]].holds].push_back(record.writes.back().values);
  }
  return record;
}

}  // namespace kiln::inspect
