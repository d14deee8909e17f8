#include "tune/test_bench.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/arithmetic.h"
#include "support/element.h"
#include "support/error.h"
#include "support/hash.h"
#include "tune/difference.h"
#include "tune/tolerance.h"

namespace kiln::tune {
namespace {

using Role = fuse::Operand::Role;

constexpr std::int64_t kAlignment = 256;
/// Random elements repeat after this many. It is prime, so no tile or stride meets the same values again.
constexpr std::int64_t kRandomPeriod = 65521;

/// Floats in [-1, 1), and any bytes. Other types get 0 or 1, which is safe as an index and right for a mask.
Tensor random_block(DataType type) {
  Tensor block(DataType::Float32, {kRandomPeriod});
  std::uint64_t state = 0;
  for (float& value : block.mutable_values<float>()) {
    state += 0x9e3779b97f4a7c15ULL;
    const std::uint64_t bits = hash_combine(hash_combine(1, state), 1) >> 40;
    value = is_float(type) ? static_cast<float>(bits) * 0x1p-23F - 1
                           : static_cast<float>(bits >> (is_byte_integer(type) ? 16 : 23));
  }
  return block.converted(type);
}

/// At least `bytes` of copies of `block`. One block is uploaded, and then doubled on the device.
DeviceMemory repeated(Backend& backend, const Tensor& block, std::size_t bytes) {
  bytes = std::max(bytes, block.byte_size());
  DeviceMemory memory = backend.allocate(bytes);
  auto* data = static_cast<std::byte*>(memory.data());
  backend.copy(data, block.data(), block.byte_size(), {});
  for (std::size_t filled = block.byte_size(); filled < bytes; filled *= 2) {
    backend.copy(data + filled, data, std::min(filled, bytes - filled), {});
  }
  backend.synchronize({});
  return memory;
}

bool holds(const DeviceMemory& memory, std::size_t bytes) {
  return memory.data() != nullptr && memory.size >= bytes;
}

std::byte* at(const DeviceMemory& memory, std::size_t offset) {
  return static_cast<std::byte*>(memory.data()) + offset;
}

}  // namespace

void TestBench::set_problem(const fuse::Problem& problem, std::span<const Tensor> constants) {
  problem_ = &problem;
  constants_ = constants;
  offsets_.clear();
  output_bytes_ = 0;
  std::map<DataType, std::size_t> input_bytes;
  for (const fuse::Operand& operand : problem.operands) {
    if (operand.role == Role::Constant || operand.role == Role::Internal) {
      offsets_.push_back(0);
      continue;
    }
    std::size_t& end = operand.role == Role::Output ? output_bytes_ : input_bytes[operand.type];
    offsets_.push_back(end);
    const Dim bytes = operand.size * static_cast<std::int64_t>(size_of(operand.type));
    end += static_cast<std::size_t>(round_up(bytes.evaluate(sizes_), kAlignment));
  }

  addresses_.assign(problem.operands.size(), nullptr);
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    const fuse::Operand& operand = problem.operands[i];
    if (operand.role != Role::Input) continue;
    addresses_[i] = random_elements(operand.type, input_bytes[operand.type]) + offsets_[i];
  }

  run(backend_.plain_tactic(problem), expected_);
}

void TestBench::run(const Tactic& tactic, DeviceMemory& outputs) {
  const auto kernel = backend_.instantiate(*problem_, tactic, constants_);
  const auto launch = kernel->bind(sizes_);
  ensure(launch != nullptr, "the tactic serves these sizes");
  run(*launch, outputs);
}

bool TestBench::propagates_nan(const Tactic& tactic) {
  const auto view = std::ranges::find_if(problem_->inputs, [&](const fuse::View& input) {
    return !problem_->is_constant(input) && is_float(problem_->type_of(input));
  });
  if (view == problem_->inputs.end()) return true;
  const fuse::Operand& operand = problem_->operands[view->operand];
  DeviceMemory nans;
  poison(nans, static_cast<std::size_t>(operand.size.evaluate(sizes_)) * size_of(operand.type));
  void* const usual = std::exchange(addresses_[view->operand], nans.data());
  DeviceMemory expected;
  run(backend_.plain_tactic(*problem_), expected);
  run(tactic, actual_);
  addresses_[view->operand] = usual;
  return worst_relative_error(expected) <= tolerance(*problem_);
}

TestBench::Trial TestBench::try_tactic(const Tactic& tactic) {
  const auto kernel = backend_.instantiate(*problem_, tactic, constants_);
  const auto launch = kernel->bind(sizes_);
  if (!launch) return {};
  const Arguments arguments = run(*launch, actual_);
  Trial trial{.has_run = true, .relative_error = worst_relative_error(expected_)};
  if (trial.relative_error <= tolerance(*problem_)) trial.seconds = backend_.time(*launch, arguments);
  return trial;
}

std::byte* TestBench::random_elements(DataType type, std::size_t bytes) {
  DeviceMemory& memory = random_[type];
  if (!holds(memory, bytes)) {
    memory = {};
    memory = repeated(backend_, random_block(type), bytes);
  }
  return at(memory, 0);
}

void TestBench::poison(DeviceMemory& memory, std::size_t bytes) {
  constexpr std::int64_t kBlockBytes = 64 << 10;
  constexpr std::size_t kPoisonBytes = 1 << 20;
  if (!holds(memory, bytes)) {
    memory = {};
    memory = backend_.allocate(std::max<std::size_t>(bytes, kAlignment));
  }
  const std::size_t piece = std::min(bytes, kPoisonBytes);
  if (!holds(poison_, piece)) {
    Tensor block(DataType::UInt8, {kBlockBytes});
    std::memset(block.mutable_data(), 0xff, block.byte_size());
    poison_ = repeated(backend_, block, piece);
  }
  for (std::size_t done = 0; done < bytes; done += piece) {
    backend_.copy(at(memory, done), poison_.data(), std::min(piece, bytes - done), {});
  }
}

Arguments TestBench::run(Launch& launch, DeviceMemory& outputs) {
  poison(outputs, output_bytes_);
  // Poison is also what a launch that keeps its scratch blank expects.
  poison(scratch_, launch.scratch_bytes());
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    if (problem_->operands[i].role == Role::Output) addresses_[i] = at(outputs, offsets_[i]);
  }
  const Arguments arguments{addresses_, scratch_.data()};
  launch.run(arguments, {});
  backend_.synchronize({});
  return arguments;
}

double TestBench::worst_relative_error(const DeviceMemory& expected) {
  double worst = 0;
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    const fuse::Operand& operand = problem_->operands[i];
    if (operand.role != Role::Output) continue;
    // Poison is not a valid bool.
    const DataType type = operand.type == DataType::Bool ? DataType::UInt8 : operand.type;
    const Difference difference = backend_.compare(type, at(actual_, offsets_[i]), at(expected, offsets_[i]),
                                                   operand.size.evaluate(sizes_));
    worst = std::max(worst, relative_error(difference));
  }
  return worst;
}

}  // namespace kiln::tune
