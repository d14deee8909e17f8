// A network's boundary: the types, formats and ranges of its inputs and outputs.

#include "translate/translate.h"

#include <algorithm>
#include <cmath>

#include "notes.h"
#include "parse/constants.h"
#include "translate/translator.h"

namespace kiln::trt {
namespace {

ShapeRange to_range(const IOptimizationProfile::Ranges::mapped_type& given) {
  using enum OptProfileSelector;
  return {given.at(kMIN), given.at(kOPT), given.at(kMAX)};
}

std::vector<InputShapes> given_ranges(const Definition& definition, const BuilderSettings& settings) {
  std::vector<InputShapes> profiles(std::max(settings.getNbOptimizationProfiles(), 1));
  for (int index = 0; index < settings.getNbOptimizationProfiles(); ++index) {
    const IOptimizationProfile& profile = settings.profile(index);
    if (definition.has_implicit_batch()) reject("an optimization profile needs an explicit batch");
    if (!profile.isValid()) reject("profile {} lacks a kMIN, kOPT or kMAX, or they are out of order", index);
    for (const auto& [name, shapes] : profile.shapes()) profiles[index][name] = to_range(shapes);
  }
  if (!definition.has_implicit_batch()) return profiles;
  for (const ITensor* input : definition.inputs) {
    if (input->state().is_broadcast) continue;
    Extents shape = definition.probe().facts(*input).shape;
    shape.front() = definition.builder.getMaxBatchSize();
    if (std::ranges::count(shape, -1) > 0)
      reject("the dynamic input '{}' needs an explicit batch", input->getName());
    (profiles.front()[input->getName()] = ShapeRange::fixed(shape)).min.front() = 1;
  }
  return profiles;
}

/// Ranges that cover every profile, for which plugins are configured.
InputShapes covering(const std::vector<InputShapes>& profiles) {
  InputShapes all = profiles.front();
  for (const InputShapes& profile : profiles) {
    std::erase_if(all, [&](const auto& entry) {
      return !profile.contains(entry.first) || profile.at(entry.first).max.size() != entry.second.max.size();
    });
    for (auto& [name, range] : all) {
      std::ranges::transform(range.min, profile.at(name).min, range.min.begin(), std::ranges::min);
      std::ranges::transform(range.max, profile.at(name).max, range.max.begin(), std::ranges::max);
    }
  }
  return all;
}

Layout choose_layout(const ITensor& tensor) {
  for (int format = 0; format < EnumMax<TensorFormat>(); ++format) {
    const std::optional<Layout> layout = to_layout(static_cast<TensorFormat>(format));
    if (layout && (tensor.getAllowedFormats() & kilnBit(format)) != 0) return *layout;
  }
  refuse("'{}' allows no format other than the DLA's", tensor.getName());
}

double largest_magnitude(const ITensor& tensor) {
  return std::max(std::abs(tensor.getDynamicRangeMin()), std::abs(tensor.getDynamicRangeMax()));
}

/// The value of one step of a float tensor that the caller has as int8.
double int8_scale(const ITensor& tensor) {
  if (!tensor.dynamicRangeIsSet()) reject("'{}' is to be int8, but has no dynamic range", tensor.getName());
  return largest_magnitude(tensor) / 127;
}

class Boundary {
 public:
  Boundary(const Definition& definition, const BuilderSettings& settings, std::vector<InputShapes> profiles)
      : definition_(definition),
        settings_(settings),
        profiles_(std::move(profiles)),
        translator_(definition, covering(profiles_), network_) {}

  Network write(BuildOptions& options) && {
    reserve_names();
    for (const ITensor* input : definition_.inputs) add_input(*input);
    for (const ITensor* output : definition_.outputs) add_output(*output);
    if (definition_.outputs.empty()) reject("the network has no outputs; call markOutput");
    add_debug_tensors();
    add_assertions();
    apply_layouts();
    if (options.refit) add_notes_for_refit();
    options.profiles = std::move(profiles_);
    options.float32_layers = translator_.float32_layers();
    options.unquantized_layers = translator_.unquantized_layers();
    for (const auto& tensor : definition_.tensors) {
      if (tensor->dynamicRangeIsSet() && translator_.has_translated(*tensor))
        options.ranges[translator_.name_of(*tensor)] = largest_magnitude(*tensor);
    }
    return std::move(network_);
  }

