#include "fuse/chain.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace kiln::fuse {
namespace {

using Role = Operand::Role;

/// For each buffer, the steps that read or write it.
std::vector<int> count_users(const Schedule& schedule) {
  std::vector<int> users(schedule.buffers.size());
  const auto count = [&](std::span<const BufferId> buffers) {
    for (const BufferId buffer : buffers) ++users[buffer];
  };
  for (const Step& step : schedule.steps) {
    if (const auto* layer = std::get_if<Layer>(&step)) {
      count(layer->buffers);
    } else if (const auto* flow = std::get_if<ControlFlow>(&step)) {
      count(flow->operands);
      count(flow->results);
    } else {
      ++users[std::get<ReadDims>(step).buffer];
    }
  }
  return users;
}

bool is_product_or_pool(const Problem& problem) {
  return problem.anchor_as<ir::MatMul>() != nullptr || problem.anchor_as<ir::Conv>() != nullptr ||
         problem.anchor_as<ir::Pool>() != nullptr;
}

/// Where a second link could take over from a first; null if the problem cannot be one.
const Access* main_input(const Problem& problem) {
  if (is_product_or_pool(problem) || problem.anchor_as<ir::Attention>() != nullptr)
    return &problem.inputs.front();
  if (problem.anchor_as<ir::Norm>() == nullptr) return nullptr;
  const Instruction& value = problem.prologue.instructions.back();
  return value.kind == Instruction::Kind::Load ? &value.access : nullptr;
}

bool is_private(BufferId buffer, const Schedule& schedule, std::span<const int> users) {
  return schedule.buffers[buffer].kind == Buffer::Kind::Intermediate && users[buffer] == 2;
}

/// The operand through which a product or pool feeds a layer that could be a link.
std::optional<int> fed_operand(const Layer& first, const Layer& second) {
  const Access* read = main_input(second.problem);
  if (!is_product_or_pool(first.problem) || read == nullptr) return std::nullopt;
  const auto feeds = [&](const Store& store) {
    return first.buffers[store.access.operand] == second.buffers[read->operand];
  };
  return std::ranges::any_of(first.problem.epilogue.stores, feeds) ? std::optional(read->operand)
                                                                   : std::nullopt;
}

bool reads_whole_rows(const Problem& problem) {
  if (const auto* conv = problem.anchor_as<ir::Conv>())
    return conv->groups == 1 && conv->window.is_pointwise(problem.inputs.front().shape);
  return problem.anchor_as<ir::MatMul>() != nullptr || problem.anchor_as<ir::Norm>() != nullptr;
}

/// What keeps a layer from being chained to the one that feeds it; empty if nothing does.
std::string_view obstacle_between(const Layer& first, const Layer& second, bool is_handover_private) {
  // Each element is then made once, so the chain can store it on the way.
  if (!is_handover_private && !reads_whole_rows(second.problem))
    return "the tensor between the two has other readers or writers";
  return first.problem.epilogue.stores.size() > 1 ? "the layer that feeds it stores several tensors" : "";
}

void renumber_operands(Problem& problem, std::span<const int> numbers) {
  const auto renumber = [&](Access& access) { access.operand = numbers[access.operand]; };
  std::ranges::for_each(problem.inputs, renumber);
  std::ranges::for_each(problem.outputs, renumber);
  for (ScalarProgram* program : {&problem.prologue, &problem.epilogue}) {
    for (Instruction& instruction : program->instructions) {
      if (instruction.kind == Instruction::Kind::Load) renumber(instruction.access);
    }
    for (Store& store : program->stores) renumber(store.access);
  }
}

// Other buffers that links share get an operand for each, so that each may pack its constants in its own way.
void append_link(Layer& chain, const Layer& next, int fed, bool is_handover_private) {
  std::vector<Operand>& operands = chain.problem.operands;
  const int handover = handover_of(chain.problem.links.back()).operand;
  if (is_handover_private) operands[handover].role = Role::Internal;

  std::vector<int> numbers(next.buffers.size(), handover);
  for (int index = 0; index < std::ssize(numbers); ++index) {
    if (index == fed) continue;
    numbers[index] = static_cast<int>(operands.size());
    operands.push_back(next.problem.operands[index]);
    chain.buffers.push_back(next.buffers[index]);
  }
  renumber_operands(chain.problem.links.emplace_back(next.problem), numbers);
  for (Problem& link : chain.problem.links) link.operands = operands;

  for (const std::string& source : next.sources) {
    if (std::ranges::find(chain.sources, source) == chain.sources.end()) chain.sources.push_back(source);
  }
  if (chain.float32_reason.empty()) chain.float32_reason = next.float32_reason;
}

Layer as_first_link(const Layer& layer) {
  return {.problem = {.operands = layer.problem.operands, .links = {layer.problem}},
          .buffers = layer.buffers,
          .sources = layer.sources,
          .anchor = layer.anchor,
          .float32_reason = layer.float32_reason};
}

/// Whether `next` reads what an earlier link stores other than through `fed`, which one kernel could not
/// order.
bool reads_stores_of(const Layer& chain, const Layer& next, int fed) {
  for (int index = 0; index < std::ssize(next.buffers); ++index) {
    const auto is_stored_by = [&](const Problem& link) {
      return chain.buffers[handover_of(link).operand] == next.buffers[index];
    };
    if (index != fed && std::ranges::any_of(chain.problem.links, is_stored_by)) return true;
  }
  return false;
}

/// The trips through memory that a chain saves, in bytes.
double saved_bytes(const Problem& chain, const Bindings& sizes) {
  double bytes = 0;
  for (const Problem& link : std::span(chain.links).first(chain.links.size() - 1)) {
    const Operand& handover = chain.operands[handover_of(link).operand];
    bytes += (handover.role == Role::Internal ? 2 : 1) * static_cast<double>(size_of(handover.type)) *
             static_cast<double>(handover.size.try_evaluate(sizes).value_or(1));
  }
  return bytes;
}

}  // namespace

