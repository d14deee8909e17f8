// The Translator's loops and conditionals.

#include <algorithm>

#include "translate/translator.h"

namespace kiln::trt {
namespace {

template <class Class>
std::vector<const Class*> layers_of(const IRegion& region) {
  std::vector<const Class*> found;
  for (const ILayer* layer : region.layers()) {
    if (const auto* match = dynamic_cast<const Class*>(layer)) found.push_back(match);
  }
  return found;
}

const ITensor& operand(const ILayer& layer, int index = 0) {
  const std::vector<ITensor*>& inputs = layer.state().inputs;
  if (index >= std::ssize(inputs) || inputs[index] == nullptr)
    throw Error(ErrorKind::InvalidModel, text("its input {} is not set", index), layer.getName());
  return *inputs[index];
}

const ITensor& result(const ILayer& layer) { return *layer.state().outputs.front(); }

Name as_index(Writer& w, const Name& x) { return w.as_scalar(w.cast(x, {Element::Int64})); }

}  // namespace

class Translator::LoopParts {
 public:
  explicit LoopParts(const ILoop& loop)
      : name(loop.getName()),
        recurrences(layers_of<IRecurrenceLayer>(loop)),
        iterators(layers_of<IIteratorLayer>(loop)) {
    for (const ITripLimitLayer* limit : layers_of<ITripLimitLayer>(loop)) {
      const ITensor*& slot = limit->getTripLimit() == TripLimit::kCOUNT ? count : condition;
      if (std::exchange(slot, &operand(*limit)) != nullptr)
        reject("'{}' has two trip limits of one kind", name);
    }
    if (count == nullptr && condition == nullptr) reject("'{}' has no trip limit", name);
    for (const ILoopOutputLayer* output : layers_of<ILoopOutputLayer>(loop))
      (output->getLoopOutput() == LoopOutput::kLAST_VALUE ? last_values : stacks).push_back(output);
  }

  std::size_t state_read_by(const ILoopOutputLayer& output) const {
    const auto found = std::ranges::find(recurrences, operand(output).state().producer);
    if (found == recurrences.end())
      throw Error(ErrorKind::InvalidModel, "a last value must come from a recurrence of its loop",
                  output.getName());
    return static_cast<std::size_t>(found - recurrences.begin());
  }

