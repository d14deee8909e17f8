#include "translate/translator.h"

#include <algorithm>

namespace kiln::trt {
namespace {

/// The loop or conditional whose result `layer` gives, or null.
const IRegion* region_ended_by(const ILayer& layer) {
  if (const auto* output = dynamic_cast<const ILoopOutputLayer*>(&layer)) return output->getLoop();
  const auto* output = dynamic_cast<const IIfConditionalOutputLayer*>(&layer);
  return output != nullptr ? output->getConditional() : nullptr;
}

}  // namespace

Translator::Translator(const Definition& definition, InputShapes ranges, Network& network)
    : definition_(definition), ranges_(std::move(ranges)), root_(network), scopes_{{&network}} {}

void Translator::bind_input(const ITensor& input, const Name& name) {
  if (batch_source_.empty() && !input.state().is_broadcast) batch_source_ = name;
  bind(input, name);
}

Writer Translator::writer_for(const ILayer& layer) {
  const auto bounded_probe = [this]() -> Probe& {
    if (!bounded_probe_) bounded_probe_ = std::make_unique<Probe>(definition_, ranges_);
    return *bounded_probe_;
  };
  return {layer, {definition_, *this, definition_.probe(), names_, batch_source_, bounded_probe}};
}

Name Translator::write_as(const std::string& layer_name, const std::function<Name(Writer&)>& write) {
  ILayer stand_in(LayerType::kIDENTITY);
  stand_in.state().name = layer_name;
  Writer writer = writer_for(stand_in);
  Name result;
  blaming(stand_in, [&] { result = write(writer); });
  place(writer.finish(), scopes_.size() - 1);
  return result;
}

std::vector<ITensor*> Translator::needs_of(const ILayer& layer) const {
  const LayerType type = layer.getType();
  if (type == LayerType::kRECURRENCE || type == LayerType::kITERATOR ||
      type == LayerType::kCONDITIONAL_INPUT) {
    throw Error(ErrorKind::InvalidModel, "what follows from it is used outside its loop or conditional",
                layer.getName());
  }
  const IRegion* region = region_ended_by(layer);
  return region != nullptr ? needs_of_region(*region) : layer.state().inputs;
}

void Translator::visit_input(const ITensor& input) { reject("the input '{}' has no value", input.getName()); }

void Translator::visit_layer(const ILayer& layer) {
  const ILayer::State& state = layer.state();
  if (const IRegion* region = region_ended_by(layer)) {
    constexpr std::size_t kMostOpenRegions = 256;
    if (definition_.has_implicit_batch()) refuse("loops and conditionals need an explicit batch");
    if (!open_regions_.insert(region).second) reject("'{}' depends on its own output", region->getName());
    if (open_regions_.size() > kMostOpenRegions) refuse("loops and conditionals are nested too deeply");
    if (const auto* loop = dynamic_cast<const ILoop*>(region)) {
      write_loop(*loop);
    } else {
      write_conditional(static_cast<const IIfConditional&>(*region));
    }
    open_regions_.erase(region);
    return;
  }

  std::size_t depth = 0;
  for (const ITensor* input : state.inputs)
    depth = input != nullptr ? std::max(depth, depths_.at(input)) : depth;
  Fragment fragment = writer_for(layer).write();
  if (!fragment.layers.empty() && state.asks_for_float32()) float32_layers_.insert(state.name);
  if (!fragment.layers.empty() && (state.precision == TrtType::kHALF || state.precision == TrtType::kBF16))
    unquantized_layers_.insert(state.name);
  for (const auto& [role, name] : fragment.weights)
    weights_[text("{} {}", role_name(role), state.name)] = name;
  for (std::size_t i = 0; i < state.outputs.size(); ++i) bind(*state.outputs[i], fragment.outputs[i], depth);
  place(std::move(fragment), depth);
}

void Translator::place(Fragment fragment, std::size_t depth) {
  for (auto& [name, value, narrow_type] : fragment.constants) {
    if (!narrow_type.empty()) root_.narrow_types().emplace(name, narrow_type);
    root_.constants().emplace(name, std::move(value));
  }
  std::list<Layer>& layers = scopes_[depth].target->layers();
  std::ranges::move(fragment.layers, std::back_inserter(layers));
}

void Translator::bind(const ITensor& tensor, Name name, std::size_t depth) {
  translated_[&tensor] = std::move(name);
  depths_[&tensor] = depth;
  scopes_[depth].tensors.push_back(&tensor);
}

void Translator::open_scope(Network& target) { scopes_.push_back({&target}); }

void Translator::close_scope() {
  for (const ITensor* tensor : scopes_.back().tensors) translated_.erase(tensor);
  scopes_.pop_back();
}

}  // namespace kiln::trt