std::vector<Chain> find_chains(const Schedule& schedule, int most_links) {
  const std::vector<int> users = count_users(schedule);
  const auto layer_at = [&](std::size_t step) {
    return step < schedule.steps.size() ? std::get_if<Layer>(&schedule.steps[step]) : nullptr;
  };
  std::vector<Chain> chains;
  for (std::size_t step = 0; layer_at(step) != nullptr; ++step) {
    for (int links = 1; links < most_links && layer_at(step + links) != nullptr; ++links) {
      const Layer& last = *layer_at(step + links - 1);
      const Layer& next = *layer_at(step + links);
      const std::optional<int> fed = fed_operand(last, next);
      if (!fed) break;
      const bool is_handover_private = is_private(next.buffers[*fed], schedule, users);
      if (!obstacle_between(last, next, is_handover_private).empty()) break;
      Layer chain = links == 1 ? as_first_link(last) : chains.back().layer;
      if (reads_stores_of(chain, next, *fed)) break;
      append_link(chain, next, *fed, is_handover_private);
      chains.push_back({step, std::move(chain)});
    }
  }
  return chains;
}

bool feeds_link(const Layer& first, const Layer& second) { return fed_operand(first, second).has_value(); }

void explain_missing_chains(Schedule& schedule) {
  const std::vector<int> users = count_users(schedule);
  std::vector<const Layer*> last_writers(schedule.buffers.size());
  const Layer* previous = nullptr;
  bool follows_host_step = false;
  for (Step& step : schedule.steps) {
    auto* layer = std::get_if<Layer>(&step);
    follows_host_step = follows_host_step || layer == nullptr;
    if (layer == nullptr) continue;
    const Access* read = main_input(layer->problem);
    const Layer* writer = read != nullptr ? last_writers[layer->buffers[read->operand]] : nullptr;
    if (writer != nullptr && feeds_link(*writer, *layer)) {
      std::string_view& reason = layer->unchained_reason;
      reason = obstacle_between(*writer, *layer, is_private(layer->buffers[read->operand], schedule, users));
      if (reason.empty() && writer != previous) reason = "other layers run between the two";
      if (reason.empty() && follows_host_step)
        reason = "no chain is made after a data-dependent size, control flow or a plugin";
    }
    for (const Store& store : layer->problem.epilogue.stores)
      last_writers[layer->buffers[store.access.operand]] = layer;
    previous = layer;
  }
}

void apply_chains(Schedule& schedule, std::vector<Chain> chains, const Bindings& sizes) {
  // For each step, the most that can be saved from there on, and the chain with which that begins.
  const std::size_t count = schedule.steps.size();
  std::vector<double> savings(count + 1);
  std::vector<Chain*> best(count);
  auto chain = chains.rbegin();
  for (std::size_t step = count; step-- > 0;) {
    savings[step] = savings[step + 1];
    for (; chain != chains.rend() && chain->step == step; ++chain) {
      const double saving = saved_bytes(chain->layer.problem, sizes) + savings[chain->end()];
      if (best[step] != nullptr ? saving <= savings[step] : saving < savings[step]) continue;
      savings[step] = saving;
      best[step] = &*chain;
    }
  }

  std::vector<Step> steps;
  for (std::size_t step = 0; step < count; ++step) {
    if (Chain* taken = best[step]) {
      taken->layer.unchained_reason = std::get<Layer>(schedule.steps[step]).unchained_reason;
      step = taken->end() - 1;
      steps.emplace_back(std::move(taken->layer));
    } else {
      steps.push_back(std::move(schedule.steps[step]));
    }
  }
  schedule.steps = std::move(steps);
}

bool is_dense(const Access& access, const Shape& shape) {
  return access.offset == 0 && merged_stride(shape, access.strides) == Dim(1);
}

bool hands_over_densely(const Problem& link, const Problem& next) {
  using Kind = Instruction::Kind;
  const Access& handover = handover_of(link);
  const auto loads_handover = [&](const Instruction& instruction) {
    return instruction.kind == Kind::Load && instruction.access.operand == handover.operand;
  };
  return is_dense(handover, link.epilogue.space) &&
         std::ranges::count(link.epilogue.instructions, Kind::AnchorResult, &Instruction::kind) > 0 &&
         std::ranges::none_of(next.epilogue.instructions, loads_handover);
}

bool hands_over_in_order(const Problem& link, const Problem& next, const Access& read, const Shape& shape) {
  return is_dense(read, shape) && hands_over_densely(link, next) &&
         std::ranges::count(next.inputs, read.operand, &Access::operand) <= 1;
}

}  // namespace kiln::fuse
