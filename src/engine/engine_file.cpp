#include "engine/engine_file.h"

#include <algorithm>
#include <array>

#include "engine/stored_decision.h"
#include "engine/stored_graph.h"
#include "support/error.h"

namespace kiln::engine {
namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

/// In the order of Precision.
constexpr std::array<std::string_view, 3> kPrecisionNames = {"float32", "float16", "bfloat16"};

Offset<Tables<stored::DeviceDecisions>> write_decisions(const tune::Decisions& decisions,
                                                        FlatBufferBuilder& builder) {
  std::vector<Offset<stored::DeviceDecisions>> devices;
  for (const auto& [fingerprint, by_problem] : decisions.by_device()) {
    std::vector<Offset<stored::Decision>> written;
    for (const auto& [key, decision] : by_problem) written.push_back(write_decision(key, decision, builder));
    const auto device = builder.CreateSharedString(fingerprint);
    devices.push_back(stored::CreateDeviceDecisions(builder, device, builder.CreateVector(written)));
  }
  return builder.CreateVector(devices);
}

tune::Decisions read_decisions(const Tables<stored::DeviceDecisions>& devices) {
  tune::Decisions decisions;
  for (const stored::DeviceDecisions* device : devices) {
    for (const stored::Decision* decision : *device->decisions()) {
      decisions.set(device->fingerprint()->str(), decision->problem()->str(), read_decision(*decision));
    }
  }
  return decisions;
}

Offset<Tables<stored::Code>> write_code(const tune::CodeCache& code, FlatBufferBuilder& builder,
                                        ContainerWriter& container) {
  std::vector<Offset<stored::Code>> written;
  for (const auto& [key, bytes] : code) {
    written.push_back(
        stored::CreateCode(builder, builder.CreateSharedString(key), container.add_section(bytes)));
  }
  return builder.CreateVector(written);
}

const stored::Engine& verified(Bytes metadata) {
  // Two levels for each level of regions. Every table takes some bytes, so more visits than that mean
  // sharing.
  constexpr flatbuffers::uoffset_t kMostDepth = 256;
  if (metadata.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail_damaged("its metadata is too large");
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(metadata.data()), metadata.size(),
                                 kMostDepth, static_cast<flatbuffers::uoffset_t>(metadata.size()));
  if (!stored::VerifyEngineBuffer(verifier)) fail_damaged("its metadata is malformed");
  return *stored::GetEngine(metadata.data());
}

Precision read_precision(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found == kPrecisionNames.end()) {
    fail(ErrorKind::Unsupported,
         "the engine uses the precision '{}', which this release does not know; upgrade TensorKiln", name);
  }
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

Offset<Tables<stored::Profile>> write_profiles(std::span<const Profile> profiles, FlatBufferBuilder& builder,
                                               ContainerWriter& container, bool strips) {
  const NodeFilter is_cooked = [](const ir::Node& node) { return !node.as<ir::Constant>()->is_fixed(); };
  std::vector<Offset<stored::Profile>> written;
  for (const Profile& profile : profiles) {
    const WrittenGraph graph = write_graph(profile.graph, builder, container, strips ? is_cooked : nullptr);
    written.push_back(stored::CreateProfile(builder, graph.symbols, graph.graph,
                                            write_integers(profile.preferred_sizes, builder),
                                            profile.specialises));
  }
  return builder.CreateVector(written);
}

Profile read_profile(const stored::Profile& source, std::span<const SharedBytes> sections) {
  Profile profile{read_graph(source, sections), read_integers(*source.preferred_sizes()),
                  source.specialises()};
  for (const ir::Value* input : profile.graph.inputs()) {
    for (const Dim& dim : input->shape()) {
      const std::optional<std::int64_t> size = dim.try_evaluate(profile.preferred_sizes);
      if (size && *size >= dim.bounds().min && *size <= dim.bounds().max) continue;
      fail_damaged(kiln::format("input '{}' has no valid size to tune for", input->name));
    }
  }
  return profile;
}

Offset<stored::Origin> write_origin(const Origin& origin, FlatBufferBuilder& builder,
                                    ContainerWriter& container, bool strips) {
  const NodeFilter is_weight = [](const ir::Node& node) { return !node.result()->name.empty(); };
  const auto recipes = write_graph(origin.recipes, builder, container, strips ? is_weight : nullptr).graph;
  std::vector<Offset<stored::Part>> parts;
  for (const auto& [part, hash] : origin.outline) {
    const auto description = builder.CreateString(part);
    parts.push_back(stored::CreatePart(builder, description, builder.CreateString(hash)));
  }
  return stored::CreateOrigin(builder, recipes, builder.CreateVector(parts));
}

Origin read_origin(const stored::Origin& source, std::span<const SharedBytes> sections) {
  Origin origin{read_graph(*source.recipes(), sections)};
  for (const stored::Part* part : *source.outline())
    origin.outline[part->description()->str()] = part->digest()->str();
  return origin;
}

Offset<Tables<stored::Note>> write_notes(const Metadata& metadata, FlatBufferBuilder& builder) {
  std::vector<Offset<stored::Note>> notes;
  for (const auto& [key, text] : metadata) {
    const auto written_key = builder.CreateString(key);
    notes.push_back(stored::CreateNote(builder, written_key, builder.CreateString(text)));
  }
  return builder.CreateVector(notes);
}

Metadata read_notes(const Tables<stored::Note>* notes) {
  Metadata texts;
  if (notes == nullptr) return texts;
  for (const stored::Note* note : *notes) texts[note->key()->str()] = note->text()->str();
  return texts;
}

}  // namespace

