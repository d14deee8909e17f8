#include "engine/program.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "engine/plugin_layer.h"
#include "support/error.h"

namespace kiln::engine {
namespace {

using Home = Buffer::Home;
using Role = fuse::Operand::Role;

/// Numbers the steps of a whole engine, and gives each a name of its own.
class StepList {
 public:
  explicit StepList(std::vector<LayerInfo>& steps) : steps_(steps) {}

  std::size_t add(LayerInfo info) {
    info.name = name_after(info.source_nodes, info.kind);
    if (const int count = ++name_counts_[info.name]; count > 1) info.name += kiln::format(" ({})", count);
    steps_.push_back(std::move(info));
    return steps_.size() - 1;
  }
  const std::string& name(std::size_t number) const { return steps_[number].name; }

 private:
  std::vector<LayerInfo>& steps_;
  std::map<std::string, int> name_counts_;
};

LayerTensor layer_tensor(const ir::TensorType& type) {
  Extents shape;
  for (const Dim& dim : type.shape) shape.push_back(dim.is_constant() ? dim.constant() : -1);
  return {type.element, std::move(shape), ir::to_string(type)};
}

std::string kind_of(const fuse::Problem& problem) {
  std::vector<std::string> links;
  for (const fuse::Problem& link : problem.links) links.push_back(kind_of(link));
  if (!links.empty()) return join(links, "+");
  return problem.anchor ? std::string(ir::name_of(*problem.anchor)) : "map";
}

void add_new_symbols(const Shape& shape, const SymbolSet& known, SymbolSet& symbols) {
  for (const Dim& dim : shape) {
    const std::string* name = dim.symbol_name();
    if (name != nullptr && !known.contains(*name)) symbols.insert(*name);
  }
}

bool is_known(const Dim& dim, const SymbolSet& known) {
  Shape symbols;
  dim.collect_symbols(symbols);
  return std::ranges::all_of(symbols,
                             [&](const Dim& symbol) { return known.contains(*symbol.symbol_name()); });
}

bool is_constant_true(const fuse::Instruction& value, const fuse::Layer& layer,
                      const fuse::Schedule& schedule) {
  using Kind = fuse::Instruction::Kind;
  if (value.kind == Kind::Literal) return value.integer != 0;
  if (value.kind != Kind::Load || value.predicate() != fuse::kNoRegister) return false;
  const fuse::Buffer& source = schedule.buffers[layer.buffers[value.access.operand]];
  return source.kind == fuse::Buffer::Kind::Constant && source.value.type() == DataType::Bool &&
         source.value.size() == 1 && source.value.bytes().front() != std::byte{0};
}

/// Whether the first output of `body` is written as the constant true.
bool always_continues(const fuse::Schedule& body) {
  for (const fuse::Step& step : body.steps) {
    const auto* layer = std::get_if<fuse::Layer>(&step);
    if (layer == nullptr) continue;
    const fuse::ScalarProgram& epilogue = layer->problem.epilogue;
    for (const fuse::Store& store : epilogue.stores) {
      if (layer->buffers[store.access.operand] != body.outputs.front()) continue;
      return is_constant_true(epilogue.instructions[store.value], *layer, body);
    }
  }
  return false;
}

class ProgramMaker {
 public:
  /// `known` are the symbols that have values on entry, besides those of the inputs.
  ProgramMaker(tune::Backend& backend, int most_lanes, StepList& steps, SymbolSet known)
      : backend_(backend), steps_(steps), known_(std::move(known)) {
    program_.most_lanes = most_lanes;
  }

  Program make(fuse::Schedule schedule) {
    take_buffers(schedule);
    waiting_guards_ = std::move(schedule.guards);
    start_segment();
    for (fuse::Step& step : schedule.steps) std::visit([&](auto& kind) { add(std::move(kind)); }, step);
    ensure(waiting_guards_.empty(), "every symbol of a guard is defined");
    for (const BufferId output : program_.outputs) {
      if (!uses_[output].is_used) touch(output);
    }
    assign_homes();
    for (Segment& each : program_.segments) collect_symbols(each);
    return std::move(program_);
  }

 private:
  struct Position {
    std::size_t segment = 0;
    std::size_t layer = 0;
  };
  struct Use {
    bool is_used = false;
    /// A host step reads or writes it.
    bool meets_host = false;
    /// It gets its memory from the host step that writes it, which alone knows its size.
    bool is_host_result = false;
    Position first;
    Position last;
  };

  Segment& segment() { return program_.segments.back(); }