 private:
  void reserve_names() {
    for (const auto* tensors : {&definition_.inputs, &definition_.outputs}) {
      for (const ITensor* tensor : *tensors) {
        if (!io_names_.insert(tensor->getName()).second)
          reject("two of the inputs and outputs are named '{}'", tensor->getName());
      }
    }
    for (const ITensor* input : definition_.inputs) translator_.names().unique(input->getName());
    std::map<std::string, const void*> by_name;
    for (const auto& [address, name] : definition_.weights_names) by_name.emplace(name, address);
    for (const auto& [name, address] : by_name) translator_.names().reserve(name, address);
  }

  NativeType io_type(const ITensor& tensor, const NativeType& inner) {
    const TrtType type = tensor.state().io_type.value_or(from_native(inner));
    if (is_packed(type)) refuse("'{}' has a packed type, which inputs and outputs cannot", tensor.getName());
    NativeType native = to_native(type);
    if (!native.narrow.empty())
      network_.metadata()[notes::kNarrowType + tensor.getName()] = std::to_string(static_cast<int>(type));
    return native;
  }

  void add_input(const ITensor& input) {
    const Name name = input.getName();
    const bool has_values =
        settings_.getNbOptimizationProfiles() > 0 && settings_.profile(0).values().contains(name);
    if (has_values) return add_shape_input(input);
    if (input.getLocation() == TensorLocation::kHOST)
      reject("'{}' is in host memory, which needs its values in the profile", name);
    const NativeType inner = type_for_layers(input);
    const NativeType outer = io_type(input, input.state().declared_type);
    network_.inputs().emplace_back(declare_input(input, name, definition_.batch_axes())).type = outer.element;
    if (!outer.narrow.empty()) network_.narrow_types().emplace(name, outer.narrow);
    translator_.bind_input(input, translator_.write_as(name, [&](Writer& w) {
      if (outer == inner) return name;
      if (outer.element != Element::Int8 || !is_float(inner.element)) return w.cast(name, inner);
      return w.op("Mul", {w.cast(name, inner), w.scalar(inner.element, int8_scale(input))});
    }));
  }

  /// Each element arrives as a size of an empty input, so that what follows from it needs no data to be read.
  void add_shape_input(const ITensor& input) {
    const Name name = input.getName();
    const Facts facts = definition_.probe().facts(input);
    if (!is_integer(facts.type) || facts.rank() > 1 ||
        std::ranges::count_if(facts.shape, [](auto n) { return n < 1; }) > 0)
      reject("the shape tensor '{}' must be an integer or a fixed list of them", name);
    std::vector<ShapeRange> values;
    for (int index = 0; index < std::ssize(profiles_); ++index) {
      const auto& given = settings_.profile(index).values();
      if (!given.contains(name) || std::ssize(given.at(name).begin()->second) != element_count(facts.shape))
        reject("profile {} must have {} values for '{}'", index, element_count(facts.shape), name);
      values.push_back(to_range(given.at(name)));
      profiles_[index].erase(name);
    }
    translator_.bind_input(input, translator_.write_as(name, [&](Writer& w) {
      NameList elements;
      for (std::size_t i = 0; i < values.front().min.size(); ++i) {
        const Name carrier =
            network_.add_input(translator_.names().unique(text("{}[{}]", name, i)), Element::UInt8, {-1, 0});
        std::int64_t offset = 0;
        // Reshape gives 0 and -1 their meanings only in a size less a constant.
        for (const ShapeRange& range : values)
          offset = std::min(offset, range.min[i] == 0 ? -1 : range.min[i]);
        for (std::size_t index = 0; index < values.size(); ++index) {
          const auto& [least, preferred, most] = values[index];
          profiles_[index][carrier] = {
              {least[i] - offset, 0}, {preferred[i] - offset, 0}, {most[i] - offset, 0}};
        }
        network_.metadata()[notes::kShapeElement + carrier] =
            text("{} {} {} {}", offset, static_cast<int>(input.getType()), facts.rank(), name);
        elements.push_back(w.op("Add", {w.sizes(carrier, 0, 1), w.integer(offset)}));
      }
      return w.cast(w.reshape(w.join(elements), w.list(facts.shape)), facts.native());
    }));
  }

