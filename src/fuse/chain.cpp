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
  if (is_product_or_pool(problem)) return &problem.inputs.front();
  if (problem.anchor_as<ir::Norm>() == nullptr) return nullptr;
  const Instruction& value = problem.prologue.instructions.back();
  return value.kind == Instruction::Kind::Load ? &value.access : nullptr;
}

/// The operand of `second` that is all that `first` writes.
std::optional<int> fed_operand(const Layer& first, const Layer& second) {
  const std::vector<Store>& stores = first.problem.epilogue.stores;
  const Access* read = main_input(second.problem);
  if (!is_product_or_pool(first.problem) || stores.size() != 1 || read == nullptr ||
      second.buffers[read->operand] != first.buffers[stores.front().access.operand])
    return std::nullopt;
  return read->operand;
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

// Other buffers that both use get two operands, so that each link may pack its constants in its own way.
Layer chained(const Layer& first, const Layer& second, int fed, bool is_private) {
  Layer chain = {.problem = {.operands = first.problem.operands, .links = {first.problem, second.problem}},
                 .buffers = first.buffers,
                 .sources = first.sources};
  std::vector<Operand>& operands = chain.problem.operands;
  const int handover = first.problem.epilogue.stores.front().access.operand;
  if (is_private) operands[handover].role = Role::Internal;

  std::vector<int> numbers(second.buffers.size(), handover);
  for (int index = 0; index < std::ssize(numbers); ++index) {
    if (index == fed) continue;
    numbers[index] = static_cast<int>(operands.size());
    operands.push_back(second.problem.operands[index]);
    chain.buffers.push_back(second.buffers[index]);
  }
  renumber_operands(chain.problem.links.back(), numbers);
  for (Problem& link : chain.problem.links) link.operands = operands;

  for (const std::string& source : second.sources) {
    if (std::ranges::find(chain.sources, source) == chain.sources.end()) chain.sources.push_back(source);
  }
  return chain;
}

}  // namespace

std::vector<Chain> find_chains(const Schedule& schedule) {
  const std::vector<int> users = count_users(schedule);
  std::vector<Chain> chains;
  for (std::size_t step = 0; step + 1 < schedule.steps.size(); ++step) {
    const auto* first = std::get_if<Layer>(&schedule.steps[step]);
    const auto* second = std::get_if<Layer>(&schedule.steps[step + 1]);
    if (first == nullptr || second == nullptr) break;
    const std::optional<int> fed = fed_operand(*first, *second);
    if (!fed) continue;
    const BufferId buffer = second->buffers[*fed];
    const bool is_private = schedule.buffers[buffer].kind == Buffer::Kind::Intermediate && users[buffer] == 2;
    // A norm reads each element once, so its chain can store them on the way.
    if (is_private || second->problem.anchor_as<ir::Norm>() != nullptr)
      chains.push_back({step, chained(*first, *second, *fed, is_private)});
  }
  return chains;
}

void apply_chains(Schedule& schedule, std::vector<Chain> chains) {
  std::vector<Step> steps;
  auto chain = chains.begin();
  for (std::size_t step = 0; step < schedule.steps.size(); ++step) {
    while (chain != chains.end() && chain->step < step) ++chain;
    if (chain != chains.end() && chain->step == step) {
      step += chain->layer.problem.links.size() - 1;
      steps.emplace_back(std::move(chain->layer));
    } else {
      steps.push_back(std::move(schedule.steps[step]));
    }
  }
  schedule.steps = std::move(steps);
}

}  // namespace kiln::fuse
