#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kiln/export.h"
#include "kiln/tensor.h"

namespace kiln {

class Network;
class Plugin;

/// One axis of an input: a size, or a dynamic dimension. Dynamic dimensions of one name have one size.
struct Dimension {
  static constexpr std::int64_t kDynamic = -1;

  Dimension() = default;
  template <std::integral T>
  Dimension(T fixed_size) : size(static_cast<std::int64_t>(fixed_size)) {}
  Dimension(std::string dynamic_name) : name(std::move(dynamic_name)) {}
  Dimension(const char* dynamic_name) : name(dynamic_name) {}

  bool is_dynamic() const { return size < 0; }
  bool operator==(const Dimension&) const = default;

  std::int64_t size = kDynamic;
  std::string name;
};

/// A setting of a layer: a number, a string, a list of either, a tensor or a subgraph.
struct KILN_API Attribute {
  using Value =
      std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>,
                   std::vector<std::string>, Tensor, std::shared_ptr<const Network>>;

  Attribute() = default;
  template <std::integral T>
  Attribute(T number) : value(static_cast<std::int64_t>(number)) {}
  Attribute(double number) : value(number) {}
  Attribute(std::string text) : value(std::move(text)) {}
  Attribute(const char* text) : value(std::string(text)) {}
  Attribute(std::vector<std::int64_t> numbers) : value(std::move(numbers)) {}
  Attribute(std::vector<double> numbers) : value(std::move(numbers)) {}
  Attribute(std::vector<std::string> texts) : value(std::move(texts)) {}
  Attribute(std::initializer_list<int> numbers) : Attribute(Extents(numbers.begin(), numbers.end())) {}
  Attribute(std::initializer_list<std::int64_t> numbers) : Attribute(Extents(numbers)) {}
  Attribute(std::initializer_list<double> numbers) : Attribute(std::vector<double>(numbers)) {}
  Attribute(Tensor tensor) : value(std::move(tensor)) {}
  Attribute(Network subgraph);

  Value value;
};

using Attributes = std::map<std::string, Attribute, std::less<>>;

/// One use of an operator, with ONNX's names and meaning. docs/operators.md lists the operators.
struct KILN_API Layer {
  static constexpr int kDefaultOpset = 23;

  /// Such as "Conv".
  std::string op;
  /// Names of tensors. An empty name leaves out an optional one.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  /// Appears in errors and profiles.
  std::string name;
  /// Empty for ONNX's own operators.
  std::string domain;
  /// The version of the domain whose definition of `op` applies.
  int opset = kDefaultOpset;
  /// If set, it computes the layer. Loading the engine takes the plugin that is registered as `op`.
  std::shared_ptr<const Plugin> plugin;

  /// The names that its subgraphs read from around it.
  std::set<std::string_view> captured_names() const;
  /// Has it read the tensor `to` wherever it read `from`, in its subgraphs too.
  void replace_uses(const std::string& from, const std::string& to);
};

/// Text that an application wants to find again in the engine.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// A model as it was written: layers, in any order, joined by the names of tensors. It may be edited freely,
/// and is checked when it is built. Copies share the constants' elements.
///
///     Network network;
///     const auto x = network.add_input("x", DataType::Float32, {"batch", 3, 224, 224});
///     const auto w = network.add_constant(weights);
///     const auto y = network.add("Conv", {x, w}, {{"strides", {2, 2}}, {"pads", {1, 1, 1, 1}}});
///     network.mark_output(network.add("Relu", {y}), "features");
///
/// As the subgraph of an If, Loop or Scan, it also sees the tensors of the networks around it.
class KILN_API Network {
 public:
  struct Input {
    std::string name;
    DataType type = DataType::Float32;
    /// Nothing if even the rank is unknown; the build options must then give a shape.
    std::optional<std::vector<Dimension>> shape;
  };

  struct Output {
    std::string name;
    std::string tensor;
  };

  using Constants = std::map<std::string, Tensor, std::less<>>;
  /// By tensor name, a type such as "int4" or "float8e4m3fn". Such a tensor is given as uint8, one code each.
  using NarrowTypes = std::map<std::string, std::string, std::less<>>;

  // Each of these four gives the name of the new tensor.
  std::string add_input(std::string name, DataType type, std::vector<Dimension> shape);
  /// An input of a subgraph, which has the type of what is passed to it.
  std::string add_input(std::string name);
  std::string add_constant(Tensor value, std::string name = {});
  /// A layer with one output.
  std::string add(std::string op, std::vector<std::string> inputs, Attributes attributes = {});

  /// Any layer. It is given a name if it has none. The reference is valid until the layer is erased.
  Layer& add_layer(Layer layer);
  /// Makes `tensor` an output, called `name` if one is given.
  void mark_output(std::string tensor, std::string name = {});
  /// As Layer::replace_uses, for every layer and output.
  void replace_uses(const std::string& from, const std::string& to);
  /// `stem` with a suffix, which no layer or tensor of this network has as its name. It reads every layer.
  std::string unique_name(std::string_view stem) const;
  /// An empty network for an If, Loop or Scan of this one. The names that it makes up start with `name`, so
  /// they hide none of this one's.
  Network new_subgraph(std::string_view name) const;

  const std::vector<Input>& inputs() const { return inputs_; }
  std::vector<Input>& inputs() { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  std::vector<Output>& outputs() { return outputs_; }
  const Constants& constants() const { return constants_; }
  Constants& constants() { return constants_; }
  const NarrowTypes& narrow_types() const { return narrow_types_; }
  NarrowTypes& narrow_types() { return narrow_types_; }
  const Metadata& metadata() const { return metadata_; }
  Metadata& metadata() { return metadata_; }
  const std::list<Layer>& layers() const { return layers_; }
  std::list<Layer>& layers() {
    noted_layers_ = 0;
    return layers_;
  }

 private:
  std::string name_from(std::string_view stem, std::size_t number) const;
  std::string next_name(std::string_view stem);

  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  Constants constants_;
  NarrowTypes narrow_types_;
  Metadata metadata_;
  std::list<Layer> layers_;
  std::string prefix_;
  /// No name of the first `noted_layers_` layers ends in `free_number_` or a larger number.
  std::size_t noted_layers_ = 0;
  std::size_t free_number_ = 0;
};

}  // namespace kiln
