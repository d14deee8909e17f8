#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "cuda/host/cases.h"
#include "cuda/tensor_core/wgmma_shape.h"

namespace kiln::cuda::test {

// Graphs with awkward shapes for the tensor-core kernels.

std::vector<Case> tensor_core_matmul_cases();
std::vector<Case> tensor_core_conv_cases();
std::vector<Case> tensor_core_conv_transpose_cases();
std::vector<Case> normalised_product_cases();
std::vector<Case> product_chain_cases();
std::vector<Case> attention_chain_cases();
std::vector<Case> stem_cases();
std::vector<Case> flash_attention_cases();
std::vector<Case> byte_product_cases();
std::vector<Case> packed_product_cases();
std::vector<Case> sparse_product_cases();

std::vector<tune::Tactic> tactics_of(std::string_view family, std::initializer_list<WgmmaTiling> tilings);

/// Tactics that between them take every path of those kernels, which the shortlists of small problems do not.
std::vector<tune::Tactic> tensor_core_tactics();
std::vector<tune::Tactic> normalised_product_tactics();
std::vector<tune::Tactic> product_chain_tactics();
std::vector<tune::Tactic> attention_chain_tactics();
std::vector<tune::Tactic> sparse_tactics();
std::vector<tune::Tactic> packed_tactics();
std::vector<tune::Tactic> split_packed_tactics();

}  // namespace kiln::cuda::test
