#include "shapes.h"

#include <charconv>

#include "console.h"

namespace kilnexec {
namespace {

kiln::Extents parse_shape(std::string_view flag, std::string_view shape) {
  kiln::Extents extents;
  if (shape.empty() || shape == "scalar") return extents;
  for (const std::string_view digits : split(shape, 'x')) {
    std::int64_t size = -1;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), size);
    if (error != std::errc() || end != digits.data() + digits.size() || size < 0) {
      reject("{}: '{}' is not a shape such as 1x3x224x224", flag, shape);
    }
    extents.push_back(size);
  }
  return extents;
}

const kiln::Extents* find(const std::map<std::string, kiln::Extents>& shapes, const std::string& name) {
  const auto found = shapes.find(name);
  return found == shapes.end() ? nullptr : &found->second;
}

}  // namespace

PerTensor<kiln::Extents> parse_shapes(const Argument& argument) {
  PerTensor<kiln::Extents> parsed{argument.flag, {}};
  for (const auto& [name, shape] : parse_per_tensor(argument).entries) {
    parsed.entries.emplace_back(name, parse_shape(parsed.flag, shape));
  }
  return parsed;
}

kiln::InputShapes ProfileFlags::ranges(const std::vector<std::string>& inputs) const {
  kiln::InputShapes ranges;
  const auto smallest = min.resolve(inputs);
  const auto preferred = opt.resolve(inputs);
  const auto largest = max.resolve(inputs);
  for (const std::string& name : inputs) {
    const kiln::Extents* low = find(smallest, name);
    const kiln::Extents* middle = find(preferred, name);
    const kiln::Extents* high = find(largest, name);
    const kiln::Extents* stand_in = middle ? middle : high ? high : low;
    if (!stand_in) continue;
    const auto given = [&](const kiln::Extents* shape, const std::string& flag) {
      if (!shape) warn("{} has no shape for '{}', so {} is used", flag, name, shape_text(*stand_in));
      return shape ? *shape : *stand_in;
    };
    ranges[name] = {given(low, min.flag), given(middle, opt.flag), given(high, max.flag)};
  }
  return ranges;
}

std::vector<kiln::InputShapes> ShapeFlags::ranges(const std::vector<std::string>& inputs) const {
  std::vector<kiln::InputShapes> all;
  for (const auto& [number, profile] : profiles) all.push_back(profile.ranges(inputs));
  for (const auto& [name, shape] : run.resolve(inputs))
    all.at(used_profile).emplace(name, kiln::ShapeRange::fixed(shape));
  return all;
}

std::string shape_text(const kiln::Extents& shape) {
  return shape.empty() ? "scalar" : joined_sizes(shape, "x");
}

std::string joined_sizes(const kiln::Extents& shape, std::string_view separator) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  return joined(sizes, separator);
}

}  // namespace kilnexec
