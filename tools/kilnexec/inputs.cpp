#include "inputs.h"

#include <random>

#include "console.h"
#include "shapes.h"
#include "tensor_files.h"

namespace kilnexec {
namespace {

using kiln::DataType;

kiln::Tensor random_tensor(DataType type, const kiln::Extents& shape, std::mt19937& generator) {
  kiln::Tensor values(DataType::Float32, shape);
  std::uniform_real_distribution<float> real(-1, 1);
  std::uniform_int_distribution<int> integer(kiln::is_signed_integer(type) ? -128 : 0,
                                             type == DataType::Bool ? 1 : 127);
  for (float& value : values.mutable_values<float>()) {
    value = kiln::is_float(type) ? real(generator) : static_cast<float>(integer(generator));
  }
  return values.converted(type);
}

/// Comes before anything is allocated for the shape, so that a wrong one is not reported as lack of memory.
void check_shape(const kiln::TensorInfo& input, const kiln::Extents& shape) {
  if (shape.size() != input.shape.size()) {
    reject("--shapes: input '{}' has rank {}, but {} has rank {}", input.name, input.shape.size(),
           shape_text(shape), shape.size());
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t low = input.min[axis];
    const std::int64_t high = input.max[axis];
    if (shape[axis] >= low && (high < 0 || shape[axis] <= high)) continue;
    const std::string accepted = low == high ? text("only {}", low)
                                 : high < 0  ? text("{} or more", low)
                                             : text("{} to {}", low, high);
    reject("--shapes: {} is outside the profile of input '{}', whose axis {} accepts {}", shape_text(shape),
           input.name, axis, accepted);
  }
}

}  // namespace

std::vector<NamedTensor> make_inputs(const kiln::Engine& engine, const ShapeFlags& flags,
                                     const PerTensor<std::string>& named_files) {
  const std::vector<std::string> names = names_of(engine.inputs());
  const std::map<std::string, kiln::Extents> shapes = flags.run.resolve(names);
  const std::map<std::string, std::string> files = named_files.resolve(names);
  std::mt19937 generator;
  std::vector<NamedTensor> inputs;
  for (const kiln::TensorInfo& input : logical_inputs(engine, flags.used_profile)) {
    const kiln::Extents& shape = shapes.contains(input.name) ? shapes.at(input.name) : input.opt;
    check_shape(input, shape);
    const kiln::Layout layout = kiln::Layout::of(engine.metadata(), input.name);
    const kiln::Extents stored = layout.stored_shape(shape);
    const bool from_file = files.contains(input.name);
    const kiln::Tensor values = from_file ? read_raw(named_files.flag, files.at(input.name),
                                                     text("input '{}'", input.name), input.type, stored)
                                          : random_tensor(input.type, stored, generator);
    info("Input {}: {}, {}", input.name, describe_tensor(input.type, stored, layout),
         from_file ? "from " + files.at(input.name) : "random values");
    inputs.push_back({input.name, values, layout});
  }
  return inputs;
}

}  // namespace kilnexec
