#pragma once

#include "kiln/network.h"
#include "log.h"

namespace kiln::trt {

/// A PluginFieldCollection that owns its contents.
class Fields {
 public:
  /// From an ONNX node: each attribute that the creator lists, in the type that it lists.
  static Fields of_node(const Attributes& attributes, const PluginFieldCollection* listed);
  /// Undoes `store`.
  static Fields restore(const Attributes& attributes);
  static void store(const PluginFieldCollection* fields, Attributes& attributes);
  static bool are_stored(const Attributes& attributes);

  /// Valid while this lives.
  const PluginFieldCollection* collection();

 private:
  struct Field {
    std::string name;
    PluginFieldType type{};
    std::int32_t length = 0;
    /// Followed by a zero, which ends text.
    Tensor bytes;
  };

  void add(std::string name, PluginFieldType type, std::int64_t length, std::span<const std::byte> bytes);

  std::vector<Field> fields_;
  std::vector<PluginField> views_;
  PluginFieldCollection collection_{};
};

/// Nothing for a field that holds no numbers.
std::optional<Tensor> numbers_in(const PluginField& field);

}  // namespace kiln::trt
