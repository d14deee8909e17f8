#pragma once

// Graphs with awkward shapes for every kernel that the emulator can run, shared by the host and the GPU
// tests.

#include <span>
#include <string>
#include <vector>

#include "cuda/device_info.h"
#include "fuse/schedule.h"
#include "tune/tactic.h"

namespace kiln::cuda::test {

struct Case {
  /// "<group>/<what it covers>".
  std::string name;
  /// In the text form. A constant whose elements are `{random}` gets random ones, as inputs do.
  std::string graph;
  Bindings sizes;
  /// Tactics that the shortlists of so small a problem would miss. Each suits at least one of the layers.
  std::vector<tune::Tactic> tactics;
  fuse::Policy policy;
};

std::vector<Case> pointwise_cases();
/// Reduce, Norm and Softmax.
std::vector<Case> fold_cases();
/// Pool and depthwise Conv.
std::vector<Case> window_cases();
/// MatMul, Conv and ConvTranspose.
std::vector<Case> product_cases();
std::vector<Case> attention_cases();
std::vector<Case> irregular_cases();
/// Conversions, and products of bytes and of packed weights.
std::vector<Case> quantized_cases();
Case packed_case(std::string_view type, int rows, int depth, int columns, int bits, int block,
                 bool has_zero_points);
std::vector<Case> all_cases();
std::vector<Case> chain_cases();

/// With one SM, the kernels that loop over their grids have to. Only for a chain does it have tensor cores.
DeviceInfo small_device(const fuse::Problem& problem);

/// One layer of a case, ready to run.
struct Trial {
  std::string name;
  fuse::Problem problem;
  Bindings sizes;
  /// One vector for each operand. Outputs hold poison.
  std::vector<Tensor> operands;
  /// The operands after fuse::evaluate. What the layer does not store is still poison.
  std::vector<Tensor> expected;
  /// The plain tactic, the shortlists of small_device and of a large one like it, and the case's own.
  std::vector<tune::Tactic> tactics;
};

std::vector<Trial> trials_of(const Case& test_case);
/// With this graph, which has no control flow, and these inputs in place of the case's own.
std::vector<Trial> trials_of(const Case& test_case, const ir::Graph& graph, std::span<const Tensor> inputs);

/// How far the arithmetic of our own tactics of that name may stray, as a share of the typical result.
double noise_of_family(const fuse::Problem& problem, std::string_view family);

/// Describes the first wrong element of an output; empty if there is none. Beyond the rounding of its type, a
/// float may be off by `noise` times the output's typical magnitude.
std::string first_mismatch(const Trial& trial, std::span<const Tensor> operands, double noise = 4e-6);

}  // namespace kiln::cuda::test
