#pragma once

#include "kiln/type_inference.h"
#include "translate/names.h"
#include "translate/walk.h"

namespace kiln::trt {

/// What is known of a tensor. An implicit batch is the first axis.
struct Facts : TensorInfo {
  int rank() const { return static_cast<int>(shape.size()); }
  NativeType native() const { return {type, narrow_type}; }

  std::string narrow_type;
};

/// Works out the types of a network that is still being edited, and repeats only what an edit affects. Loops
/// and conditionals are flattened: a tensor that crosses their boundary is an input of the right type.
class Probe final : public Walk {
 public:
  /// With `ranges`, by the names of inputs, the facts have bounds.
  explicit Probe(const Definition& network, InputShapes ranges = {});

  int batch_axes() const { return batch_axes_; }
  /// Throws the first fault among the layers that lead to it.
  Facts facts(const ITensor& tensor);
  bool is_tensor(const ITensor& value) { return types_.describe(name_of(value)).has_value(); }
  /// The elements of a small integer tensor, if they are known.
  std::optional<Extents> integers(const ITensor& tensor) { return types_.integers(name_of(tensor)); }
  bool decides_sizes(const ITensor& tensor);

  /// Forgets `tensor`, and all that follows from it.
  void forget(const ITensor& tensor);

 private:
  std::vector<ITensor*> needs_of(const ILayer& layer) const override;
  void visit_layer(const ILayer& layer) override;
  void visit_input(const ITensor& input) override;
  /// Nothing unless `layer` is at a boundary.
  std::optional<Facts> facts_across(const ILayer& layer);

  const Definition& network_;
  const InputShapes ranges_;
  const int batch_axes_;
  TypeInference types_;
  Names names_;
  std::string batch_source_;
};

/// An int8 input with a dynamic range stands for floats.
NativeType type_for_layers(const ITensor& input);
/// An input as its layers read it.
Network::Input declare_input(const ITensor& input, std::string name, int batch_axes);

}  // namespace kiln::trt
