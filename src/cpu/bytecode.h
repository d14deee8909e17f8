#pragma once

// A scalar program in the form that the interpreter runs: every conversion is explicit, every function is
// resolved to a loop, and values that are never alive together share their memory.

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/plan.h"
#include "ir/scalar_eval.h"

namespace kiln::cpu {

/// An Access at concrete sizes.
struct Place {
  /// The operand that stands for memory which the interpreter's caller gives: where the anchor's results
  /// are, or where a prologue's values go.
  static constexpr int kExchange = -1;

  int operand = kExchange;
  Index offset = 0;
  Extents strides;
};

struct Step {
  enum class Kind : std::uint8_t {
    Constant,    // `bits`.
    Coordinate,  // On `axis`.
    Load,        // From `place`.
    Gather,  // From `place`, with a displacement and a predicate as arguments, of which one may be absent.
    Vector,  // `vector` of the arguments.
    Select,  // Of any type, by the first argument.
    Scalar,  // `scalar` of the arguments.
    Store,   // The argument to `place`.
  };
  static constexpr int kNone = -1;

  Kind kind = Kind::Constant;
  DataType type = DataType::Float32;
  Index element_size = 0;
  /// Earlier steps.
  std::array<int, 3> arguments = {kNone, kNone, kNone};
  /// The block of memory that may hold the result.
  int slot = 0;
  /// A later Store of this result, to whose place it may be written at once.
  int sink = kNone;

  alignas(std::int64_t) std::array<std::byte, sizeof(std::int64_t)> bits = {};
  int axis = 0;
  Place place;
  simd::BlockFunction vector = nullptr;
  ir::ScalarLoop scalar = nullptr;
};

struct Bytecode {
  /// At least two axes.
  Extents space;
  std::vector<Step> steps;
  int slot_count = 0;
};

/// Leaves out instructions that no store needs. A program without stores is a prologue, and stores its last
/// value to the exchange.
Bytecode compile(const Plan& plan, const fuse::ScalarProgram& program, DataType exchange_type);

}  // namespace kiln::cpu
