#include "inspect/survey.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engine/observer.h"
#include "inspect/layout.h"

namespace kiln::inspect {
namespace {

using engine::BoundSegment;
using engine::BufferId;
using engine::HostStep;
using engine::Program;
using Home = engine::Buffer::Home;

std::string_view name_of(Home home, bool is_in_region) {
  switch (home) {
    case Home::Input: return is_in_region ? "region" : "input";
    case Home::Output: return is_in_region ? "region" : "output";
    case Home::Constant: return "constant";
    case Home::Arena: return "arena";
    case Home::Slot: break;
  }
  return "slot";
}

bool are_known(const Shape& dims, const Bindings& sizes) {
  return std::ranges::all_of(dims, [&](const Dim& dim) { return dim.try_evaluate(sizes).has_value(); });
}

class Surveyor final : public engine::Observer {
 public:
  Surveyor(const engine::CompiledProfile& profile, tune::Backend& backend)
      : profile_(profile), backend_(backend) {
    for (const LayerInfo& info : profile.steps) survey_.steps.push_back({.tactic = info.tactic});
    add_program(profile.program, std::nullopt);
    const Program& program = profile.program;
    for (std::size_t i = 0; i < program.outputs.size(); ++i)
      survey_.tensors[program.outputs[i]].name = profile.signature.outputs()[i].name;
  }

  void note(const BoundSegment& bound, const Bindings& sizes) {
    const Program& program = bound.program();
    for (const BoundSegment::BoundLayer& each : bound.layers()) {
      for (const BufferId buffer : each.layer->buffers()) note_size(program, buffer, sizes);
      note_launch(*each.layer, sizes);
      const std::size_t step = each.layer->number();
      const std::size_t scratch = each.launch->keeps_scratch_blank() ? 0 : each.launch->scratch_bytes();
      if (scratch > scratch_[step].bytes)
        scratch_[step] = {std::nullopt, bound.temporary_bytes(), scratch, step, step};
    }
    // Of the plans that a loop's trips have, the largest is shown.
    const auto [largest, is_new] = arena_bytes_.try_emplace(&bound.segment(), bound.temporary_bytes());
    if (!is_new && bound.temporary_bytes() <= largest->second) return;
    largest->second = bound.temporary_bytes();
    for (std::size_t i = 0; i < bound.offsets().size(); ++i) {
      const BufferId buffer = bound.segment().temporaries[i].buffer;
      const ir::TensorType& type = program.buffers[buffer].type;
      Survey::Block& block = blocks_[tensor_of(program, buffer)];
      block.offset = bound.offsets()[i];
      block.bytes = engine::byte_size(type.element, kiln::evaluate(type.shape, sizes));
    }
  }

  Survey finish() && {
    for (const auto& [step, block] : scratch_) blocks_.push_back(block);
    std::size_t end = 0;
    for (const Survey::Block& block : blocks_) end = std::max(end, block.offset + block.bytes);
    for (const auto& [slot, tensors] : slots_) {
      const std::size_t offset = end;
      for (const std::size_t tensor : tensors) {
        blocks_[tensor].offset = offset;
        blocks_[tensor].bytes = survey_.tensors[tensor].bytes;
        end = std::max(end, offset + blocks_[tensor].bytes);
      }
    }
    std::erase_if(blocks_, [](const Survey::Block& block) { return block.bytes == 0; });
    survey_.blocks = std::move(blocks_);
    return std::move(survey_);
  }

 private:
  std::size_t tensor_of(const Program& program, BufferId buffer) const {
    return first_tensors_.at(&program) + static_cast<std::size_t>(buffer);
  }

  // ---- What holds at every size

  void add_program(const Program& program, std::optional<std::size_t> parent) {
    const std::size_t first = first_tensors_[&program] = survey_.tensors.size();
    for (const engine::Buffer& buffer : program.buffers) {
      const std::size_t tensor = survey_.tensors.size();
      survey_.tensors.push_back(
          {buffer.holds->name, buffer.type, 0, name_of(buffer.home, parent.has_value())});
      blocks_.push_back({.tensor = tensor, .first_step = survey_.steps.size()});
      if (buffer.home == Home::Slot) slots_[{first, buffer.index}].push_back(tensor);
    }
    for (const engine::Segment& segment : program.segments) {
      for (const auto& layer : segment.layers) add_layer(program, *layer, parent);
      if (segment.host_step) add_host_step(program, *segment.host_step, parent);
    }
  }

