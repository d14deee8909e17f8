// Perfetto's own format: a sequence of packets that describe tracks and put events on them.

#include <cmath>
#include <protozero/pbf_writer.hpp>

#include "engine/layer_timer.h"
#include "inspect/survey.h"
#include "kiln/inspect.h"
#include "support/format.h"
#include "support/memory.h"
#include "support/text.h"

namespace kiln {
namespace inspect {
namespace {

using protozero::pbf_writer;

// The field numbers and values of perfetto_trace.proto.
constexpr int kTracePacket = 1;
namespace packet {
constexpr int kTimestamp = 8, kSequenceId = 10, kTrackEvent = 11, kTrackDescriptor = 60;
}
namespace descriptor {
constexpr int kUuid = 1, kName = 2;
}
namespace event {
constexpr int kAnnotation = 4, kType = 9, kTrackUuid = 11, kCategory = 22, kName = 23;
constexpr int kSliceBegin = 1, kSliceEnd = 2;
}  // namespace event
namespace annotation {
constexpr int kText = 6, kName = 10;
}

using Annotations = std::vector<std::pair<std::string, std::string>>;

/// A trace of one track, on which slices nest.
class TraceWriter {
 public:
  explicit TraceWriter(const std::string& track_name) {
    pbf_writer packet(trace_, kTracePacket);
    packet.add_uint32(packet::kSequenceId, kSequence);
    pbf_writer track(packet, packet::kTrackDescriptor);
    track.add_uint64(descriptor::kUuid, kTrack);
    track.add_string(descriptor::kName, as_utf8(track_name));
  }

  void begin(double milliseconds, const std::string& name, const std::string& category,
             const Annotations& notes) {
    add_event(milliseconds, event::kSliceBegin, [&](pbf_writer& slice) {
      slice.add_string(event::kName, as_utf8(name));
      slice.add_string(event::kCategory, category);
      for (const auto& [key, text] : notes) {
        if (text.empty()) continue;
        pbf_writer note(slice, event::kAnnotation);
        note.add_string(annotation::kName, key);
        note.add_string(annotation::kText, as_utf8(text));
      }
    });
  }

  /// Of the innermost slice.
  void end(double milliseconds) {
    add_event(milliseconds, event::kSliceEnd, [](pbf_writer&) {});
  }

  std::vector<std::byte> bytes() const {
    const auto all = std::as_bytes(std::span(buffer_));
    return {all.begin(), all.end()};
  }

 private:
  static constexpr std::uint32_t kSequence = 1;
  static constexpr std::uint64_t kTrack = 1;

  template <class Fill>
  void add_event(double milliseconds, int type, const Fill& fill) {
    pbf_writer packet(trace_, kTracePacket);
    packet.add_uint64(packet::kTimestamp, static_cast<std::uint64_t>(std::llround(milliseconds * 1e6)));
    packet.add_uint32(packet::kSequenceId, kSequence);
    pbf_writer slice(packet, packet::kTrackEvent);
    slice.add_enum(event::kType, type);
    slice.add_uint64(event::kTrackUuid, kTrack);
    fill(slice);
  }

  std::string buffer_;
  pbf_writer trace_{buffer_};
};

Annotations annotations_of(const LayerInfo& info, const Survey::Step& step, const Survey& survey) {
  const auto types_of = [&](const std::vector<Survey::Use>& uses) {
    std::vector<ir::TensorType> types;
    for (const Survey::Use& use : uses) types.push_back(survey.tensors[use.tensor].type);
    return join(types, ", ");
  };
  return {{"tactic", step.tactic},
          {"nodes", join(info.source_nodes, ", ")},
          {"inputs", types_of(step.reads)},
          {"outputs", types_of(step.writes)}};
}

std::vector<std::byte> write_trace(const Engine& engine, const TensorMap& inputs, int profile) {
  constexpr int kInferences = 5;
  Runner runner(engine, profile, inputs);
  const Survey found = survey(engine, profile, &runner);
  runner.warm_up();
  engine::LayerTimer timer;
  std::vector<std::vector<engine::StepTime>> inferences;
  for (int count = 0; count < kInferences; ++count) {
    // As in Runner::time.
    if (engine.device().is_gpu()) runner.run();
    runner.run(&timer);
    inferences.push_back(timer.take());
  }

  const std::vector<LayerInfo>& layers = Engine::Impl::of(engine).profile(profile).steps;
  TraceWriter writer(engine.device().description());
  for (const std::vector<engine::StepTime>& times : inferences) {
    if (times.empty()) continue;
    writer.begin(times.front().start, "Inference", "inference", {});
    for (const auto& [step, start, milliseconds] : times) {
      writer.begin(start, layers[step].name, layers[step].kind,
                   annotations_of(layers[step], found.steps[step], found));
      writer.end(start + milliseconds);
    }
    writer.end(times.back().start + times.back().milliseconds);
  }
  return writer.bytes();
}

}  // namespace
}  // namespace inspect

std::vector<std::byte> trace(const Engine& engine, const TraceOptions& options) {
  return reporting_lack_of_memory(
      [&] { return inspect::write_trace(engine, options.inputs, options.profile); });
}

}  // namespace kiln
