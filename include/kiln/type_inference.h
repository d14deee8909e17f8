#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/build.h"
#include "kiln/export.h"
#include "kiln/network.h"

namespace kiln {

/// Whether an operator is built in, or a plugin is registered for it.
KILN_API bool supports_operator(std::string_view op, std::string_view domain = {});

/// The layers that the outputs need, each after those whose tensors it reads.
KILN_API std::vector<const Layer*> needed_layers(const Network& network);

/// The types and shapes of a network's tensors, without a build. Tensors can be added one at a time, each
/// after those that it reads, and a name may be defined again.
class KILN_API TypeInference {
 public:
  TypeInference();
  /// Starts with the inputs of `network`, and all that its outputs need.
  explicit TypeInference(const Network& network, const InputShapes& shapes = {});
  TypeInference(TypeInference&&) noexcept;
  TypeInference& operator=(TypeInference&&) noexcept;
  ~TypeInference();

  // `narrow_type` is as in Network::NarrowTypes.
  void add_input(const Network::Input& input, const std::optional<ShapeRange>& range = {},
                 std::string_view narrow_type = {});
  void add_constant(const std::string& name, const Tensor& value, std::string_view narrow_type = {});
  /// Throws what a build would, if the layer is unsupported or does not fit its inputs.
  void add_layer(const Layer& layer);

  /// Nothing if `name` is undefined, or is a sequence or an empty optional. Sizes without a bound or a
  /// preferred value are -1.
  std::optional<TensorInfo> describe(std::string_view name) const;
  /// Empty for an ordinary type.
  std::string narrow_type(std::string_view name) const;
  /// The elements of a small integer or bool tensor, if they are known already.
  std::optional<Extents> integers(std::string_view name) const;
  /// Whether the elements of this small integer tensor give the size of another.
  bool decides_sizes(std::string_view name) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
