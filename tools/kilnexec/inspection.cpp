#include "inspection.h"

#include <filesystem>

#include "console.h"
#include "kiln/inspect.h"
#include "tensor_files.h"

namespace kilnexec {
namespace {

kiln::TensorMap by_name(const std::vector<NamedTensor>& inputs) {
  kiln::TensorMap tensors;
  for (const NamedTensor& input : inputs) tensors.emplace(input.name, input.stored);
  return tensors;
}

void print_layer_errors(const kiln::Verification& result) {
  const auto cell = [](std::optional<double> error) { return error ? text("{:.2e}", *error) : "-"; };
  info("{:>10}{:>10}   Layer", "Drift", "Kernel");
  for (const kiln::Verification::Layer& layer : result.layers)
    info("{:>10}{:>10}   {}", cell(layer.drift), cell(layer.kernel_error), layer.name);
}

}  // namespace

void write_report(const kiln::Engine& engine, const std::vector<NamedTensor>* inputs,
                  const Options& options) {
  if (options.report.empty()) return;
  const std::filesystem::path model = options.builds() ? options.onnx : options.load_engine;
  write_file(options.report,
             {kiln::report(engine, {.inputs = inputs != nullptr ? by_name(*inputs) : kiln::TensorMap(),
                                    .profile = options.shapes.used_profile,
                                    .timed = inputs != nullptr,
                                    .title = model.filename(),
                                    .logger = {kiln::Severity::Warning, write_log}})});
  info("Wrote the report to {}", options.report);
}

void write_trace(const kiln::Engine& engine, const std::vector<NamedTensor>& inputs, const Options& options) {
  if (options.export_trace.empty()) return;
  const std::vector<std::byte> trace = kiln::trace(engine, {by_name(inputs), options.shapes.used_profile});
  write_file(options.export_trace, {{reinterpret_cast<const char*>(trace.data()), trace.size()}});
}

void verify_engine(const kiln::Engine& engine, const std::vector<NamedTensor>& inputs,
                   const Options& options) {
  if (!options.verifies) return;
  info("=== Verification ===");
  const kiln::Verification result =
      kiln::verify(engine, {by_name(inputs), options.shapes.used_profile, options.verify_tolerance});
  if (options.verbose || !result.passed) print_layer_errors(result);
  for (const kiln::Verification::Layer& layer : result.layers) {
    if (layer.is_ill_conditioned) {
      info(
          "The kernel of '{}' is allowed an error of {:.3g}, as rounding its inputs moves the reference that "
          "far",
          layer.name, layer.kernel_tolerance);
    }
    if (!layer.has_wrong_kernel()) continue;
    warn(
        "The kernel of '{}' differs from the reference by {:.3g} on the same inputs, where {:.3g} is allowed",
        layer.name, *layer.kernel_error, layer.kernel_tolerance);
  }
  for (const auto& [name, error] : result.outputs) info("Output {}: error {:.3g}", name, error);
  if (!result.passed) reject("--verify: {}", result.explanation);
  info("Every output agrees with the reference, at a tolerance of {:g}", result.tolerance);
}

}  // namespace kilnexec
