#pragma once

#include <unordered_map>

#include "translate/probe.h"

namespace kiln::trt {

/// Adds a native network's layers to a definition. A node becomes one of TensorRT's layers where that means
/// exactly the same, and otherwise a plain ILayer that keeps it.
class Importer {
 public:
  Importer(const Network& model, const std::shared_ptr<Definition>& definition);
  /// Throws the first fault among the nodes that the outputs need.
  void run();

  // ---- For the conversions

  INetworkDefinition& network() { return network_; }
  /// An initializer gets a layer when it is first asked for.
  ITensor& tensor(const std::string& name);
  Facts facts(const std::string& name) { return definition_.probe().facts(tensor(name)); }
  /// Null unless `name` is a constant of one of TensorRT's plain types.
  const Tensor* constant(const std::string& name) const;
  Weights weights(const std::string& name);

 private:
  struct Constant {
    Tensor value;
    NativeType type;
  };

  void add_inputs();
  void add_node(const Layer& node);
  ILayer& add_plain(const Layer& node);
  void add_outputs();

  const Network& model_;
  Definition& definition_;
  INetworkDefinition network_;
  std::unordered_map<std::string, Constant> constants_;
  std::unordered_map<std::string, ITensor*> tensors_;
};

/// Null, with nothing added but constants, where no layer stands for `node`.
ILayer* convert(const Layer& node, Importer& importer);

}  // namespace kiln::trt