  void take_buffers(fuse::Schedule& schedule) {
    for (fuse::Buffer& buffer : schedule.buffers) {
      const Home home = buffer.kind == fuse::Buffer::Kind::Constant ? Home::Constant : Home::Arena;
      program_.buffers.push_back(
          {home, 0, std::move(buffer.type), std::move(buffer.value), {}, buffer.holds});
    }
    uses_.resize(program_.buffers.size());
    program_.inputs = std::move(schedule.inputs);
    program_.outputs = std::move(schedule.outputs);
    for (const BufferId input : program_.inputs) {
      program_.buffers[input].home = Home::Input;
      add_new_symbols(program_.buffers[input].type.shape, known_, known_);
    }
    for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
      program_.buffers[program_.outputs[i]].home = Home::Output;
      program_.buffers[program_.outputs[i]].index = i;
    }
  }

  void start_segment() {
    program_.segments.emplace_back();
    std::vector<ir::Guard> waiting;
    for (ir::Guard& guard : waiting_guards_) {
      (is_known(guard.expression, known_) ? segment().guards : waiting).push_back(std::move(guard));
    }
    waiting_guards_ = std::move(waiting);
  }

  /// Notes a use by the step that comes next.
  Use& touch(BufferId id) {
    Use& use = uses_[id];
    use.last = {program_.segments.size() - 1, segment().layers.size()};
    if (!use.is_used) use.first = use.last;
    use.is_used = true;
    return use;
  }

  void upload_if_constant(BufferId id) {
    Buffer& buffer = program_.buffers[id];
    if (buffer.home != Home::Constant || buffer.device_value.data() != nullptr) return;
    if (!backend_.is_present()) return;
    const std::size_t bytes = buffer.value.byte_size();
    buffer.device_value = backend_.allocate(std::max<std::size_t>(bytes, 1));
    if (bytes > 0) backend_.copy(buffer.device_value.data(), buffer.value.data(), bytes, {});
    backend_.synchronize({});
  }

  void add(fuse::Layer fused) {
    LayerInfo info{.kind = kind_of(fused.problem),
                   .source_nodes = fused.sources,
                   .float32_reason = std::string(fused.float32_reason),
                   .precision = std::string(precision_of(fused.problem)),
                   .unfused_reason = std::string(fused.unfused_reason),
                   .unchained_reason = std::string(fused.unchained_reason)};
    std::vector<Tensor> constants(fused.buffers.size());
    for (std::size_t i = 0; i < fused.buffers.size(); ++i) {
      const Buffer& buffer = program_.buffers[fused.buffers[i]];
      const Role role = fused.problem.operands[i].role;
      if (role == Role::Internal) continue;
      (role == Role::Output ? info.outputs : info.inputs).push_back(layer_tensor(buffer.type));
      if (role == Role::Constant) {
        constants[i] = buffer.value;
      } else {
        upload_if_constant(fused.buffers[i]);
        touch(fused.buffers[i]);
      }
    }
    const std::size_t number = steps_.add(std::move(info));
    segment().layers.push_back(
        std::make_unique<Layer>(number, steps_.name(number), std::move(fused), std::move(constants)));
  }

  void add(fuse::ReadDims read) {
    HostStep step{.kind = HostStep::Kind::ReadDims, .operands = {read.buffer}};
    step.symbols = std::move(read.symbols);
    describe(step, "read_dims", std::move(read.sources));
    add_new_symbols(step.symbols, known_, step.defined);
    known_.insert(step.defined.begin(), step.defined.end());
    end_segment(std::move(step));
  }

  void add_plugin(const ir::Custom& op, const fuse::ControlFlow& flow) {
    LayerInfo info{.kind = "plugin", .tactic = op.name, .source_nodes = flow.sources};
    std::vector<BufferId> buffers = flow.operands;
    buffers.insert(buffers.end(), flow.results.begin(), flow.results.end());
    std::vector<ir::TensorType> types;
    for (const BufferId id : buffers) {
      upload_if_constant(id);
      touch(id);
      (types.size() < flow.operands.size() ? info.inputs : info.outputs)
          .push_back(layer_tensor(program_.buffers[id].type));
      types.push_back(program_.buffers[id].type);
    }
    const std::size_t number = steps_.add(std::move(info));
    segment().layers.push_back(std::make_unique<PluginLayer>(number, steps_.name(number), op,
                                                             std::move(buffers), std::move(types), backend_));
  }

