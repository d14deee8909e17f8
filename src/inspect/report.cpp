// The page draws itself from the JSON that is written here.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "inspect/page.h"
#include "inspect/peaks.h"
#include "inspect/survey.h"
#include "kiln/inspect.h"
#include "support/format.h"
#include "support/memory.h"
#include "support/text.h"

namespace kiln {
namespace inspect {
namespace {

using Json = nlohmann::json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

Json describe(std::span<const Survey::Use> uses) {
  Json list = Json::array();
  for (const Survey::Use& use : uses) list.push_back({{"tensor", use.tensor}, {"access", use.access}});
  return list;
}

/// The least time that the roofs allow, and which of them says so. Null unless both are known.
Json describe_roof(const Survey::Step& step, const Peaks& peaks) {
  if (step.bytes == 0 || !peaks.bytes_per_second) return {};
  if (step.arithmetic && !peaks.operations_per_second.contains(*step.arithmetic)) return {};
  const double moving = step.bytes / *peaks.bytes_per_second;
  const double computing =
      step.arithmetic ? step.operations / peaks.operations_per_second.at(*step.arithmetic) : 0;
  return {{"ms", 1000 * std::max(moving, computing)}, {"bound", computing > moving ? "compute" : "memory"}};
}

/// A product has that of its arithmetic, unless its weights are packed, and any other step its first
/// result's.
std::string precision_of(const LayerInfo& info, const Survey::Step& step, const Survey& survey) {
  if (step.arithmetic) {
    const std::string name = to_string(*step.arithmetic);
    return info.kind == ir::name_of(ir::PackedMatMul{}) ? kiln::format("{} x {}", name, info.precision)
                                                        : name;
  }
  return step.writes.empty()
             ? ""
             : std::string(to_string(survey.tensors[step.writes.front().tensor].type.element));
}

Json describe_layer(const LayerInfo& info, const Survey::Step& step, const Survey& survey) {
  Json sources = Json::array();
  for (const std::string& source : info.source_nodes) sources.push_back(as_utf8(source));
  return {{"name", as_utf8(info.name)},
          {"kind", info.kind},
          {"tactic", as_utf8(step.tactic)},
          {"precision", precision_of(info, step, survey)},
          {"arithmetic", step.arithmetic ? Json(to_string(*step.arithmetic)) : Json()},
          {"layout", step.layout},
          {"sources", std::move(sources)},
          {"reads", describe(step.reads)},
          {"writes", describe(step.writes)},
          {"parent", or_null(step.parent)},
          {"launches", step.launches},
          {"operations", step.operations},
          {"bytes", step.bytes},
          {"unfused", info.unfused_reason},
          {"unchained", info.unchained_reason},
          {"float32", info.float32_reason},
          {"unquantized", as_utf8(info.unquantized_reason)}};
}

Json describe_engine(const Engine& engine, const Survey& survey, const ReportOptions& options) {
  const std::vector<LayerInfo> layers = engine.layers(options.profile);
  Json data = {{"title", as_utf8(options.title)},
               {"version", version()},
               {"device", as_utf8(engine.device().description())},
               {"profile", options.profile},
               {"weightBytes", Engine::Impl::of(engine).profile(options.profile).weight_bytes()},
               {"layers", Json::array()},
               {"tensors", Json::array()},
               {"blocks", Json::array()}};
  for (std::size_t i = 0; i < survey.steps.size(); ++i)
    data["layers"].push_back(describe_layer(layers[i], survey.steps[i], survey));
  for (const Survey::Tensor& tensor : survey.tensors) {
    data["tensors"].push_back({{"name", as_utf8(tensor.name)},
                               {"type", as_utf8(ir::to_string(tensor.type))},
                               {"bytes", tensor.bytes},
                               {"home", tensor.home}});
  }
  for (const Survey::Block& block : survey.blocks) {
    data["blocks"].push_back({{"tensor", or_null(block.tensor)},
                              {"offset", block.offset},
                              {"bytes", block.bytes},
                              {"first", block.first_step},
                              {"last", block.last_step}});
  }
  return data;
}

void add_times(Json& data, const Survey& survey, const Runner::Samples& samples, const Peaks& peaks) {
  Json rates = Json::object();
  for (const auto& [arithmetic, rate] : peaks.operations_per_second) rates[to_string(arithmetic)] = rate;
  data["timing"] = {{"ms", median(samples.inferences)},
                    {"rounds", samples.inferences.size()},
                    {"bytesPerSecond", or_null(peaks.bytes_per_second)},
                    {"operationsPerSecond", std::move(rates)}};
  for (std::size_t i = 0; i < survey.steps.size(); ++i) {
    if (survey.steps[i].launches == 0) continue;
    data["layers"][i]["ms"] = median(samples.steps[i]);
    data["layers"][i]["roof"] = describe_roof(survey.steps[i], peaks);
  }
}

Json measure(const Engine& engine, const ReportOptions& options) {
  constexpr double kSecondsOfTiming = 0.5;
  std::optional<Runner> runner(std::in_place, engine, options.profile, options.inputs);
  const Survey found = survey(engine, options.profile, &*runner);
  const Runner::Samples samples = runner->time(kSecondsOfTiming);
  // The probes may need its memory.
  runner.reset();

  std::set<Arithmetic> arithmetics;
  for (const Survey::Step& step : found.steps) {
    if (step.arithmetic && step.launches > 0) arithmetics.insert(*step.arithmetic);
  }
  Json data = describe_engine(engine, found, options);
  add_times(data, found, samples,
            measure_peaks(Engine::Impl::of(engine).backend, arithmetics, options.logger));
  return data;
}

/// Only a "<" can end a script element or change how it is parsed, and JSON has one only within a string.
std::string as_script_text(const Json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', true, Json::error_handler_t::replace)) {
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return text;
}

}  // namespace
}  // namespace inspect

std::string report(const Engine& engine, const ReportOptions& options) {
  using namespace inspect;
  return reporting_lack_of_memory([&] {
    const bool runs = options.timed && engine.device().is_present() && !engine.lacks_weights();
    const Json data = runs ? measure(engine, options)
                           : describe_engine(engine, survey(engine, options.profile, nullptr), options);
    std::string page(page_template());
    page.replace(page.find(kDataMark), kDataMark.size(), as_script_text(data));
    return page;
  });
}

}  // namespace kiln