void write_engine(const Blueprint& blueprint, const tune::CodeCache& code, const SaveOptions& options,
                  const std::function<void(std::span<const Bytes>)>& write, const Restore& restore) {
  if (options.strip_weights && !blueprint.origin)
    fail(ErrorKind::InvalidArgument, "only a refittable engine can be saved without its weights");
  const bool strips = options.strip_weights || blueprint.lacks_weights;
  FlatBufferBuilder builder;
  ContainerWriter container(restore);
  const auto profiles = write_profiles(blueprint.profiles, builder, container, strips);
  const std::string_view precision_name = kPrecisionNames[static_cast<std::size_t>(blueprint.precision)];
  const auto precision = builder.CreateString(precision_name.data(), precision_name.size());
  const auto devices = write_decisions(blueprint.decisions, builder);
  const auto code_index = write_code(code, builder, container);
  Offset<stored::Origin> origin;
  if (blueprint.origin) origin = write_origin(*blueprint.origin, builder, container, strips);
  const auto float32_layers = builder.CreateVectorOfStrings(
      std::vector<std::string>(blueprint.float32_layers.begin(), blueprint.float32_layers.end()));
  const auto notes = write_notes(blueprint.metadata, builder);
  const auto reasons = write_notes(blueprint.unquantized_reasons, builder);
  std::vector<stored::Section> sections;
  for (const Section& each : container.sections())
    sections.emplace_back(each.offset, each.size, each.checksum);
  builder.Finish(stored::CreateEngine(
      builder, builder.CreateVectorOfStructs(sections), profiles, precision, blueprint.allow_tf32, devices,
      code_index, origin, blueprint.workspace_limit, float32_layers, notes, strips, blueprint.uses_sparsity,
      blueprint.wants_quantization, reasons, blueprint.max_aux_streams));
  write(container.finish(std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()))));
}

Blueprint read_engine(Bytes file, std::shared_ptr<const void> owner) {
  const ContainerReader container(file, std::move(owner));
  const stored::Engine& engine = verified(container.metadata());
  std::vector<Section> table;
  for (const stored::Section* each : *aligned(engine.sections())) {
    table.push_back({each->offset(), each->size(), each->checksum()});
  }
  const std::vector<SharedBytes> sections = container.read(table);

  Blueprint blueprint{.precision = read_precision(engine.precision()->string_view()),
                      .allow_tf32 = engine.allow_tf32(),
                      .uses_sparsity = engine.uses_sparsity(),
                      .wants_quantization = engine.is_quantized(),
                      .unquantized_reasons = read_notes(engine.unquantized_reasons()),
                      .workspace_limit = engine.workspace_limit(),
                      .max_aux_streams = engine.max_aux_streams(),
                      .metadata = read_notes(engine.notes()),
                      .lacks_weights = engine.lacks_weights(),
                      .decisions = read_decisions(*engine.devices())};
  for (const stored::Profile* profile : *engine.profiles())
    blueprint.profiles.push_back(read_profile(*profile, sections));
  if (blueprint.profiles.empty()) fail_damaged("it has no profile");
  if (engine.origin() != nullptr) blueprint.origin = read_origin(*engine.origin(), sections);
  if (engine.float32_layers() != nullptr) {
    for (const flatbuffers::String* name : *engine.float32_layers())
      blueprint.float32_layers.insert(name->str());
  }
  for (const stored::Code* code : *engine.code()) {
    const Bytes bytes = section_at(sections, code->section()).bytes;
    blueprint.code[code->digest()->str()].assign(bytes.begin(), bytes.end());
  }
  return blueprint;
}

}  // namespace kiln::engine