  void add_output(const ITensor& output) {
    const Name name = output.getName();
    Name x = translator_.name_of(output);
    const Facts facts = definition_.probe().facts(output);
    to_dims(std::span(facts.shape).subspan(definition_.batch_axes()));
    if (output.getLocation() == TensorLocation::kHOST)
      refuse("the output '{}' cannot be in host memory", name);
    const NativeType outer = io_type(output, facts.native());
    x = translator_.write_as(name, [&](Writer& w) {
      if (w.batch() > 0 && facts.shape.front() == 1) x = w.repeated_for_batch(x, facts.rank());
      if (outer == facts.native()) return x;
      if (outer.element != Element::Int8 || !is_float(facts.type)) return w.cast(x, outer);
      return w.op("QuantizeLinear", {x, w.scalar(facts.type, int8_scale(output))},
                  {{"output_dtype", "int8"}, {"precision", "float32"}});
    });
    network_.mark_output(x, name);
  }

  bool is_worth_watching(const ITensor& tensor) {
    const ILayer* producer = tensor.state().producer;
    if (producer == nullptr || producer->getType() == LayerType::kCONSTANT || tensor.state().is_hidden)
      return false;
    if (!translator_.has_translated(tensor) || io_names_.contains(tensor.getName())) return false;
    const Facts facts = definition_.probe().facts(tensor);
    return facts.rank() <= Dims::MAX_DIMS && !is_packed(from_native(facts.native()));
  }

  void add_debug_tensors() {
    for (const auto& tensor : definition_.tensors) {
      const ITensor::State& state = tensor->state();
      if (state.is_input || state.is_output) {
        if (state.is_debug) network_.metadata()[notes::kDebugBinding + state.name] = "";
        continue;
      }
      if (!state.is_debug && !(definition_.debugs_every_tensor && is_worth_watching(*tensor))) continue;
      if (!io_names_.insert(state.name).second)
        reject("the debug tensor '{}' has the name of an input, an output or another", state.name);
      add_output(*tensor);
      network_.metadata()[notes::kDebugTensor + state.name] = "";
    }
  }

  void add_assertions() {
    for (const auto& layer : definition_.layers) {
      const auto* assertion = dynamic_cast<const IAssertionLayer*>(layer.get());
      if (assertion == nullptr) continue;
      const Name condition = translator_.name_of(*assertion->state().inputs.front());
      Name& carrier = network_.outputs().front().tensor;
      carrier = translator_.write_as(assertion->getName(), [&](Writer& w) {
        return w
            .add({"Assert",
                  {carrier, condition},
                  {},
                  {{"message", assertion->getMessage()}},
                  "",
                  "tensorkiln"},
                 1)
            .front();
      });
    }
  }

  void apply_layouts() {
    for (const ITensor* input : definition_.inputs) {
      const Layout layout = choose_layout(*input);
      if (layout.is_row_major()) continue;
      set_input_format(network_, input->getName(), {}, layout);
      for (InputShapes& profile : profiles_) {
        const auto found = profile.find(input->getName());
        if (found == profile.end()) continue;
        for (Extents* shape : {&found->second.min, &found->second.opt, &found->second.max})
          *shape = Layout::of(network_.metadata(), input->getName()).stored_shape(*shape);
      }
    }
    for (const ITensor* output : definition_.outputs)
      set_output_format(network_, output->getName(), {}, choose_layout(*output));
  }

  void add_notes_for_refit() {
    for (const auto& [role, name] : translator_.weights()) network_.metadata()[notes::kWeights + role] = name;
    for (const auto& [name, digest] : digests_of(definition_.parsed_constants))
      network_.metadata()[notes::kConstant + name] = digest;
  }

  const Definition& definition_;
  const BuilderSettings& settings_;
  std::vector<InputShapes> profiles_;
  Network network_;
  Translator translator_;
  std::set<std::string> io_names_;
};

}  // namespace

Network translate(const Definition& definition, const BuilderSettings& settings, BuildOptions& options) {
  Network network = Boundary(definition, settings, given_ranges(definition, settings)).write(options);
  Metadata& metadata = network.metadata();
  metadata[notes::kName] = definition.name;
  metadata[notes::kVerbosity] = std::to_string(static_cast<int>(settings.getProfilingVerbosity()));
  metadata[notes::kTacticSources] = std::to_string(settings.getTacticSources());
  metadata[notes::kCompatibility] =
      std::to_string(static_cast<int>(settings.getHardwareCompatibilityLevel()));
  if (definition.has_implicit_batch())
    metadata[notes::kMaxBatch] = std::to_string(definition.builder.getMaxBatchSize());
  return network;
}

}  // namespace kiln::trt
