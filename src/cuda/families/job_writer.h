#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "cuda/stage_writer.h"

namespace kiln::cuda {

using IndexWidth = StageWriter::IndexWidth;

/// Writes a stage whose template learns everything from one struct, `Job`, and from its programs.
class JobWriter {
 public:
  JobWriter(const fuse::Problem& problem, IndexWidth width, std::string_view header, int threads);

  StageWriter& stage() { return stage_; }
  /// The expression for an Index.
  std::string index(const Dim& dim) { return stage_.size(dim); }

  void constant(std::string_view name, std::int64_t value);
  void flag(std::string_view name, bool value);
  void type(std::string_view name, DataType type);
  void alias(std::string_view name, std::string_view type);
  /// A struct within `Job`, of the members that `write` adds.
  void nest(std::string_view name, const std::function<void()>& write);
  /// `double name()`.
  void real(std::string_view name, double value);
  /// `Index name(p)`.
  void size(std::string_view name, const Dim& dim);
  /// `Index name(p, axis)`.
  void sizes(std::string_view name, std::span<const Dim> dims);
  /// `Index name(p, i)`: the offset of the i-th point of `shape`.
  void offset(std::string_view name, std::span<const Dim> shape, std::span<const Dim> strides);
  /// `Index name(p, coordinates...)`, with one coordinate for each stride.
  void linear(std::string_view name, std::span<const Dim> strides);
  /// `T* name(p)`: the first element of an access.
  void pointer(std::string_view name, const fuse::Access& access);
  /// Any other member. `parameters` follow `p`.
  void function(std::string_view name, std::string_view parameters, std::string_view result);

  /// `vectors(p)`, `row(p, i)` and `column(p, i)`, which number a program's vectors in row-major order.
  /// Returns how many there are.
  Dim number_vectors(const fuse::ScalarProgram& program, int width);
  /// `kRank` and `window(p)`, for kernels/window.cuh.
  void window(const ir::Window& window, const fuse::View& x);
  /// Another window, as `name(p)`.
  void window(std::string_view name, const ir::Window& window, const fuse::View& x);

  /// `call` is the kernel's body, less its semicolon.
  Stage finish(std::string_view entry, std::string_view call, const Dim& blocks,
               int min_blocks_per_sm = 1) &&;

 private:
  StageWriter stage_;
  int threads_;
  std::string members_;
};

}  // namespace kiln::cuda
