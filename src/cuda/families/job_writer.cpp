#include "cuda/families/job_writer.h"

#include <utility>
#include <vector>

#include "cuda/families/geometry.h"
#include "support/format.h"

namespace kiln::cuda {

JobWriter::JobWriter(const fuse::Problem& problem, IndexWidth width, std::string_view header, int threads)
    : stage_(problem, width), threads_(threads) {
  stage_.include(header);
  constant("kThreads", threads);
}

void JobWriter::constant(std::string_view name, std::int64_t value) {
  members_ += kiln::format("  static constexpr int {} = {};\n", name, value);
}

void JobWriter::flag(std::string_view name, bool value) {
  members_ += kiln::format("  static constexpr bool {} = {};\n", name, value);
}

void JobWriter::type(std::string_view name, DataType type) { alias(name, device_type(type)); }

void JobWriter::alias(std::string_view name, std::string_view type) {
  members_ += kiln::format("  using {} = {};\n", name, type);
}

void JobWriter::nest(std::string_view name, const std::function<void()>& write) {
  members_ += kiln::format("  struct {} {{\n", name);
  write();
  members_ += "  };\n";
}

void JobWriter::real(std::string_view name, double value) {
  members_ +=
      kiln::format("  static KILN_DEVICE double {}() {{ return {}; }}\n", name, double_literal(value));
}

void JobWriter::size(std::string_view name, const Dim& dim) { members_ += stage_.size_function(name, dim); }

void JobWriter::sizes(std::string_view name, std::span<const Dim> dims) {
  std::string choice;
  for (std::size_t axis = 0; axis + 1 < dims.size(); ++axis) {
    choice += kiln::format("axis == {} ? {} : ", axis, index(dims[axis]));
  }
  function(name, "int axis", choice + index(dims.back()));
}

void JobWriter::offset(std::string_view name, std::span<const Dim> shape, std::span<const Dim> strides) {
  members_ += stage_.offset_function(name, shape, strides);
}

void JobWriter::linear(std::string_view name, std::span<const Dim> strides) {
  std::vector<std::string> parameters;
  std::vector<std::string> terms;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    parameters.push_back(kiln::format("Index i{}", axis));
    terms.push_back(kiln::format("i{} * {}", axis, index(strides[axis])));
  }
  function(name, join(parameters, ", "), join(terms, " + "));
}

void JobWriter::pointer(std::string_view name, const fuse::Access& access) {
  function(name, "", stage_.pointer(access));
}

void JobWriter::function(std::string_view name, std::string_view parameters, std::string_view result) {
  members_ += kiln::format("  static KILN_DEVICE auto {}(const Params& p{}{}) {{ return {}; }}\n", name,
                           parameters.empty() ? "" : ", ", parameters, result);
}

Dim JobWriter::number_vectors(const fuse::ScalarProgram& program, int width) {
  const Shape shape = {row_count(program), floor_div(program.space.back(), width)};
  size("vectors", product(shape));
  offset("row", shape, Shape{1, 0});
  offset("column", shape, Shape{0, width});
  return product(shape);
}

void JobWriter::window(const ir::Window& window, const fuse::View& x) {
  constant("kRank", window.rank());
  this->window("window", window, x);
}

void JobWriter::window(std::string_view name, const ir::Window& window, const fuse::View& x) {
  std::vector<std::string> axes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    std::vector<std::string> fields;
    for (const Dim& field :
         Shape{window.size[axis], window.stride[axis], window.dilation[axis], window.pad_before[axis],
               x.shape[axis + 1], window.output[axis], x.strides[axis + 1]}) {
      fields.push_back(index(field));
    }
    axes.push_back("{" + join(fields, ", ") + "}");
  }
  function(
      name, "",
      kiln::format("Window<{}>{{{{{}}}, {}}}", window.rank(), join(axes, ", "), index(x.strides.front())));
}

Stage JobWriter::finish(std::string_view entry, std::string_view call, const Dim& blocks,
                        int min_blocks_per_sm) && {
  stage_.append("struct Job {\n" + members_ + "};");
  Stage stage = std::move(stage_).finish(entry, threads_, kiln::format("{};", call), min_blocks_per_sm);
  stage.grid[0] = blocks;
  return stage;
}

}  // namespace kiln::cuda
