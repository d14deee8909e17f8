#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "argument.h"
#include "kiln/build.h"

namespace kilnexec {

PerTensor<kiln::Extents> parse_shapes(const Argument& argument);

struct ProfileFlags {
  PerTensor<kiln::Extents> min{"--minShapes"};
  PerTensor<kiln::Extents> opt{"--optShapes"};
  PerTensor<kiln::Extents> max{"--maxShapes"};

  kiln::InputShapes ranges(const std::vector<std::string>& inputs) const;
};

struct ShapeFlags {
  PerTensor<kiln::Extents> run;
  /// By the number of the last --profile before them.
  std::map<int, ProfileFlags> profiles = {{0, {}}};
  int current_profile = 0;
  int used_profile = 0;

  /// What to build for. In the profile that runs, an input with no range has the one shape that it runs with.
  std::vector<kiln::InputShapes> ranges(const std::vector<std::string>& inputs) const;
};

/// "1x3x224x224" or "scalar".
std::string shape_text(const kiln::Extents& shape);
std::string joined_sizes(const kiln::Extents& shape, std::string_view separator);

template <class Tensors>
std::vector<std::string> names_of(const Tensors& tensors) {
  std::vector<std::string> names;
  for (const auto& tensor : tensors) names.push_back(tensor.name);
  return names;
}

}  // namespace kilnexec
