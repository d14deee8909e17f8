#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <ranges>

#include "cuda/host/cases.h"
#include "cuda/plan.h"
#include "fuse/chain.h"
#include "ir/sparsity.h"
#include "ir/text.h"
#include "support/element.h"
#include "support/error.h"

namespace kiln::cuda::test {
namespace {

constexpr int kPoison = 0x7b;

double random_value(DataType type, std::mt19937& engine) {
  if (is_float(type)) return static_cast<double>(engine()) / (1U << 30) - 2;
  if (type == DataType::Bool) return engine() % 2;
  if (is_byte_integer(type)) return static_cast<double>(engine() % 256) - (type == DataType::Int8 ? 128 : 0);
  return static_cast<double>(engine() % 19) - (is_signed_integer(type) ? 9 : 0);
}

Tensor random_tensor(DataType type, std::int64_t count, std::mt19937& engine) {
  std::vector<double> values(count);
  for (double& value : values) value = random_value(type, engine);
  return Tensor::copy_of(DataType::Float64, {count}, values).converted(type);
}

Tensor poisoned(DataType type, std::int64_t count) {
  Tensor tensor(type, {count});
  if (count > 0) std::memset(tensor.mutable_data(), kPoison, tensor.byte_size());
  return tensor;
}

/// Spells out each "constant <type>[<extents>] {random}".
std::string with_random_constants(std::string text, std::mt19937& engine) {
  constexpr std::string_view kMark = "{random}";
  for (std::size_t at = text.find(kMark); at != std::string::npos; at = text.find(kMark, at)) {
    const std::size_t open = text.rfind('[', at);
    const std::size_t type_start = text.rfind(' ', open) + 1;
    const DataType type = parse_data_type(text.substr(type_start, open - type_start)).value();
    std::int64_t count = 1;
    for (char* next = &text[open]; *next != ']';) count *= std::strtol(next + 1, &next, 10);
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<float>(random_value(type, engine));
    text.replace(at, kMark.size(), "{" + join(values, ", ") + "}");
  }
  return text;
}

void prune_weights(ir::Graph& graph) {
  for (ir::Node* node : graph.nodes()) {
    const std::optional<std::int64_t> stride = ir::depth_stride(*node);
    if (!stride) continue;
    const Tensor pruned =
        ir::pruned_to_two_of_four(node->operand(1)->produced_by<ir::Constant>()->value, *stride);
    graph.set_operand(node, 1, graph.add(ir::Constant{pruned}, {}, node)->result());
  }
}

std::vector<tune::Tactic> tactics_for(const fuse::Problem& problem, const Case& test_case) {
  DeviceInfo device = small_device(problem);
  std::vector<tune::Tactic> offered = test_case.tactics;
  for (const int sm_count : {1, 132}) {
    // A chain's kernels are slow to emulate, and the GPU test adds its own shortlist.
    if (!problem.links.empty()) break;
    device.sm_count = sm_count;
    for (const tune::Tactic& tactic : shortlist(problem, test_case.sizes, device)) offered.push_back(tactic);
  }
  std::vector<tune::Tactic> tactics = {plain_tactic()};
  for (const tune::Tactic& tactic : offered) {
    if (std::ranges::count(tactics, tactic) == 0 && make_plan(problem, tactic, device))
      tactics.push_back(tactic);
  }
  return tactics;
}

/// The distance between neighbouring values of a float type, relative to them.
double spacing(DataType type) {
  if (type == DataType::Float16) return 0x1p-10;
  if (type == DataType::BFloat16) return 0x1p-7;
  if (type == DataType::Float8) return 0x1p-3;
  return type == DataType::Float32 ? 0x1p-23 : 0x1p-52;
}

double median_magnitude(std::span<const double> values, double poison) {
  std::vector<double> magnitudes;
  for (const double value : values) {
    if (std::isfinite(value) && value != 0 && value != poison) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return 0;
  const auto middle = magnitudes.begin() + std::ssize(magnitudes) / 2;
  std::ranges::nth_element(magnitudes, middle);
  return *middle;
}

/// A poisoned byte is no valid bool.
Tensor widened(const Tensor& tensor) {
  const DataType type = tensor.type() == DataType::Bool ? DataType::UInt8 : tensor.type();
  return Tensor::copy_of(type, tensor.shape(), tensor.bytes()).converted(DataType::Float64);
}

std::string first_mismatch(const Tensor& actual, const Tensor& expected, double noise) {
  const DataType type = expected.type();
  const Tensor wide_actual = widened(actual);
  const Tensor wide_expected = widened(expected);
  const auto got = wide_actual.values<double>();
  const auto wanted = wide_expected.values<double>();
  const double typical = median_magnitude(wanted, widened(poisoned(type, 1)).values<double>()[0]);
  if (type == DataType::Float64) noise *= 0x1p-29;
  const double least = type == DataType::Float16 ? 0x1p-24 : type == DataType::Float8 ? 0x1p-9 : 0;
  const std::size_t bytes = size_of(type);
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (std::memcmp(&actual.bytes()[index * bytes], &expected.bytes()[index * bytes], bytes) == 0) continue;
    const double allowed = (spacing(type) + noise) * std::abs(wanted[index]) + noise * typical + least;
    const bool is_close = std::isfinite(wanted[index]) && std::abs(got[index] - wanted[index]) <= allowed;
    if (is_float(type) && (is_close || (std::isnan(got[index]) && std::isnan(wanted[index])))) continue;
    return kiln::format("element {} is {} but should be {}", index, got[index], wanted[index]);
  }
  return {};
}

}  // namespace

DeviceInfo small_device(const fuse::Problem& problem) {
  return {.capability = problem.links.empty() ? 60 : 80,
          .sm_count = 1,
          .shared_bytes_per_block = 96 * 1024,
          .shared_bytes_per_sm = 100 * 1024};
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const auto group : {pointwise_cases, fold_cases, window_cases, product_cases, attention_cases,
                           irregular_cases, quantized_cases}) {
    for (Case& test_case : group()) cases.push_back(std::move(test_case));
  }
  return cases;
}

