#include "ops/interpolation.h"

#include <cmath>

#include "support/element.h"

namespace kiln::ops {

Expr linear_weight(Expr distance) { return maximum(1 - map(Fn::Abs, distance), 0); }

Expr cubic_weight(Expr distance, double a) {
  const Expr d = map(Fn::Abs, distance);
  const Expr near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Expr far = (((d - 5) * d + 8) * d - 4) * a;
  const Expr beyond_one = select(less(d, 2), far, 0);
  return select(less_equal(d, 1), near, beyond_one);
}

Expr saturating_cast(Expr x, DataType to) {
  if (is_float(to)) return cast(x, to);
  if (is_float(x.type()) && is_byte_integer(to)) return x.emitter().add(ir::Map{Fn::Quantize, to}, {x});
  const int bits = 8 * static_cast<int>(size_of(to));
  const double limit = std::ldexp(1.0, is_signed_integer(to) ? bits - 1 : bits);
  x = cast(x, bits > 16 || x.type() == DataType::Float64 ? DataType::Float64 : DataType::Float32);
  return cast(clamp(map(Fn::Round, x), is_signed_integer(to) ? -limit : 0.0, limit - 1), to);
}

}  // namespace kiln::ops
