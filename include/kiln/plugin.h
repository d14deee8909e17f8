#pragma once

// Custom operators. docs/plugins.md has an example.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/device.h"
#include "kiln/export.h"
#include "kiln/network.h"

namespace kiln {

class Dim;

/// A number, or a formula over the sizes that are known only at run time.
class KILN_API Size {
 public:
  class Impl;
  Size(std::int64_t value = 0);

  /// Nothing unless it is known when the engine is built.
  std::optional<std::int64_t> constant() const;

  friend KILN_API Size operator+(const Size& a, const Size& b);
  friend KILN_API Size operator-(const Size& a, const Size& b);
  friend KILN_API Size operator*(const Size& a, const Size& b);
  friend KILN_API Size floor_div(const Size& a, const Size& b);
  friend KILN_API Size ceil_div(const Size& a, const Size& b);
  friend KILN_API Size min(const Size& a, const Size& b);
  friend KILN_API Size max(const Size& a, const Size& b);

 private:
  explicit Size(const Dim& dim);

  std::shared_ptr<const Dim> dim_;
};

using Sizes = std::vector<Size>;

/// An input or output of a plugin, while the engine is built.
struct PluginType {
  DataType type = DataType::Float32;
  Sizes shape;
  /// The elements of a small integer input, if they follow from constants and shapes.
  std::optional<Sizes> values;
};

/// The same while it runs: dense and row-major, in the device's memory, and aligned to 16 bytes.
struct PluginTensor {
  DataType type = DataType::Float32;
  Extents shape;
  void* data = nullptr;
};

struct PluginCall {
  std::span<const PluginTensor> inputs;
  std::span<const PluginTensor> outputs;
  /// It holds anything on entry, and is not kept.
  void* scratch = nullptr;
  Stream stream;
};

/// What one context runs, one call at a time. On a GPU it enqueues its work in the call's stream.
using PluginKernel = std::function<void(const PluginCall&)>;

/// One use of a custom operator. Its functions may be called from several threads, and report faults by
/// throwing.
class KILN_API Plugin {
 public:
  virtual ~Plugin();

  /// The shape rule. To have an input converted, change its type; floats of that type are converted back.
  virtual std::vector<PluginType> output_types(std::span<PluginType> inputs) const = 0;
  /// Where the data decides the outputs' shapes, `output_types` gives upper bounds and this gives the shapes.
  /// The kernel writes each output densely, and each size that it finds to a scalar integer output, which
  /// `read` gives by its position. Empty means that the bounds are the shapes.
  virtual std::vector<Sizes> exact_shapes(std::span<const PluginType> inputs,
                                          const std::function<Size(int output)>& read) const;

  virtual bool runs_on(const Device& device) const = 0;
  /// Called once for each context, at its first inference.
  virtual PluginKernel create_kernel(const Device& device) const = 0;
  /// The tensors have no data yet.
  virtual std::size_t scratch_bytes(std::span<const PluginTensor> inputs,
                                    std::span<const PluginTensor> outputs) const;
  /// Whether the kernel does nothing but enqueue, so that TensorKiln may replay it as part of a CUDA graph.
  virtual bool may_be_recorded() const;
};

/// Makes a plugin from the attributes of a node. Engines store those, and call it again when they are loaded.
using PluginFactory = std::function<std::shared_ptr<const Plugin>(const Attributes&)>;

/// Has `factory` serve the nodes whose operator is `name`, in any domain, unless that operator is built in.
/// It replaces any earlier one; an empty one only removes that.
KILN_API void register_plugin(const std::string& name, PluginFactory factory);
/// Null if none is registered under `name`.
KILN_API std::shared_ptr<const Plugin> create_plugin(std::string_view name, const Attributes& attributes);
/// Loads a shared library, whose static initialisers register its plugins. It stays loaded.
KILN_API void load_plugin_library(const std::filesystem::path& path);

/// As a static variable, registers `T`, which is constructed from the Attributes.
template <class T>
struct PluginRegistration {
  explicit PluginRegistration(const std::string& name) {
    register_plugin(name, [](const Attributes& attributes) { return std::make_shared<const T>(attributes); });
  }
};

}  // namespace kiln
