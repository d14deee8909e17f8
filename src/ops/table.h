#pragma once

#include <limits>
#include <span>
#include <string_view>

#include "ops/call.h"

namespace kiln::ops {

inline constexpr int kVariadic = std::numeric_limits<int>::max();
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";
inline constexpr std::string_view kOwnDomain = "tensorkiln";
/// Exporters put the nodes of TensorRT's plugins in domains of their own choice.
inline constexpr std::string_view kAnyDomain = "*";

/// One row of the operator table. It covers every opset, and its function tells them apart.
struct Operator {
  std::string_view name;
  Items (*lower)(const Call& call);
  int most_inputs = 1;
  /// Separated by spaces. Any other attribute is refused, since to ignore it could give a wrong answer.
  std::string_view attributes;

  bool accepts(std::string_view attribute) const;
};

using Operators = std::span<const Operator>;

/// The rows of one source file.
struct Family {
  std::string_view title;
  std::string_view domain;
  Operators operators;
};

std::span<const Family> operator_table();
/// Null if there is none.
const Operator* find_operator(std::string_view domain, std::string_view name);

Operators activation_operators();
Operators assertion_operators();
Operators attention_operators();
Operators control_flow_operators();
Operators conversion_operators();
Operators convolution_operators();
Operators detection_operators();
Operators elementwise_operators();
Operators generator_operators();
Operators indexing_operators();
Operators linear_operators();
Operators loss_operators();
Operators microsoft_operators();
Operators normalization_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators reshaping_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators signal_operators();
Operators slicing_operators();

}  // namespace kiln::ops
