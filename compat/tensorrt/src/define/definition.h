#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "kiln/network.h"
#include "values.h"

namespace nvinfer1 {

struct IBuilder::State {
  explicit State(ILogger& logger) : log(logger) {}

  kiln::trt::Log log;
  std::optional<int> max_batch_size;
  int max_threads = 1;
  std::vector<std::shared_ptr<IOptimizationProfile>> profiles;
};

struct ITensor::State {
  kiln::trt::Definition* network = nullptr;
  std::string name;
  /// Null for an input.
  ILayer* producer = nullptr;
  /// With some that no longer read it.
  std::vector<const ILayer*> users;
  bool is_input = false;
  bool is_output = false;
  bool is_debug = false;
  /// An ONNX sequence, optional or output that is left out, which no ITensor can stand for.
  bool is_hidden = false;
  std::optional<DataType> io_type;

  // ---- Of an input

  /// What its layers read.
  kiln::trt::NativeType declared_type;
  std::vector<kiln::Dimension> shape;
  bool is_broadcast = false;
};

struct ILayer::State {
  bool asks_for_float32() const;

  LayerType type{};
  kiln::trt::Definition* network = nullptr;
  std::string name;
  std::string metadata;
  /// Null where an optional one is left out.
  std::vector<ITensor*> inputs;
  std::vector<ITensor*> outputs;
  std::optional<DataType> precision;
  std::map<int, DataType> output_types;

  /// What a layer of the type kPLUGIN computes. The layer's inputs are its own, and then those it captures.
  kiln::Layer onnx;
  /// A parsed constant that Weights cannot describe. It stands until the layer is given weights.
  std::optional<std::pair<kiln::Tensor, kiln::trt::NativeType>> foreign_constant;
};

}  // namespace nvinfer1

namespace kiln::trt {

class Probe;

/// The contents of an INetworkDefinition, which its parsers share.
class Definition {
 public:
  Definition(std::shared_ptr<IBuilder::State> owner, NetworkDefinitionCreationFlags creation_flags);
  ~Definition();

  ITensor& add_input(const std::string& input_name, NativeType type, std::vector<Dimension> shape);
  /// Takes over a layer whose settings are made.
  void adopt(std::unique_ptr<ILayer> layer, std::vector<ITensor*> layer_inputs, int output_count);
  void mark_output(ITensor& tensor);
  /// Checks that `tensor` is one of this network's.
  ITensor::State& own(const ITensor& tensor) const;

  bool is_strongly_typed() const;
  bool has_implicit_batch() const;
  /// 1 for an implicit batch, which is then the first axis of every tensor, with size 1 in constants. Else 0.
  int batch_axes() const { return has_implicit_batch() ? 1 : 0; }

  /// Answers questions about shapes, and must hear of each change to them.
  Probe& probe() const;
  void changed(const ITensor& tensor) const;

  Log log;
  const std::shared_ptr<IBuilder::State> builder_state;
  /// For getBuilder, since the caller's may be gone.
  IBuilder builder;
  const NetworkDefinitionCreationFlags flags;
  std::string name = "Unnamed Network 0";

  std::vector<std::unique_ptr<ITensor>> tensors;
  std::vector<std::unique_ptr<ILayer>> layers;
  std::vector<std::unique_ptr<IRegion>> regions;
  std::vector<ITensor*> inputs;
  std::vector<ITensor*> outputs;

  std::map<const void*, std::string> weights_names;
  std::set<std::string> refittable_weights;
  std::vector<std::shared_ptr<const void>> weights_owners;
  /// Those that a model to refit from must repeat, unless the engine has them as weights.
  std::multimap<std::string, Tensor> parsed_constants;
  bool debugs_every_tensor = false;
  bool is_parsed = false;
  /// One that sees no batch axis.
  bool has_legacy_plugin = false;

 private:
  ITensor& add_tensor(std::string tensor_name);

  mutable std::unique_ptr<Probe> probe_;
};

}  // namespace kiln::trt
