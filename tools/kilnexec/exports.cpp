#include "exports.h"

#include <nlohmann/json.hpp>

#include "console.h"
#include "debug_tensors.h"
#include "run/tensor_json.h"
#include "shapes.h"
#include "statistics.h"
#include "tensor_files.h"

namespace kilnexec {
namespace {

using kiln::trt::describe_tensors;
using Json = nlohmann::ordered_json;

/// Names come from the model, and need not be valid UTF-8.
std::string to_text(const Json& json) { return json.dump(1, ' ', false, Json::error_handler_t::replace); }

void write_json(const std::string& path, const Json& json) { write_file(path, {to_text(json), "\n"}); }

Json number_or_text(double value) { return std::isfinite(value) ? Json(value) : Json(text("{}", value)); }

Json summarise(const kiln::Tensor& tensor) {
  if (tensor.size() == 0) return Json::object();
  const kiln::Tensor wide = tensor.converted(kiln::DataType::Float64);
  double least = INFINITY;
  double most = -INFINITY;
  double sum = 0;
  for (const double value : wide.values<double>()) {
    least = std::fmin(least, value);
    most = std::fmax(most, value);
    sum += value;
  }
  return {{"min", number_or_text(least)},
          {"max", number_or_text(most)},
          {"avg", number_or_text(sum / static_cast<double>(wide.size()))}};
}

}  // namespace

void export_times(const Timings& timings, const std::string& path) {
  Json runs = Json::array();
  for (const RunTimes& run : timings.runs) {
    runs.push_back({{"startEnqMs", run.enqueue_start},
                    {"endEnqMs", run.enqueue_start + run.enqueue},
                    {"startH2dMs", run.upload_start},
                    {"endH2dMs", run.upload_start + run.upload},
                    {"startComputeMs", run.compute_start},
                    {"endComputeMs", run.compute_start + run.compute},
                    {"startD2hMs", run.download_start},
                    {"endD2hMs", run.download_start + run.download},
                    {"h2dMs", run.upload},
                    {"computeMs", run.compute},
                    {"d2hMs", run.download},
                    {"latencyMs", run.latency()}});
  }
  write_json(path, runs);
}

void export_profile(const Profile& profile, const std::string& path) {
  const double total = profile.total_ms();
  Json rows = Json::array();
  rows.push_back({{"count", profile.runs}});
  for (const LayerProfile& layer : profile.layers) {
    const Statistics times(layer.milliseconds);
    rows.push_back({{"name", layer.name},
                    {"timeMs", times.total()},
                    {"averageMs", times.mean()},
                    {"medianMs", times.median()},
                    {"percentage", percentage(times.total(), total)}});
  }
  write_json(path, rows);
}

void export_layers(const kiln::Engine& engine, int profile, const std::string& path) {
  Json layers = Json::array();
  for (const kiln::LayerInfo& layer : engine.layers(profile)) {
    layers.push_back({{"Name", layer.name},
                      {"LayerType", layer.kind},
                      {"Inputs", describe_tensors(layer.inputs, layer.name + " input")},
                      {"Outputs", describe_tensors(layer.outputs, layer.name + " output")},
                      {"TacticName", layer.tactic},
                      {"StreamId", 0},
                      {"Metadata", joined(layer.source_nodes)}});
  }
  std::vector<std::string> bindings = names_of(engine.inputs());
  for (const kiln::TensorInfo& output : engine.outputs()) {
    if (!is_only_for_debugging(engine.metadata(), output.name)) bindings.push_back(output.name);
  }
  write_json(path, {{"Layers", layers}, {"Bindings", bindings}});
}

void export_outputs(const std::vector<NamedTensor>& outputs, const std::string& path) {
  std::vector<std::string> entries;
  for (const NamedTensor& output : outputs) {
    const kiln::Tensor value = output.logical();
    entries.push_back(text(R"( {{"name": {}, "dimensions": "{}", "values": [{}]}})", to_text(output.name),
                           shape_text(value.shape()), values_text(value, ", ")));
  }
  write_file(path, {"[\n", joined(entries, ",\n"), "\n]\n"});
}

void export_tensor_summary(const std::vector<NamedTensor>& tensors, const std::string& path) {
  Json rows = Json::array();
  for (const NamedTensor& tensor : tensors) {
    const kiln::Tensor value = tensor.logical();
    rows.push_back({{"name", tensor.name},
                    {"shape", value.shape()},
                    {"type", to_string(value.type())},
                    {"statistics", summarise(value)}});
  }
  write_json(path, {{"tensors", rows}});
}

}  // namespace kilnexec
