#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "argument.h"
#include "kiln/build.h"

namespace kilnexec {

enum class Constraints { None, Prefer, Obey };
constexpr std::string_view kConstraints = "none|prefer|obey";

/// By a layer's name or a pattern, the types that are wanted of it.
using TypesByLayer = PerTensor<std::vector<std::string>>;

/// Such as "*:fp16,norm:fp32,split:fp32+fp16".
TypesByLayer parse_layer_types(const Argument& argument);

struct LayerTypes {
  Constraints constraints = Constraints::None;
  TypesByLayer precisions;
  TypesByLayer output_types;

  /// Sets the layers that stay in float32, or are not quantised. A type that the build has no flag for is out
  /// of reach.
  void apply(const kiln::Network& network, kiln::BuildOptions& settings) const;
};

}  // namespace kilnexec
