#include "cuda/stage_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cuda/program_writer.h"
#include "support/error.h"

namespace kiln::cuda {

std::string_view device_type(DataType type) {
  switch (type) {
    case DataType::Float32: return "float";
    case DataType::Float16: return "Half";
    case DataType::BFloat16: return "BFloat16";
    case DataType::Float64: return "double";
    case DataType::Float8: return "Float8";
    default: return to_string(type);
  }
}

std::string float_literal(float value) {
  if (std::isfinite(value)) return kiln::format("{:.8e}F", value);
  return kiln::format("bit_cast<float>({:#x}U)", std::bit_cast<std::uint32_t>(value));
}

std::string double_literal(double value) {
  if (std::isfinite(value)) return kiln::format("{:.16e}", value);
  return kiln::format("bit_cast<double>({:#x}ULL)", std::bit_cast<std::uint64_t>(value));
}

int vector_width(const fuse::ScalarProgram& program, int most) {
  const auto limit = static_cast<std::int64_t>(std::bit_floor(static_cast<unsigned>(most)));
  return static_cast<int>(std::gcd(program.space.back().known_factor(), limit));
}

Shape narrow_index_guards(const fuse::Problem& problem) {
  constexpr std::int64_t kLargest = (std::int64_t{1} << 31) - (1 << 20);
  Shape guards;
  const auto require = [&](const Dim& guard) {
    if (guard.bounds().min < 0 && std::ranges::find(guards, guard) == guards.end()) guards.push_back(guard);
  };
  for (const fuse::Operand& operand : problem.operands) require(kLargest - operand.size);
  for (const fuse::ScalarProgram* program : {&problem.prologue, &problem.epilogue}) {
    if (!program->empty()) require(kLargest - product(program->space));
  }
  // Kernels add unsigned offsets to the pointers of their views.
  for (const fuse::View& view : problem.inputs) std::ranges::for_each(view.strides, require);
  return guards;
}

Dim internal_bytes(std::span<const fuse::Operand> operands) {
  constexpr std::int64_t kAlignment = 16;
  Dim bytes = 0;
  for (const fuse::Operand& operand : operands) {
    if (operand.role == fuse::Operand::Role::Internal)
      bytes +=
          ceil_div(operand.size * static_cast<std::int64_t>(size_of(operand.type)), kAlignment) * kAlignment;
  }
  return bytes;
}

StageWriter::StageWriter(const fuse::Problem& problem, IndexWidth width) : problem_(problem), width_(width) {}

void StageWriter::include(std::string_view header) {
  const std::string directive = kiln::format("#include \"{}\"\n", header);
  if (includes_.find(directive) == std::string::npos) includes_ += directive;
}

void StageWriter::append(std::string_view code) {
  code_ += code;
  if (!code.ends_with('\n')) code_ += '\n';
}

std::string StageWriter::size(const Dim& dim) { return kiln::format("Index({})", wide_size(dim)); }

std::string StageWriter::wide_size(const Dim& dim) {
  if (dim.is_constant()) {
    return dim.constant() == Bounds::kLowest ? "int64(1ULL << 63)" : kiln::format("{}LL", dim.constant());
  }
  const auto position = static_cast<std::size_t>(std::ranges::find(sizes_, dim) - sizes_.begin());
  if (position == sizes_.size()) sizes_.push_back(dim);
  return kiln::format("p.size[{}]", position);
}

std::string StageWriter::pointer(const fuse::Access& access) {
  using Role = fuse::Operand::Role;
  const fuse::Operand& operand = problem_.operands[access.operand];
  const std::string_view type = device_type(operand.type);
  const std::string base =
      operand.role == Role::Internal
          ? kiln::format("reinterpret_cast<{}*>(static_cast<uint8*>(p.scratch) + {})", type,
                         wide_size(internal_bytes(std::span(problem_.operands).first(access.operand))))
          : kiln::format("static_cast<{}{}*>(p.operand[{}])", operand.role == Role::Output ? "" : "const ",
                         type, access.operand);
  return access.offset == 0 ? base : kiln::format("({} + {})", base, wide_size(access.offset));
}

// Coordinate k is i / inner(k) - i / inner(k - 1) * shape[k]. Collecting the terms of each quotient needs no
// remainders, and the quotient between two axes that are contiguous drops out.
std::string StageWriter::offset(std::string_view point, std::span<const Dim> shape,
                                std::span<const Dim> strides) {
  std::vector<std::string> terms;
  Dim inner = 1;
  Dim covered = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (inner == 0) break;
    if (const Dim step = strides[axis] - covered; step != 0) {
      std::string term(point);
      if (inner != 1) term += " / " + size(inner);
      if (step != 1) term += " * " + size(step);
      terms.push_back(std::move(term));
    }
    inner *= shape[axis];
    covered = shape[axis] * strides[axis];
  }
  return terms.empty() ? "Index(0)" : join(terms, " + ");
}

std::string StageWriter::size_function(std::string_view name, const Dim& dim) {
  return kiln::format("  static KILN_DEVICE Index {}(const Params& p) {{ return {}; }}\n", name, size(dim));
}

std::string StageWriter::offset_function(std::string_view name, std::span<const Dim> shape,
                                         std::span<const Dim> strides) {
  return kiln::format("  static KILN_DEVICE Index {}(const Params& p, Index i) {{ return {}; }}\n", name,
                      offset("i", shape, strides));
}

int StageWriter::add_tensor_map(TensorMap map) {
  tensor_maps_.push_back(std::move(map));
  return static_cast<int>(tensor_maps_.size()) - 1;
}

void StageWriter::define_program(std::string_view name, const fuse::ScalarProgram& program, int width) {
  ensure(!program.empty() && program.space.back().is_multiple_of(width),
         "a program's width must divide its rows");
  include("scalar.cuh");
  append(write_program(*this, name, program, width));
}

Stage StageWriter::finish(std::string_view entry, int threads, std::string_view body,
                          int min_blocks_per_sm) && {
  const bool has_maps = !tensor_maps_.empty();
  Stage stage{.entry = std::string(entry), .threads = threads};
  stage.source = kiln::format(
      "#include \"common.cuh\"\n"
      "namespace kiln {{\n"
      "using Index = {};\n"
      "using SignedIndex = Conditional<sizeof(Index) == 4, int32, int64>;\n"
      "struct Params {{\n{}  void* operand[{}];\n  void* scratch;\n  int64 size[{}];\n}};\n"
      "}}\n"
      "{}"
      "namespace kiln {{\n"
      "{}"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(const {}Params p) {{\n  {}\n}}\n"
      "}}\n",
      width_ == IndexWidth::Narrow ? "uint32" : "int64",
      has_maps ? kiln::format("  TensorMap map[{}];\n", tensor_maps_.size()) : "", problem_.operands.size(),
      std::max<std::size_t>(1, sizes_.size()), includes_, code_, threads, min_blocks_per_sm, entry,
      has_maps ? "__grid_constant__ " : "", body);
  stage.sizes = std::move(sizes_);
  stage.tensor_maps = std::move(tensor_maps_);
  return stage;
}

}  // namespace kiln::cuda
