#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <new>

#include "console.h"
#include "dumps.h"
#include "engine_source.h"
#include "exports.h"
#include "help.h"
#include "inputs.h"
#include "inspection.h"
#include "kiln/plugin.h"
#include "option_checks.h"
#include "options.h"
#include "report.h"

namespace kilnexec {
namespace {

/// Hides the other GPUs, which works only until the driver has started.
void select_gpu(int number) {
  constexpr const char* kVariable = "CUDA_VISIBLE_DEVICES";
  std::string device = std::to_string(number);
  if (const char* visible = std::getenv(kVariable)) {
    const std::vector<std::string_view> devices = split(visible, ',');
    if (number >= std::ssize(devices)) reject("--device={}: {} is only '{}'", number, kVariable, visible);
    device = devices[static_cast<std::size_t>(number)];
  }
  setenv(kVariable, device.c_str(), 1);
  if (!kiln::has_gpu()) reject("--device={}: there is no such GPU", number);
}

void load_plugins(const std::vector<Argument>& libraries) {
  for (const auto& [flag, path] : libraries) {
    kiln::load_plugin_library(path);
    info("Loaded the plugin library {}", path);
    if (flag == "--setPluginsToSerialize")
      warn("{}: an engine holds no library, so '{}' must be loaded wherever the engine is", flag, path);
  }
}

void report_engine(const kiln::Engine& engine, const Options& options) {
  const int profile = options.shapes.used_profile;
  if (options.dump_shape_ranges) print_shape_ranges(engine);
  if (options.dump_memory) print_memory_use(engine, profile);
  if (options.dump_refit) print_weights(engine);
  if (options.dump_layer_info) print_layers(engine, profile);
  if (!options.export_layer_info.empty()) export_layers(engine, profile, options.export_layer_info);
}

std::list<Inference> set_up_streams(const kiln::Engine& engine, const std::vector<NamedTensor>& inputs,
                                    const Options& options) {
  std::list<Inference> inferences;
  for (int stream = 0; stream < options.streams; ++stream) {
    Inference& inference = inferences.emplace_back(engine, options.shapes.used_profile, inputs);
    inference.context().set_graph_replay(options.replay_graphs);
    if (options.allocation)
      info("Context {} has {:g} MiB of memory", stream,
           mebibytes(inference.lend_memory(*options.allocation)));
  }
  inferences.front().log_outputs();
  if (!engine.device().is_gpu()) info("On the CPU there are no transfers and no CUDA graphs");
  return inferences;
}

void report_timings(const Timings& timings, const Options& options) {
  print_trace(timings, options.runs_per_average);
  print_summary(timings, options.percentiles);
  if (!options.export_times.empty()) export_times(timings, options.export_times);
}

void report_tensors(const kiln::Engine& engine, Inference& inference, const Options& options) {
  if (options.dump_output) print_outputs(inference.tensors(Role::Output));
  if (!options.export_output.empty()) export_outputs(inference.tensors(Role::Output), options.export_output);
  if (options.dump_raw_bindings) dump_raw_bindings(inference, options);
  dump_debug_tensors(engine, inference, options);
}

void report_profile(Inference& inference, const Options& options) {
  if (!options.dump_profile && options.export_profile.empty()) return;
  const Profile profile = profile_layers(inference, options.timing);
  if (options.dump_profile) print_profile(profile);
  if (!options.export_profile.empty()) export_profile(profile, options.export_profile);
}

/// `inference` has run on the inputs of the first pair.
void check_accuracy(const kiln::Engine& engine, Inference& inference, const Options& options) {
  std::vector<std::string> inaccurate;
  for (const auto& [pair, files] : options.data) {
    if (pair != options.data.begin()->first) {
      inference.replace_inputs(make_inputs(engine, options.shapes, files.inputs));
      inference.enqueue();
    }
    const std::vector<NamedTensor> outputs = inference.tensors(Role::Output);
    const auto references = files.references.resolve(names_of(outputs), "output");
    std::ranges::move(inaccurate_outputs(outputs, references, pair, options.accuracy),
                      std::back_inserter(inaccurate));
  }
  if (!inaccurate.empty())
    reject("the loss is over --accuracyThreshold={:g} for {}", options.accuracy.threshold,
           joined(inaccurate));
}

void run_inference(const kiln::Engine& engine, const Options& options) {
  if (engine.lacks_weights())
    reject("the engine was saved without its weights; give them with --refitFromOnnx");
  debug_files(engine, options);
  const std::vector<NamedTensor> inputs =
      make_inputs(engine, options.shapes,
                  options.data.empty() ? PerTensor<std::string>() : options.data.begin()->second.inputs);
  std::list<Inference> inferences = set_up_streams(engine, inputs, options);
  report_timings(time_inference(inferences, options.timing), options);
  report_tensors(engine, inferences.front(), options);
  report_profile(inferences.front(), options);
  write_trace(engine, inputs, options);
  write_report(engine, &inputs, options);
  verify_engine(engine, inputs, options);
  if (options.has("--loadRefOutputs")) check_accuracy(engine, inferences.front(), options);
}

void run(const Options& options) {
  if (options.version_only) return print_plan_version(options.load_engine);
  if (options.device > 0 && options.may_open_gpu()) select_gpu(options.device);
  load_plugins(options.plugin_libraries);
  const kiln::Engine engine = prepare_engine(options);
  report_engine(engine, options);
  if (options.time_refit) time_refit(engine);
  if (options.time_deserialize) {
    time_deserialization(engine, options);
  } else if (!options.skip_inference) {
    if (engine.device().is_present() || options.save_engine.empty()) return run_inference(engine, options);
    refuse_checks(options, text("cannot run here: the engine is for {}", engine.device().description()));
    warn_of_run_flags(options);
    info("Skipped inference, as the engine is for {}", engine.device().description());
  }
  write_report(engine, nullptr, options);
}

/// The first and last lines of the output. Scripts look for them word for word, so they are those of the
/// trtexec whose flags these are.
void print_status(const char* status, const std::vector<std::string>& command) {
  std::puts(
      text("&&&& {} TensorRT.trtexec [TensorRT v101600] [b0] # {}", status, joined(command, " ")).c_str());
  std::fflush(stdout);
}

int run_command(const std::vector<std::string>& command) {
  const auto words = std::span(command).subspan(command.empty() ? 0 : 1);
  const auto has = [&](std::string_view flag) { return std::ranges::count(words, flag) > 0; };
  if (has("--help") || has("-h") || has("--version")) {
    std::fputs((has("--version") ? text("TensorKiln {}\n", kiln::version()) : help_text()).c_str(), stdout);
    return EXIT_SUCCESS;
  }
  print_status("RUNNING", command);
  try {
    info("This is kilnexec of TensorKiln {}, which takes the flags of TensorRT's trtexec", kiln::version());
    run(parse_options(words));
    print_status("PASSED", command);
    return EXIT_SUCCESS;
  } catch (const std::bad_alloc&) {
    write_log(kiln::Severity::Error, "out of host memory");
  } catch (const std::exception& error) {
    write_log(kiln::Severity::Error, error.what());
  }
  print_status("FAILED", command);
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace kilnexec

int main(int argc, char** argv) { return kilnexec::run_command({argv, argv + argc}); }
