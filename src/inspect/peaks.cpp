#include "inspect/peaks.h"

#include <algorithm>

#include "inspect/runner.h"
#include "ir/builder.h"
#include "support/element.h"
#include "support/error.h"
#include "support/log.h"
#include "support/memory.h"

namespace kiln::inspect {
namespace {

using Backend = std::shared_ptr<tune::Backend>;

/// The least time of the probe's last layer, since noise only ever adds.
double seconds_of(const ir::Graph& probe, const Backend& backend, BuildOptions options,
                  TensorMap inputs = {}) {
  constexpr double kSecondsPerProbe = 0.15;
  options.logger = {Severity::Error};
  options.disk_cache = DiskCacheOptions::off();
  Runner runner(engine::compile(probe, {}, backend, options), 0, std::move(inputs));
  return std::ranges::min(runner.time(kSecondsPerProbe).steps.back()) / 1000;
}

/// The faster of a map, which writes as much as it reads, and a sum, which only reads.
double measure_bandwidth(const Backend& backend) {
  // 256 MiB, which is beyond the caches.
  const Extents shape = {1 << 14, 1 << 12};
  const Tensor values = random_floats(shape, 0);
  double best = 0;
  for (const bool writes : {true, false}) {
    ir::Graph probe;
    ir::Builder builder(probe);
    ir::Value* x = probe.add_input("x", {DataType::Float32, to_shape(shape)});
    probe.add_output(
        "y", writes ? builder.map(ir::ScalarFn::Neg, {x}) : builder.reduce(ir::Reduction::Sum, x, {1}));
    const double seconds = seconds_of(probe, backend, {.optimization_level = 0}, {{"x", values}});
    best = std::max(best, static_cast<double>(values.byte_size()) * (writes ? 2 : 1) / seconds);
  }
  return best;
}

/// On the CPU the matrices grow until starting the product costs next to nothing, and their rows are no power
/// of two apart, which would crowd its caches. A GPU compiles for each size, so it gets one.
double measure_products(const Backend& backend, const Arithmetic& arithmetic) {
  constexpr double kLongSeconds = 0.01;
  double best = 0;
  for (const std::int64_t side : backend->is_gpu() ? Extents{4096} : Extents{384, 768, 1536, 3072}) {
    const double seconds =
        seconds_of(product_probe(arithmetic, side), backend, {.allow_tf32 = arithmetic.is_tf32});
    best = std::max(best, static_cast<double>(2 * side * side * side) / seconds);
    if (seconds > kLongSeconds) break;
  }
  return best;
}

}  // namespace

ir::Graph product_probe(const Arithmetic& arithmetic, std::int64_t side) {
  // Every bit of the operands should vary, as the power that a GPU draws limits its clock.
  constexpr float kByteRange = 127;
  ir::Graph probe;
  ir::Builder builder(probe);
  ir::Value* x = probe.add_input("x", {DataType::Float32, {side, side}});
  x = is_quantized(arithmetic.left)
          ? builder.quantize(builder.map(ir::ScalarFn::Mul, x, kByteRange), arithmetic.left)
          : builder.cast(x, arithmetic.left);
  const Tensor weights = random_floats({side, side}, 1, is_quantized(arithmetic.right) ? kByteRange : 1);
  probe.add_output("y",
                   builder.add(ir::MatMul{}, {x, builder.constant(weights.converted(arithmetic.right))}));
  return probe;
}

Peaks measure_peaks(const Backend& backend, const std::set<Arithmetic>& arithmetics, const Logger& logger) {
  const auto attempt = [&](const std::string& what, const auto& measure) {
    try {
      reporting_lack_of_memory(measure);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Internal) throw;
      log(logger, Severity::Warning, "the report lacks the device's peak for {}: {}", what, error.what());
    }
  };
  Peaks peaks;
  attempt("memory", [&] { peaks.bytes_per_second = measure_bandwidth(backend); });
  for (const Arithmetic& arithmetic : arithmetics) {
    attempt(to_string(arithmetic),
            [&] { peaks.operations_per_second.emplace(arithmetic, measure_products(backend, arithmetic)); });
  }
  return peaks;
}

}  // namespace kiln::inspect