  void add(fuse::ControlFlow flow) {
    if (const auto* custom = std::get_if<ir::Custom>(&flow.op)) return add_plugin(*custom, flow);
    const auto* loop = std::get_if<ir::Loop>(&flow.op);
    HostStep step{.kind = loop != nullptr ? HostStep::Kind::Loop : HostStep::Kind::If};
    step.operands = std::move(flow.operands);
    step.results = std::move(flow.results);
    describe(step, ir::name_of(flow.op), std::move(flow.sources));
    if (loop != nullptr) {
      step.state_count = static_cast<std::size_t>(loop->state_count);
      step.is_counted = always_continues(flow.regions.front());
    }
    for (fuse::Schedule& region : flow.regions) {
      for (const BufferId input : region.inputs) {
        add_new_symbols(region.buffers[input].type.shape, known_, step.defined);
      }
      step.regions.push_back(
          ProgramMaker(backend_, program_.most_lanes, steps_, known_).make(std::move(region)));
    }
    for (const BufferId result : step.results) {
      const Shape& shape = program_.buffers[result].type.shape;
      add_new_symbols(shape, known_, step.defined);
      add_new_symbols(shape, known_, known_);
    }
    end_segment(std::move(step));
  }

  void describe(HostStep& step, std::string_view kind, std::vector<std::string> sources) {
    LayerInfo info{.kind = std::string(kind), .tactic = "host", .source_nodes = std::move(sources)};
    for (const BufferId id : step.operands) info.inputs.push_back(layer_tensor(program_.buffers[id].type));
    for (const BufferId id : step.results) info.outputs.push_back(layer_tensor(program_.buffers[id].type));
    step.number = steps_.add(std::move(info));
    step.name = steps_.name(step.number);
  }

  void end_segment(HostStep step) {
    for (const BufferId operand : step.operands) {
      upload_if_constant(operand);
      touch(operand).meets_host = true;
    }
    for (const BufferId result : step.results) {
      Use& use = touch(result);
      use.meets_host = use.is_host_result = true;
    }
    segment().host_step = std::move(step);
    start_segment();
  }

  void assign_homes() {
    std::vector<std::vector<BufferId>> first_used_in(program_.segments.size());
    for (std::size_t id = 0; id < uses_.size(); ++id) {
      const Home home = program_.buffers[id].home;
      if (!uses_[id].is_used || home == Home::Input || home == Home::Constant) continue;
      first_used_in[uses_[id].first.segment].push_back(static_cast<BufferId>(id));
    }

    // By the last segment that needs the slot's present buffer.
    std::multimap<std::size_t, std::size_t> slots;
    for (std::size_t number = 0; number < first_used_in.size(); ++number) {
      Segment& current = program_.segments[number];
      for (const BufferId id : first_used_in[number]) {
        const Use& use = uses_[id];
        Buffer& buffer = program_.buffers[id];
        if (buffer.home == Home::Arena && !use.meets_host && use.last.segment == number) {
          current.temporaries.push_back({id, use.first.layer, use.last.layer});
          continue;
        }
        if (!use.is_host_result) current.created.push_back(id);
        if (buffer.home == Home::Output) continue;
        const bool can_reuse = !slots.empty() && slots.begin()->first < number;
        buffer.home = Home::Slot;
        buffer.index = can_reuse ? slots.extract(slots.begin()).mapped() : program_.slot_count++;
        slots.emplace(use.last.segment, buffer.index);
      }
      list_externals(current);
    }
  }

  void list_externals(Segment& current) const {
    std::set<BufferId> externals;
    for (const auto& layer : current.layers) {
      for (const BufferId id : layer->buffers()) {
        const Home home = program_.buffers[id].home;
        if (home != Home::Arena && home != Home::Constant) externals.insert(id);
      }
    }
    current.externals.assign(externals.begin(), externals.end());
  }

  void collect_symbols(Segment& current) const {
    const auto collect = [&](const Shape& dims) {
      for (const Dim& dim : dims) dim.collect_symbols(current.symbols);
    };
    for (const ir::Guard& guard : current.guards) guard.expression.collect_symbols(current.symbols);
    for (const auto& layer : current.layers) collect(layer->symbols());
    for (const Segment::Temporary& each : current.temporaries)
      collect(program_.buffers[each.buffer].type.shape);
    for (const BufferId id : current.created) collect(program_.buffers[id].type.shape);
  }

  tune::Backend& backend_;
  StepList& steps_;
  SymbolSet known_;
  std::vector<ir::Guard> waiting_guards_;
  std::vector<Use> uses_;
  Program program_;
};

}  // namespace

bool may_hold(std::span<const ir::Guard> guards, const Bindings& sizes) {
  return std::ranges::all_of(guards, [&](const ir::Guard& guard) {
    const std::optional<std::int64_t> value = guard.expression.try_evaluate(sizes);
    return !value || guard.holds(*value);
  });
}

Program make_program(fuse::Schedule schedule, tune::Backend& backend, int most_lanes,
                     std::vector<LayerInfo>& steps) {
  StepList list(steps);
  return ProgramMaker(backend, most_lanes, list, {}).make(std::move(schedule));
}

}  // namespace kiln::engine
