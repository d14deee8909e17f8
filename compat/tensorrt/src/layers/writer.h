#pragma once

// The notation in which TensorRT's layers are written as ONNX operators.

#include <functional>
#include <string>
#include <vector>

#include "translate/probe.h"

namespace kiln::trt {

using Name = std::string;
using NameList = std::vector<Name>;

/// What one layer became.
struct Fragment {
  struct Constant {
    Name name;
    Tensor value;
    std::string narrow_type;
  };

  std::vector<Constant> constants;
  std::vector<Layer> layers;
  NameList outputs;
  /// The names of its weights, by their roles.
  std::map<WeightsRole, Name> weights;
};

/// Counts a negative axis from the end, and refuses one that is not within `rank`.
int checked_axis(std::int64_t axis, int rank);

class Writer {
 public:
  struct Surroundings {
    const Definition& network;
    /// Gives the names of the layer's inputs.
    Walk& walk;
    Probe& probe;
    Names& names;
    /// A tensor whose first axis is the implicit batch.
    Name batch_source;
    /// Only in a build: a probe that knows the profile.
    std::function<Probe&()> bounded_probe;
  };

  Writer(const ILayer& layer, Surroundings surroundings) : layer_(layer), around_(std::move(surroundings)) {}

  /// Writes the layer, as its row of the table says.
  Fragment write();
  /// What was written, for a layer that has no row.
  Fragment finish() { return std::move(fragment_); }
  const Surroundings& around() const { return around_; }

  // ---- The layer's inputs. Shapes and axes count an implicit batch.

  int input_count() const { return static_cast<int>(layer_.state().inputs.size()); }
  bool has(int input) const { return input < input_count() && layer_.state().inputs[input] != nullptr; }
  const ITensor& tensor(int input) const;
  Name in(int input);
  Facts facts(int input) const;
  int rank(int input = 0) const { return facts(input).rank(); }
  Element type(int input = 0) const { return facts(input).type; }
  std::optional<Extents> known(int input) const { return around_.probe.integers(tensor(input)); }
  Name in_as(int input, Element element) {
    return type(input) == element ? in(input) : cast(in(input), {element});
  }
  /// The type that these inputs are promoted to: float32 for a mix of floats, and int64 for one of integers.
  Element common_type(int first, int end) const;
  NameList promoted(int first, int end);

  int batch() const { return around_.probe.batch_axes(); }
  /// Input `input` under the name `x`, repeated for each item of an implicit batch if it has just one.
  Name batched(int input, const Name& x);
  Name repeated_for_batch(const Name& x, int rank);
  /// A layer's axis, in a tensor of `rank`.
  int axis(std::int64_t axis, int rank) const { return batch() + checked_axis(axis, rank - batch()); }
  Extents axes(std::uint32_t mask, int rank) const;
  int only_axis(std::uint32_t mask, int rank) const;

  // ---- New tensors

  NameList add(Layer layer, int output_count);
  /// The same with the outputs that it has, of which those with no name stay out.
  NameList add_as_given(Layer layer);
  Name op(std::string name, NameList inputs, Attributes attributes = {}) {
    return add({std::move(name), std::move(inputs), {}, std::move(attributes)}, 1).front();
  }
  Name constant(Tensor value);
  Name scalar(Element element, double value);
  Name integer(std::int64_t value) { return constant(Tensor::copy_of(Element::Int64, {}, Extents{value})); }
  Name list(const Extents& values) {
    return constant(Tensor::copy_of(Element::Int64, {std::ssize(values)}, values));
  }
  /// A constant that a refit may replace.
  Name weights(const Weights& given, WeightsRole role, const Extents& shape);
  Name weights(const Tensor& value, const NativeType& native, const void* address, WeightsRole role);
  /// The same, converted to the type of input 0.
  Name weights_like_input(const Weights& given, WeightsRole role, const Extents& shape);

  Name cast(const Name& x, const NativeType& to) { return op("Cast", {x}, {{"to", to.name()}}); }
  Name reshape(const Name& x, const Name& shape) { return op("Reshape", {x, shape}, {{"allowzero", 1}}); }
  Name join(NameList lists) { return op("Concat", std::move(lists), {{"axis", 0}}); }
  /// The sizes of the axes from `begin` up to `end`.
  Name sizes(const Name& x, int begin, int end) { return op("Shape", {x}, {{"start", begin}, {"end", end}}); }
  /// One entry of a list, with rank 0.
  Name entry(const Name& x, std::int64_t index) { return op("Gather", {x, integer(index)}); }
  Name size(const Name& x, int axis) { return entry(op("Shape", {x}), axis); }
  Name as_list(const Name& x) { return op("Reshape", {x, list({-1})}); }
  Name as_scalar(const Name& x) { return op("Reshape", {x, list({})}); }
  Name unsqueeze(const Name& x, const Extents& at) { return at.empty() ? x : op("Unsqueeze", {x, list(at)}); }
  Name squeeze(const Name& x, const Extents& at) { return op("Squeeze", {x, list(at)}); }
  Name transpose(const Name& x, const Extents& order);
  Name move_axis(const Name& x, int rank, int from, int to);
  /// 0 up to the scalar `count`.
  Name range(const Name& count) { return op("Range", {integer(0), count, integer(1)}); }
  /// A vector along `axis` of a tensor of `rank`, to broadcast with it.
  Name along(const Name& vector, int axis, int rank) { return unsqueeze(vector, counting(1, rank - axis)); }

  /// `begin`, `begin + 1` and so on, up to `end`.
  static Extents counting(int begin, int end);

 private:
  bool widens(const Facts& input) const;
  Name new_name();
  /// Gives what the fragment computes the names of the layer's tensors.
  void name_outputs();

  const ILayer& layer_;
  Surroundings around_;
  Fragment fragment_;
};

}  // namespace kiln::trt
