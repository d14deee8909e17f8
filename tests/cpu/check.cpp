#include "cpu/check.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "cpu/backend.h"
#include "cpu/machine.h"
#include "cpu/tactics/catalogue.h"
#include "fuse/chain.h"
#include "fuse/interpreter.h"
#include "ir/text.h"
#include "support/element.h"
#include "support/error.h"

namespace kiln::cpu::test {
namespace {

using Role = fuse::Operand::Role;

/// A copy that ends where a page that may not be touched begins.
Tensor fenced(const Tensor& tensor) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (tensor.byte_size() + page - 1) / page * page;
  void* const pages =
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ensure(pages != MAP_FAILED, "a test cannot map memory");
  const std::shared_ptr<void> owner(pages, [=](void* first) { munmap(first, usable + page); });
  std::byte* const fence = static_cast<std::byte*>(pages) + usable;
  mprotect(fence, page, PROT_NONE);
  if (tensor.size() > 0) std::memcpy(fence - tensor.byte_size(), tensor.data(), tensor.byte_size());
  return {tensor.type(), tensor.shape(), fence - tensor.byte_size(), owner};
}

/// The shortlist, and for each family that accepts the problem, parameters that make many small blocks.
std::vector<tune::Tactic> tactics_for(const tune::Backend& backend, const fuse::Problem& problem,
                                      const Bindings& sizes) {
  std::vector<tune::Tactic> wanted = backend.shortlist(problem, sizes);
  for (const tune::Tactic& tactic : wanted)
    EXPECT_TRUE(backend.supports(problem, tactic)) << to_string(tactic);
  wanted.push_back(backend.plain_tactic(problem));
  for (const Family* family : families()) wanted.push_back({std::string(family->name)});
  for (const int flag : {0, 1}) {
    wanted.push_back({"gemm", {{"rows", 7 + 40 * flag}, {"depth", 16 + 32 * flag}, {"by_columns", flag}}});
    wanted.push_back({"depth_first", {{"pixels", 1}, {"by_columns", flag}}});
    wanted.push_back({"depth_first", {{"pixels", 25}, {"by_columns", flag}}});
    wanted.push_back({"integer_gemm", {{"rows", 7 + 40 * flag}, {"by_columns", flag}}});
    wanted.push_back({"integer_winograd", {{"tiles", 5 + 60 * flag}, {"by_columns", flag}}});
    wanted.push_back({"winograd", {{"large", flag}, {"tiles", 5}, {"by_columns", 0}}});
    wanted.push_back({"winograd", {{"large", flag}, {"tiles", 64}, {"by_columns", 1}}});
  }
  std::vector<tune::Tactic> tactics;
  for (const tune::Tactic& tactic : wanted) {
    if (backend.supports(problem, tactic) && std::ranges::count(tactics, tactic) == 0)
      tactics.push_back(tactic);
  }
  return tactics;
}

/// Of the largest error relative to the largest result.
double tolerance_for(DataType type) {
  switch (type) {
    case DataType::Float32: return 2e-5;
    case DataType::Float16: return 1e-3;
    case DataType::BFloat16: return 8e-3;
    case DataType::Float64: return 1e-12;
    default: return 0;
  }
}

void check_tactic(tune::Backend& backend, const fuse::Problem& problem, const tune::Tactic& tactic,
                  std::vector<Tensor> operands, std::span<const Tensor> expected, const Bindings& sizes) {
  run_tactic(backend, problem, tactic, operands, sizes);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (problem.operands[index].role != Role::Output) continue;
    EXPECT_LE(fuse::testing::largest_error(operands[index], expected[index]),
              tolerance_for(expected[index].type()))
        << to_string(tactic) << " on " << backend.fingerprint() << ", operand " << index << " of\n"
        << to_string(problem);
  }
}

}  // namespace

const std::vector<std::shared_ptr<tune::Backend>>& backends() {
  static const auto kBackends = [] {
    std::vector<std::shared_ptr<tune::Backend>> opened;
    constexpr std::array kThreads = {2, 7, 1};
    for (const InstructionSet& set : usable_instruction_sets()) {
      opened.push_back(open_backend(kThreads.at(opened.size()), set));
    }
    return opened;
  }();
  return kBackends;
}

void run_tactic(tune::Backend& backend, const fuse::Problem& problem, const tune::Tactic& tactic,
                std::span<Tensor> operands, const Bindings& sizes) {
  std::vector<void*> addresses;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    operands[index] = fenced(operands[index]);
    addresses.push_back(problem.operands[index].role == Role::Constant ? nullptr
                                                                       : operands[index].mutable_data());
  }
  const std::unique_ptr<tune::Kernel> kernel = backend.instantiate(problem, tactic, operands);
  for (int index = 0; index < std::ssize(operands); ++index) {
    if (!kernel->can_unpack(index)) continue;
    Tensor unpacked = fenced(Tensor::zeros(operands[index].type(), operands[index].shape()));
    kernel->unpack(index, unpacked.mutable_data());
    EXPECT_TRUE(std::ranges::equal(unpacked.bytes(), operands[index].bytes())) << to_string(problem);
  }
  const std::unique_ptr<tune::Launch> launch = kernel->bind(sizes);
  Tensor scratch = fenced(Tensor(DataType::UInt8, {static_cast<std::int64_t>(launch->scratch_bytes())}));
  std::memset(scratch.mutable_data(), 0xff, scratch.byte_size());
  launch->run({addresses, scratch.mutable_data()}, {});
}

std::set<std::string> check_layers(const ir::Graph& graph, std::span<const Tensor> inputs, int most_links) {
  std::set<std::string> plain_names;
  const auto check_layer = [&](const fuse::Problem& problem, std::span<Tensor> operands,
                               const Bindings& sizes) {
    std::vector<Tensor> before;
    for (const Tensor& operand : operands) before.push_back(fenced(operand));
    fuse::evaluate(problem, operands, sizes);
    plain_names.insert(backends().front()->plain_tactic(problem).name);
    if (!problem.links.empty()) plain_names.insert(open_backend(1)->shortlist(problem, sizes).front().name);

    fuse::Problem frozen = problem;
    for (fuse::Operand& operand : frozen.operands) {
      if (operand.role == Role::Input) operand.role = Role::Constant;
    }
    for (const auto& backend : backends()) {
      check_tactic(*backend, problem, backend->plain_tactic(problem), before, operands, sizes);
      for (const tune::Tactic& tactic : tactics_for(*backend, frozen, sizes)) {
        check_tactic(*backend, frozen, tactic, before, operands, sizes);
      }
    }
  };
  // Without widening, 16-bit floats reach the kernels too.
  fuse::Schedule schedule = fuse::schedule(graph, {.in_place_conv_channels = 4});
  fuse::apply_chains(schedule, fuse::find_chains(schedule, most_links), {});
  fuse::testing::interpret(schedule, inputs, check_layer);
  return plain_names;
}

fuse::Problem problem_of(const std::string& text) {
  const fuse::Schedule schedule = fuse::schedule(ir::parse_graph(text), {});
  ensure(schedule.steps.size() == 1, "a test's graph has more than one layer");
  return std::get<fuse::Layer>(schedule.steps.front()).problem;
}

}  // namespace kiln::cpu::test