  std::string name;
  std::vector<const IRecurrenceLayer*> recurrences;
  std::vector<const IIteratorLayer*> iterators;
  std::vector<const ILoopOutputLayer*> last_values;
  std::vector<const ILoopOutputLayer*> stacks;
  const ITensor* count = nullptr;
  const ITensor* condition = nullptr;
};

std::vector<ITensor*> Translator::needs_of_region(const IRegion& region) {
  std::vector<ITensor*> needs;
  for (const ILayer* layer : region.layers()) {
    const std::vector<ITensor*>& inputs = layer->state().inputs;
    const auto* limit = dynamic_cast<const ITripLimitLayer*>(layer);
    if (layer->getType() == LayerType::kLOOP_OUTPUT) {
      needs.insert(needs.end(), inputs.begin() + 1, inputs.end());
    } else if (layer->getType() != LayerType::kCONDITIONAL_OUTPUT &&
               (limit == nullptr || limit->getTripLimit() == TripLimit::kCOUNT)) {
      needs.push_back(inputs.front());
    }
  }
  return needs;
}

void Translator::write_conditional(const IIfConditional& conditional) {
  const auto conditions = layers_of<IConditionLayer>(conditional);
  if (conditions.size() != 1) reject("'{}' has {} conditions", conditional.getName(), conditions.size());
  const auto outputs = layers_of<IIfConditionalOutputLayer>(conditional);
  const auto branch = [&](int side) {
    Network network;
    open_scope(network);
    for (const ILayer* input : layers_of<IIfConditionalInputLayer>(conditional))
      bind(result(*input), name_of(operand(*input)));
    for (const ILayer* output : outputs)
      network.mark_output(name_of(operand(*output, side)), names_.unique("result"));
    close_scope();
    return network;
  };
  Layer choice{"If", {name_of(operand(*conditions.front()))}};
  choice.attributes.emplace("then_branch", branch(0));
  choice.attributes.emplace("else_branch", branch(1));
  write_as(conditional.getName(), [&](Writer& w) {
    const NameList results = w.add(std::move(choice), static_cast<int>(outputs.size()));
    for (std::size_t i = 0; i < outputs.size(); ++i) bind(result(*outputs[i]), results[i]);
    return Name();
  });
}

void Translator::open_trip(const LoopParts& parts, Network& target, const Name& trip,
                           const NameList& states) {
  open_scope(target);
  for (std::size_t i = 0; i < states.size(); ++i) bind(result(*parts.recurrences[i]), states[i]);
  for (const IIteratorLayer* iterator : parts.iterators) {
    const Name whole = name_of(operand(*iterator));
    bind(result(*iterator), write_as(iterator->getName(), [&](Writer& w) {
           const int axis = iterator->getAxis();
           const Name index = iterator->getReverse() ? w.op("Sub", {w.integer(-1), trip}) : trip;
           return w.op("Gather", {whole, index}, {{"axis", axis}});
         }));
  }
}

// TensorRT asks before each trip, and ONNX before the first and after each.
Name Translator::trip_condition(const LoopParts& parts, Network& target, const Name& trip,
                                const NameList& states) {
  open_trip(parts, target, trip, states);
  const Name holds = name_of(*parts.condition);
  Name scalar = write_as(parts.name, [&](Writer& w) { return w.as_scalar(holds); });
  close_scope();
  return scalar;
}

Network Translator::loop_body(const LoopParts& parts) {
  Network body;
  const Name trip = body.add_input(names_.unique("trip"));
  Name goes_on = body.add_input(names_.unique("goes on"));
  NameList states;
  for (const ILayer* recurrence : parts.recurrences)
    states.push_back(body.add_input(names_.unique(result(*recurrence).getName())));

  open_trip(parts, body, trip, states);
  NameList next;
  for (const ILayer* recurrence : parts.recurrences) {
    const Name value = name_of(operand(*recurrence, 1));
    const Name& state = states[next.size()];
    next.push_back(
        write_as(recurrence->getName(), [&](Writer& w) { return w.op("CastLike", {value, state}); }));
  }
  NameList results = next;
  for (const ILayer* stack : parts.stacks) results.push_back(name_of(operand(*stack)));
  const Name next_trip = write_as(parts.name, [&](Writer& w) { return w.op("Add", {trip, w.integer(1)}); });
  close_scope();

  if (parts.condition != nullptr) goes_on = trip_condition(parts, body, next_trip, next);
  results.insert(results.begin(), goes_on);
  for (const Name& name : results) body.mark_output(name, names_.unique("result"));
  return body;
}

void Translator::write_loop(const ILoop& loop) {
  const LoopParts parts(loop);
  NameList initial;
  for (const ILayer* recurrence : parts.recurrences) initial.push_back(name_of(operand(*recurrence)));
  Layer repeat{"Loop", {"", ""}};
  if (parts.count != nullptr)
    repeat.inputs[0] = write_as(parts.name, [&](Writer& w) { return as_index(w, name_of(*parts.count)); });
  if (parts.condition != nullptr) {
    const Name zero = write_as(parts.name, [](Writer& w) { return w.integer(0); });
    repeat.inputs[1] = trip_condition(parts, *scopes_.back().target, zero, initial);
  }
  repeat.inputs.insert(repeat.inputs.end(), initial.begin(), initial.end());
  repeat.attributes.emplace("body", loop_body(parts));
  NameList results;
  write_as(parts.name, [&](Writer& w) {
    results = w.add(std::move(repeat), static_cast<int>(initial.size() + parts.stacks.size()));
    return Name();
  });

  for (const ILoopOutputLayer* output : parts.last_values)
    bind(result(*output), results[parts.state_read_by(*output)]);
  for (std::size_t i = 0; i < parts.stacks.size(); ++i) {
    const ILoopOutputLayer& output = *parts.stacks[i];
    bind(result(output), write_as(output.getName(), [&](Writer& w) {
           Name stacked = results[initial.size() + i];
           if (output.getLoopOutput() == LoopOutput::kREVERSE)
             stacked = w.op("Slice", {stacked, w.list({-1}), w.list({INT64_MIN}), w.list({0}), w.list({-1})});
           if (output.getNbInputs() > 1) {
             const Name missing =
                 w.op("Sub", {as_index(w, name_of(operand(output, 1))), w.sizes(stacked, 0, 1)});
             stacked = w.op("Pad", {stacked, w.join({w.list({0}), missing}), "", w.list({0})});
           }
           return w.move_axis(stacked, definition_.probe().facts(operand(output)).rank() + 1, 0,
                              output.getAxis());
         }));
  }
}

}  // namespace kiln::trt
