#include "tune/size_limit.h"

#include <algorithm>
#include <utility>

#include "kiln/error.h"

namespace kiln::tune {

bool is_beyond_memory(const fuse::Problem& problem, const Bindings& sizes) {
  return std::ranges::any_of(problem.operands, [&](const fuse::Operand& operand) {
    try {
      return std::cmp_greater(operand.size.try_evaluate(sizes).value_or(0),
                              kMostTensorBytes / size_of(operand.type));
    } catch (const Error&) {
      return true;  // The size overflows.
    }
  });
}

std::vector<Tactic> bounded_shortlist(const Backend& backend, const fuse::Problem& problem,
                                      const Bindings& sizes) {
  if (is_beyond_memory(problem, sizes)) return {backend.plain_tactic(problem)};
  return backend.shortlist(problem, sizes);
}

}  // namespace kiln::tune
