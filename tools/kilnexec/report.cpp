#include "report.h"

#include <functional>
#include <span>

#include "console.h"
#include "io_formats.h"
#include "shapes.h"
#include "statistics.h"
#include "tensor_files.h"

namespace kilnexec {
namespace {

template <class Member>
Statistics statistics_of(std::span<const RunTimes> runs, Member member) {
  std::vector<double> samples;
  samples.reserve(runs.size());
  for (const RunTimes& run : runs) samples.push_back(std::invoke(member, run));
  return Statistics(std::move(samples));
}

}  // namespace

void print_trace(const Timings& timings, int runs_per_average) {
  info("Timing trace has {} queries over {:g} s", timings.runs.size(), timings.wall_ms / 1000);
  info("=== Trace details ===");
  info("Trace averages of {} runs:", runs_per_average);
  constexpr std::size_t kRowsAtEachEnd = 10;
  const auto length = static_cast<std::size_t>(runs_per_average);
  const std::size_t rows = timings.runs.size() / length;
  for (std::size_t row = 0; row < rows; ++row) {
    if (row == kRowsAtEachEnd && rows > 2 * kRowsAtEachEnd) {
      info("... {} more, which --exportTimes has run by run", rows - 2 * kRowsAtEachEnd);
      row = rows - kRowsAtEachEnd;
    }
    const auto mean = [runs = std::span(timings.runs).subspan(row * length, length)](auto member) {
      return statistics_of(runs, member).mean();
    };
    info("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)", length,
         mean(&RunTimes::compute), mean(&RunTimes::latency), mean(&RunTimes::enqueue));
  }
}

void print_summary(const Timings& timings, const std::vector<double>& percentiles) {
  const auto print_row = [&](const char* label, const Statistics& times) {
    std::string row = text("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", label,
                           times.min(), times.max(), times.mean(), times.median());
    for (const double percent : percentiles) {
      row += text(", percentile({:g}%) = {:g} ms", percent, times.percentile(percent));
    }
    info("{}", row);
  };
  const Statistics compute = statistics_of(timings.runs, &RunTimes::compute);
  const double seconds = timings.wall_ms / 1000;
  info("=== Performance summary ===");
  info("Throughput: {:.4f} qps", static_cast<double>(timings.runs.size()) / seconds);
  print_row("Latency", statistics_of(timings.runs, &RunTimes::latency));
  print_row("Enqueue Time", statistics_of(timings.runs, &RunTimes::enqueue));
  print_row("H2D Latency", statistics_of(timings.runs, &RunTimes::upload));
  print_row("GPU Compute Time", compute);
  print_row("D2H Latency", statistics_of(timings.runs, &RunTimes::download));
  info("Total Host Walltime: {:g} s", seconds);
  info("Total GPU Compute Time: {:g} s", compute.total() / 1000);

  constexpr double kSteadyVariation = 0.025;
  if (compute.variation() > kSteadyVariation) {
    warn("The compute time varies by {:.1f}% from run to run; the median is steadier than the mean",
         100 * compute.variation());
  }
}

void print_profile(const Profile& profile) {
  const double total = profile.total_ms();
  info("=== Profile ({} iterations) ===", profile.runs);
  info("{:>12}{:>12}{:>12}{:>9}   Layer", "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
  for (const LayerProfile& layer : profile.layers) {
    const Statistics times(layer.milliseconds);
    info("{:12.2f}{:12.4f}{:12.4f}{:9.1f}   {}", times.total(), times.mean(), times.median(),
         percentage(times.total(), total), layer.name);
  }
  info("{:12.2f}{:12.4f}{:>12}{:9.1f}   Total", total, total / profile.runs, "", 100.0);
}

void print_shape_ranges(const kiln::Engine& engine) {
  for (int profile = 0; profile < engine.profile_count(); ++profile) {
    for (const kiln::TensorInfo& input : logical_inputs(engine, profile)) {
      info("Model input {} (profile {}): min={}, opt={}, max={}", input.name, profile, shape_text(input.min),
           shape_text(input.opt), shape_text(input.max));
    }
  }
}

void print_memory_use(const kiln::Engine& engine, int profile) {
  const kiln::MemoryUse use = engine.memory_use(profile);
  info("Device memory: {:g} MiB of weights, {:g} MiB of activations, {:g} MiB of scratch",
       mebibytes(use.weights), mebibytes(use.activations), mebibytes(use.scratch));
}

void print_weights(const kiln::Engine& engine) {
  const kiln::TensorMap weights = engine.weights();
  info("=== Refittable Weights ===");
  for (const auto& [name, value] : weights)
    info("{}: {} {}", name, to_string(value.type()), shape_text(value.shape()));
}

void print_layers(const kiln::Engine& engine, int profile) {
  const auto described = [](const std::vector<kiln::LayerTensor>& tensors) {
    std::vector<std::string> descriptions;
    for (const kiln::LayerTensor& tensor : tensors) descriptions.push_back(tensor.description);
    return joined(descriptions);
  };
  info("=== Layer Information ===");
  for (const kiln::LayerInfo& layer : engine.layers(profile)) {
    info("Name: {}, LayerType: {}, Inputs: [{}], Outputs: [{}], TacticName: {}, Metadata: [{}]", layer.name,
         layer.kind, described(layer.inputs), described(layer.outputs), layer.tactic,
         joined(layer.source_nodes));
  }
}

void print_outputs(const std::vector<NamedTensor>& outputs) {
  info("Output Tensors:");
  for (const NamedTensor& output : outputs) {
    const kiln::Tensor value = output.logical();
    info("{}: ({})\n{}", output.name, shape_text(value.shape()), values_text(value, " "));
  }
}

}  // namespace kilnexec
