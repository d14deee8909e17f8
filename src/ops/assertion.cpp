#include "ops/sizes.h"
#include "ops/table.h"

namespace kiln::ops {
namespace {

// (x, condition) -> x. Passing a tensor on is what keeps the check among the layers that the outputs need.
Items assert_sizes(const Call& call) {
  const std::optional<Shape> conditions = known_sizes(call.input(1));
  if (!conditions) unsupported("the condition of Assert must follow from constants and shapes");
  const std::string message = call.has("message") ? call.text("message") : "an assertion failed";
  for (const Dim& holds : *conditions) call.emitter().require_less_equal(1, holds, message);
  return {call.item(0)};
}

}  // namespace

Operators assertion_operators() {
  static constexpr Operator kOperators[] = {{"Assert", assert_sizes, 2, "message"}};
  return kOperators;
}

}  // namespace kiln::ops
