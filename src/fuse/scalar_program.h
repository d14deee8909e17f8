#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/scalar_fn.h"
#include "kiln/data_type.h"
#include "shape/dim.h"

namespace kiln::fuse {

/// Where a tensor lies in one of a problem's operands: the element at coordinates c is number
/// `offset + sum(c[i] * strides[i])`. Strides may be zero or negative, and are 0 on an axis of constant
/// size 1.
struct Access {
  int operand = 0;
  Dim offset;
  Shape strides;

  bool operator==(const Access&) const = default;
};

/// The position of an earlier instruction.
using Register = int;
inline constexpr Register kNoRegister = -1;

struct Instruction {
  enum class Kind : std::uint8_t {
    Literal,       // `real` if the type is a float, else `integer`.
    Size,          // `size`, as int64.
    Coordinate,    // The int64 coordinate on `axis`.
    AnchorResult,  // The element that the problem's anchor computed for this point.
    Load,          // The element at `access`, converted to `type`. See `displacement` and `predicate`.
    Apply,         // `fn` of `arguments`.
  };

  Kind kind = Kind::Literal;
  /// A float narrower than float32 only for a Cast that rounds, and then only Casts to float32 read the
  /// register.
  DataType type = DataType::Float32;
  ir::ScalarFn fn = ir::ScalarFn::Cast;
  std::array<Register, 3> arguments = {kNoRegister, kNoRegister, kNoRegister};
  double real = 0;
  std::int64_t integer = 0;
  Dim size;
  int axis = 0;
  Access access;

  /// For a Load: an optional int64 that is added to the element number.
  Register displacement() const { return arguments[0]; }
  /// For a Load: an optional bool. Where it is false, memory is not touched and the result is zero.
  Register predicate() const { return arguments[1]; }
};

/// Converts a register to the operand's type and writes it. No two points write one element.
struct Store {
  Register value = kNoRegister;
  Access access;
};

/// Straight-line code that runs once for each point of `space`, in any order. All of a fused group's Map and
/// Index primitives become one of these. It holds no dead or duplicate instruction.
struct ScalarProgram {
  /// Has at least one axis, unless the program is absent.
  Shape space;
  std::vector<Instruction> instructions;
  /// A prologue has none: its value is that of its last instruction.
  std::vector<Store> stores;

  bool empty() const { return instructions.empty(); }
  int rank() const { return static_cast<int>(space.size()); }
};

/// The same program over as few axes as its accesses and coordinates allow: axes of size 1 are dropped and
/// neighbours merged, which keeps the row-major order of points. With `keep_last_axis`, the last axis stays
/// as it is, and at least one axis stays in front of it.
ScalarProgram coalesced(ScalarProgram program, bool keep_last_axis);

/// For each register, whether its value may change along `axis`. AnchorResult changes along every axis.
std::vector<bool> varies_along(const ScalarProgram& program, int axis);

/// The one stride that steps through `shape` in row-major order, if `strides` provably allow one. It is
/// 0 if every axis has size 1.
std::optional<Dim> merged_stride(std::span<const Dim> shape, std::span<const Dim> strides);

}  // namespace kiln::fuse
