#pragma once

// The roofs of the roofline. They are the speeds of small engines that do nothing else, so every back end has
// them, and they are those of the device as it is: with its clocks, its threads and its other users.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "inspect/workload.h"
#include "ir/graph.h"
#include "tune/backend.h"

namespace kiln::inspect {

struct Peaks {
  std::optional<double> bytes_per_second;
  std::map<Arithmetic, double> operations_per_second;
};

/// A product of two square matrices, of which the second is constant.
ir::Graph product_probe(const Arithmetic& arithmetic, std::int64_t side);

/// What cannot be measured, for lack of memory or of a compiler, is left out with a warning.
Peaks measure_peaks(const std::shared_ptr<tune::Backend>& backend, const std::set<Arithmetic>& arithmetics,
                    const Logger& logger);

}  // namespace kiln::inspect