  void add_layer(const Program& program, const engine::SegmentLayer& layer,
                 std::optional<std::size_t> parent) {
    using Role = fuse::Operand::Role;
    Survey::Step& step = start_step(layer.number(), parent);
    const auto* fused = dynamic_cast<const engine::Layer*>(&layer);
    for (int i = 0; i < std::ssize(layer.buffers()); ++i) {
      const bool is_listed_as_input = i < std::ssize(profile_.steps[layer.number()].inputs);
      const Role role = fused != nullptr     ? fused->problem().operands[i].role
                        : is_listed_as_input ? Role::Input
                                             : Role::Output;
      if (role == Role::Internal) continue;
      Survey::Use use = use_of(program, layer.buffers()[i], layer.number());
      if (fused != nullptr) use.access = access_to(fused->problem(), i);
      (role == Role::Output ? step.writes : step.reads).push_back(use);
    }
    if (fused == nullptr) return;
    step.layout = layout_of(fused->problem());
    step.arithmetic = arithmetic_of(fused->problem());
  }

  void add_host_step(const Program& program, const HostStep& host, std::optional<std::size_t> parent) {
    Survey::Step& step = start_step(host.number, parent);
    for (const Program& region : host.regions) add_program(region, host.number);
    for (const BufferId buffer : host.operands) step.reads.push_back(use_of(program, buffer, host.number));
    for (const BufferId buffer : host.results) step.writes.push_back(use_of(program, buffer, host.number));
    for (const Program& region : host.regions) {
      for (const BufferId buffer : region.inputs) step.writes.push_back(use_of(region, buffer, host.number));
    }
  }

  Survey::Step& start_step(std::size_t number, std::optional<std::size_t> parent) {
    latest_step_ = number;
    survey_.steps[number].parent = parent;
    return survey_.steps[number];
  }

  /// The use lasts from `step` to the latest one, which for a host step is the last of its regions.
  Survey::Use use_of(const Program& program, BufferId buffer, std::size_t step) {
    const std::size_t tensor = tensor_of(program, buffer);
    blocks_[tensor].first_step = std::min(blocks_[tensor].first_step, step);
    blocks_[tensor].last_step = latest_step_;
    return {tensor};
  }

  // ---- What an inference shows

  void begin_segment(const BoundSegment& segment, engine::Workspace& workspace) override {
    note(segment, workspace.sizes);
  }

  void after_host_step(const HostStep& step, const engine::Frame& frame,
                       engine::Workspace& workspace) override {
    ++survey_.steps[step.number].launches;
    for (const auto* buffers : {&step.operands, &step.results}) {
      for (const BufferId buffer : *buffers) note_size(frame.program(), buffer, workspace.sizes);
    }
  }

  void note_size(const Program& program, BufferId buffer, const Bindings& sizes) {
    const ir::TensorType& type = program.buffers[buffer].type;
    if (!are_known(type.shape, sizes)) return;
    const Extents shape = kiln::evaluate(type.shape, sizes);
    const std::size_t bytes = engine::byte_size(type.element, shape);
    Survey::Tensor& tensor = survey_.tensors[tensor_of(program, buffer)];
    if (bytes < tensor.bytes) return;
    tensor.bytes = bytes;
    tensor.type.shape = to_shape(shape);
  }

  void note_launch(const engine::SegmentLayer& layer, const Bindings& sizes) {
    Survey::Step& step = survey_.steps[layer.number()];
    ++step.launches;
    const auto* fused = dynamic_cast<const engine::Layer*>(&layer);
    if (fused == nullptr) return;
    if (step.launches == 1) step.tactic = to_string(fused->tactic_at(backend_, sizes));
    step.operations += operations_of(fused->problem(), sizes);
    step.bytes += bytes_of(fused->problem(), sizes);
  }

  const engine::CompiledProfile& profile_;
  tune::Backend& backend_;
  Survey survey_;
  std::size_t latest_step_ = 0;
  std::map<const Program*, std::size_t> first_tensors_;
  /// One for each tensor.
  std::vector<Survey::Block> blocks_;
  /// By step.
  std::map<std::size_t, Survey::Block> scratch_;
  /// The tensors of each slot, by its program's first tensor and its number.
  std::map<std::pair<std::size_t, std::size_t>, std::vector<std::size_t>> slots_;
  std::map<const engine::Segment*, std::size_t> arena_bytes_;
};

}  // namespace

Survey survey(const Engine& engine, int profile, Runner* runner) {
  const engine::CompiledProfile& compiled = Engine::Impl::of(engine).profile(profile);
  tune::Backend& backend = *Engine::Impl::of(engine).backend;
  Surveyor surveyor(compiled, backend);
  if (runner != nullptr) {
    runner->run(&surveyor);
    return std::move(surveyor).finish();
  }
  const Bindings& sizes =
      Engine::Impl::of(engine).blueprint.profiles[static_cast<std::size_t>(profile)].preferred_sizes;
  for (const engine::Segment& segment : compiled.program.segments) {
    if (!engine::may_hold(segment.guards, sizes)) break;
    if (!are_known(segment.symbols, sizes)) continue;
    engine::PluginKernels plugins;
    surveyor.note(BoundSegment(compiled.program, segment, backend, sizes, plugins), sizes);
  }
  return std::move(surveyor).finish();
}

}  // namespace kiln::inspect