std::vector<Trial> trials_of(const Case& test_case) {
  std::mt19937 engine(1);
  ir::Graph graph = ir::parse_graph(with_random_constants(test_case.graph, engine));
  if (test_case.policy.uses_sparsity) prune_weights(graph);
  std::vector<Tensor> inputs;
  for (const ir::Value* input : graph.inputs()) {
    inputs.push_back(
        random_tensor(input->element(), product(input->shape()).evaluate(test_case.sizes), engine));
  }
  return trials_of(test_case, graph, inputs);
}

std::vector<Trial> trials_of(const Case& test_case, const ir::Graph& graph, std::span<const Tensor> inputs) {
  fuse::Schedule schedule = fuse::schedule(graph, test_case.policy);
  fuse::apply_chains(schedule, fuse::find_chains(schedule, test_case.policy.most_links), test_case.sizes);
  std::vector<Tensor> buffers;
  for (const fuse::Buffer& buffer : schedule.buffers) {
    const std::int64_t count = product(buffer.type.shape).evaluate(test_case.sizes);
    buffers.push_back(buffer.kind == fuse::Buffer::Kind::Constant
                          ? buffer.value.reshaped({count})
                          : Tensor::zeros(buffer.type.element, {count}));
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    buffers[schedule.inputs[index]] = inputs[index].reshaped({inputs[index].size()});
  }

  std::vector<Trial> trials;
  for (const fuse::Step& step : schedule.steps) {
    const auto& layer = std::get<fuse::Layer>(step);
    Trial trial = {kiln::format("{} layer {}", test_case.name, trials.size()), layer.problem,
                   test_case.sizes};
    std::vector<Tensor> live;
    for (std::size_t index = 0; index < layer.buffers.size(); ++index) {
      const Tensor& buffer = live.emplace_back(buffers[layer.buffers[index]]);
      const bool is_output = layer.problem.operands[index].role == fuse::Operand::Role::Output;
      for (auto* operands : {&trial.operands, &trial.expected}) {
        operands->push_back(is_output ? poisoned(buffer.type(), buffer.size())
                                      : Tensor::copy_of(buffer.type(), buffer.shape(), buffer.bytes()));
      }
    }
    fuse::evaluate(layer.problem, trial.expected, test_case.sizes);
    if (&step != &schedule.steps.back()) fuse::evaluate(layer.problem, live, test_case.sizes);
    trial.tactics = tactics_for(layer.problem, test_case);
    trials.push_back(std::move(trial));
  }
  for (const tune::Tactic& tactic : test_case.tactics) {
    const auto has_it = [&](const Trial& trial) { return std::ranges::count(trial.tactics, tactic) > 0; };
    ensure(std::ranges::any_of(trials, has_it),
           kiln::format("{} suits no layer of {}", tactic, test_case.name));
  }
  return trials;
}

double noise_of_family(const fuse::Problem& problem, std::string_view family) {
  // A sum that differs in its last bit may round the other way on its way to the norm.
  if (!problem.links.empty() && problem.links.back().anchor_as<ir::Norm>() != nullptr)
    return problem.type_of(problem.links.front().inputs[1]) == DataType::BFloat16 ? 0x1p-5 : 0x1p-8;
  if (family == "wgmma_heads") return noise_of_family(problem.links.back(), "wgmma_attention");
  if (!problem.links.empty()) return noise_of_family(problem.links.front(), family);
  const bool is_packed = problem.anchor_as<ir::PackedMatMul>() != nullptr;
  const bool rounds_operands =
      family == "stem" || family == "flash" || family == "wgmma_attention" ||
      (is_packed && (family == "mma" || family == "packed_fragments" || family == "wgmma_packed"));
  if (!rounds_operands && !family.starts_with("wgmma") && family != "mma") return 4e-6;
  // Tensor cores truncate as they add. Some tactics also round operands: to TF32, an image, or softmax
  // or packed weights. Sums of Float8s keep only some 14 bits.
  const DataType type = problem.type_of(problem.inputs[is_packed ? 0 : 1]);
  if (type != DataType::Float32 && type != DataType::Float8 && !rounds_operands) return 3e-5;
  return type == DataType::BFloat16 ? 0x1p-5 : 0x1p-8;
}

std::string first_mismatch(const Trial& trial, std::span<const Tensor> operands, double noise) {
  // A sum that differs in its last bit may round the other way on its way from link to link.
  for (const fuse::Problem& link : trial.problem.links | std::views::drop(1)) {
    if (!link.inputs.empty())
      noise += std::min(4 * spacing(link.type_of(link.inputs.front())), spacing(DataType::Float8));
  }
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (trial.problem.operands[index].role != fuse::Operand::Role::Output) continue;
    const std::string fault = first_mismatch(operands[index], trial.expected[index], noise);
    if (!fault.empty()) return kiln::format("in operand {}, {}", index, fault);
  }
  return {};
}

}  // namespace kiln::cuda::test
