#include "ir/scalar_fn.h"

#include <algorithm>
#include <array>

namespace kiln::ir {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({
    "cast",    "quantize", "encode_float8", "decode_float8", "neg",   "abs",   "sign",
    "floor",   "ceil",     "round",         "sqrt",          "exp",   "expm1", "log",
    "log1p",   "sin",      "cos",           "tan",           "asin",  "acos",  "atan",
    "sinh",    "cosh",     "tanh",          "asinh",         "acosh", "atanh", "erf",
    "sigmoid", "gelu",     "gelu_tanh",     "is_nan",        "not",   "add",   "sub",
    "mul",     "div",      "rem",           "pow",           "min",   "max",   "and",
    "or",      "xor",      "shift_left",    "shift_right",   "equal", "less",  "less_equal",
    "select",
});
static_assert(kNames.size() == kScalarFnCount);

}  // namespace

std::string_view to_string(ScalarFn fn) { return kNames.at(static_cast<std::size_t>(fn)); }

std::optional<ScalarFn> parse_scalar_fn(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<ScalarFn>(found - kNames.begin());
}

}  // namespace kiln::ir
