#pragma once

// What a problem asks of a device, whatever its tactic.

#include <optional>
#include <string>

#include "fuse/problem.h"

namespace kiln::inspect {

/// The operands of a product, which decide how fast a device can multiply.
struct Arithmetic {
  DataType left = DataType::Float32;
  DataType right = DataType::Float32;
  bool is_tf32 = false;

  auto operator<=>(const Arithmetic&) const = default;
};

/// "float16", "tf32", "uint8 x int8".
std::string to_string(const Arithmetic& arithmetic);

/// That of its first product, if it has one.
std::optional<Arithmetic> arithmetic_of(const fuse::Problem& problem);

/// The multiplications and additions of its products, by their definitions.
double operations_of(const fuse::Problem& problem, const Bindings& sizes);

/// The least that it can move: each element that it uses of its buffers, once.
double bytes_of(const fuse::Problem& problem, const Bindings& sizes);

}  // namespace kiln::inspect
