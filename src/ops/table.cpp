#include "ops/table.h"

#include <algorithm>

namespace kiln::ops {

bool Operator::accepts(std::string_view attribute) const {
  for (std::string_view rest = attributes; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(' '));
    if (word == attribute) return true;
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  return false;
}

std::span<const Family> operator_table() {
  static const Family kFamilies[] = {
      {"Element-wise", "", elementwise_operators()},
      {"Conversions", "", conversion_operators()},
      {"Activations", "", activation_operators()},
      {"Reductions", "", reduction_operators()},
      {"Reshaping", "", reshaping_operators()},
      {"Slicing", "", slicing_operators()},
      {"Indexing", "", indexing_operators()},
      {"Selection", "", selection_operators()},
      {"Generators", "", generator_operators()},
      {"Linear algebra", "", linear_operators()},
      {"Convolution", "", convolution_operators()},
      {"Pooling", "", pooling_operators()},
      {"Normalization", "", normalization_operators()},
      {"Attention", "", attention_operators()},
      {"Resizing", "", resize_operators()},
      {"Sampling", "", sampling_operators()},
      {"Recurrent", "", recurrent_operators()},
      {"Control flow", "", control_flow_operators()},
      {"Sequences and optionals", "", sequence_operators()},
      {"Quantization", "", quantization_operators()},
      {"Signals", "", signal_operators()},
      {"Losses", "", loss_operators()},
      {"Fused", kMicrosoftDomain, microsoft_operators()},
      {"Detection", kAnyDomain, detection_operators()},
      {"Checks", kOwnDomain, assertion_operators()},
  };
  return kFamilies;
}

const Operator* find_operator(std::string_view domain, std::string_view name) {
  for (const Family& family : operator_table()) {
    if (family.domain != domain && family.domain != kAnyDomain) continue;
    const auto found = std::ranges::find(family.operators, name, &Operator::name);
    if (found != family.operators.end()) return &*found;
  }
  return nullptr;
}

}  // namespace kiln::ops
