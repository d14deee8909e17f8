#include "passes/quantize.h"

#include <algorithm>
#include <cmath>

#include "passes/quantize_weights.h"
#include "passes/query.h"
#include "passes/rules.h"
#include "passes/views.h"
#include "support/element.h"
#include "support/format.h"
#include "support/parallel.h"

namespace kiln::passes {
namespace {

using ir::Node;
using ir::ScalarFn;
using ir::Value;

/// The bytes that a tensor core's operands are fetched in.
constexpr std::int64_t kChannelUnit = 16;
/// A smaller one says only that the tensor was never seen in use.
constexpr double kLeastRange = 0x1p-60;

bool is_float_product(const Node& node) {
  return is_any<ir::MatMul, ir::Conv, ir::ConvTranspose, ir::Attention>(node) &&
         is_float(node.operand(0)->element()) && !is_quantized_product(node.result());
}

bool is_depthwise(const Node& node) {
  return is_any<ir::Conv>(node) && node.as<ir::Conv>()->groups > 1 && node.operand(1)->shape().back() == 1;
}

/// Back ends run such a pair as one layer, and the wide tensor in between never leaves the chip.
bool expands_for_depthwise(const Node& product) {
  constexpr std::int64_t kMostChainedDepth = 256;
  constexpr int kLongestActivation = 8;
  if (!provably_less_equal(depth_of(product), kMostChainedDepth)) return false;
  const Node* node = &product;
  for (int step = 0; step < kLongestActivation && !node->result()->users().empty(); ++step) {
    node = node->result()->users().back();
    if (!is_any<ir::Map>(*node)) return is_depthwise(*node);
  }
  return false;
}

std::string_view reason_against_calibrating(const Node& product) {
  if (is_any<ir::Attention>(product)) return "attention has no 8-bit kernel";
  if (const std::string_view reason = reason_against_bytes(product); !reason.empty()) return reason;
  if (compute_type(product.result()->element()) != DataType::Float32) return "it is float64";
  if (!is_constant(product.operand(1))) return "it has no constant weights";
  if (ir::known_constant(product.operand(1)) == nullptr) return "its weights can be refitted";
  const Dim& channels = product.operand(0)->shape().back();
  if (!channels.is_constant() || channels == 0 || !channels.is_multiple_of(kChannelUnit))
    return "its input channels are no multiple of 16, so bytes would be slower";
  if (provably_less(product.result()->shape().back(), kChannelUnit)) return "it has too few outputs to gain";
  if (expands_for_depthwise(product)) return "it is faster fused with the depthwise convolution that follows";
  return {};
}

bool is_non_negative(const Value* x, int depth = 0) {
  constexpr int kDeepest = 8;
  if (depth == kDeepest || x->producer() == nullptr) return false;
  if (const std::optional<double> number = ir::known_splat(x)) return *number >= 0;
  const auto holds = [&](const Value* operand) { return is_non_negative(operand, depth + 1); };
  const std::vector<Value*>& operands = x->producer()->operands();
  if (const auto* map = x->produced_by<ir::Map>()) {
    using enum ScalarFn;
    if (map->fn == Max) return std::ranges::any_of(operands, holds);
    if (map->fn == Min || map->fn == Add || map->fn == Mul) return std::ranges::all_of(operands, holds);
    return map->fn == Abs || map->fn == Exp || map->fn == Sigmoid;
  }
  if (const auto* softmax = x->produced_by<ir::Softmax>()) return !softmax->log;
  if (comes_from<ir::Concat, ir::Pad>(x)) return std::ranges::all_of(operands, holds);
  return comes_from<ir::Reshape, ir::Transpose, ir::Broadcast, ir::Slice, ir::Gather, ir::Pool, ir::Reduce>(
             x) &&
         holds(source(x));
}

/// Whether `x` only joins or picks whole channels. Its operands are then quantised in its place, each with
/// its own scale, so that it needs no layer to itself.
bool moves_channels(const Value* x) {
  const int last = x->rank() - 1;
  if (const auto* concat = x->produced_by<ir::Concat>()) {
    return concat->axis == last && std::ranges::all_of(x->producer()->operands(), [](const Value* part) {
             return part->shape().back().is_constant();
           });
  }
  const auto* slice = x->produced_by<ir::Slice>();
  return slice != nullptr && slice->steps[last] == 1 && slice->starts[last].is_constant() &&
         source(x)->shape().back().is_constant() && x->shape().back().is_constant() &&
         std::ranges::all_of(axis_range(0, last),
                             [&](int axis) { return takes_all(*slice, source(x)->shape(), axis); });
}

/// `x`, and all that it has its channels from.
std::vector<Value*> lineage_of(Value* x) {
  std::vector<Value*> values = {x};
  for (std::size_t next = 0; next < values.size(); ++next) {
    if (!moves_channels(values[next])) continue;
    const std::vector<Value*>& operands = values[next]->producer()->operands();
    values.insert(values.end(), operands.begin(), operands.end());
  }
  return values;
}

/// Whether `x` has a range of its own. A Slice does, as the parts of a tensor may differ widely.
bool is_calibrated(const Value* x) {
  return !moves_channels(x) || (comes_from<ir::Slice>(x) && !moves_channels(source(x)));
}

std::string calibration_name(const Value* x) {
  while (x->name.empty() && comes_from<ir::Transpose, ir::Reshape>(x)) x = source(x);
  if (!x->name.empty() || x->producer() == nullptr) return x->name;
  return name_of_inner_value(x->producer()->sources.empty() ? "" : x->producer()->sources.back());
}

bool is_uniform(const std::vector<float>& scales) {
  return std::ranges::count(scales, scales.front()) == std::ssize(scales);
}

class Quantizer {
 public:
  Quantizer(ir::Graph& graph, const QuantizeOptions& options) : graph_(graph), options_(options) {}

  Reasons run() && {
    std::vector<Conversion> conversions;
    for (Node* node : graph_.nodes()) {
      for (const ir::Graph& region : node->regions())
        explain_float_products(region, "it is inside an If or a Loop", reasons_);
      if (!is_float_product(*node)) continue;
      if (const std::string reason = reason_against(*node); !reason.empty()) {
        note(*node, reason);
      } else {
        conversions.push_back({node, bytes_of(node->operand(0), input_type(*node))});
      }
    }
    parallel_for(conversions.size(), [&](std::size_t index) {
      Conversion& conversion = conversions[index];
      conversion.weights = quantize_weights(*conversion.product, conversion.input.scales, options_.type);
    });
    for (const Conversion& conversion : conversions) convert(conversion);
    for (Node* node : graph_.nodes()) read_residual_as_bytes(*node);
    return std::move(reasons_);
  }

 private:
  struct Bytes {
    Value* codes = nullptr;
    /// One for each channel.
    std::vector<float> scales;
  };

  struct Conversion {
    Node* product = nullptr;
    Bytes input;
    QuantizedWeights weights = {};
  };

  void note(const Node& product, std::string_view reason) {
    if (!product.sources.empty()) reasons_.emplace(product.sources.front(), reason);
  }

  bool is_spared(const Node& node) const {
    return std::ranges::any_of(
        node.sources, [&](const std::string& name) { return options_.spared_layers.contains(name); });
  }

  std::string reason_against(const Node& product) const {
    if (const std::string_view reason = reason_against_calibrating(product); !reason.empty())
      return std::string(reason);
    if (is_spared(product)) return "the build options or the accuracy budget keep it so";
    const Value* unknown = without_range(product.operand(0));
    return unknown != nullptr ? kiln::format("its input '{}' has no range", calibration_name(unknown)) : "";
  }

  std::optional<double> range_of(const Value* x) const {
    const auto found = options_.ranges.find(calibration_name(x));
    const bool is_known = is_calibrated(x) && found != options_.ranges.end() && found->second >= kLeastRange;
    return is_known ? std::optional(found->second) : std::nullopt;
  }

  /// A value that gives `x` channels of unknown range, if there is one.
  const Value* without_range(const Value* x) const {
    if (range_of(x)) return nullptr;
    if (!moves_channels(x)) return x;
    for (const Value* operand : x->producer()->operands()) {
      if (const Value* unknown = without_range(operand)) return is_calibrated(x) ? x : unknown;
    }
    return nullptr;
  }

  /// Each channel has the tightest range of `x` and its Slices. No product reads one that has none.
  std::vector<float> channel_scales(const Value* x, DataType type) const {
    std::vector<double> ranges(x->shape().back().constant(), range_of(x).value_or(INFINITY));
    for (const Node* user : x->users()) {
      const auto* slice = user->as<ir::Slice>();
      if (slice == nullptr || !moves_channels(user->result())) continue;
      const double limit = range_of(user->result()).value_or(INFINITY);
      for (double& range :
           std::span(ranges).subspan(slice->starts.back().constant(), slice->sizes.back().constant()))
        range = std::min(range, limit);
    }
    std::vector<float> scales;
    for (const double range : ranges)
      scales.push_back(std::isfinite(range) ? static_cast<float>(range / largest_code(type)) : 1);
    return scales;
  }

  DataType input_type(const Node& product) const {
    const auto is_unsigned = [](const Value* x) { return moves_channels(x) || is_non_negative(x); };
    return options_.type == DataType::Int8 && std::ranges::all_of(lineage_of(product.operand(0)), is_unsigned)
               ? DataType::UInt8
               : options_.type;
  }

  ir::Builder builder_after(const Value* x) const {
    ir::Builder builder(graph_, x->producer() != nullptr ? x->producer()->next() : graph_.first());
    builder.set_sources(x->producer() != nullptr ? x->producer()->sources : std::vector{x->name});
    return builder;
  }

  const Bytes& bytes_of(Value* x, DataType type) {
    Bytes& bytes = bytes_[{x, type}];
    if (bytes.codes != nullptr) return bytes;
    const std::int64_t channels = x->shape().back().constant();
    if (!moves_channels(x)) {
      const std::vector<float> scales = channel_scales(x, type);
      std::vector<float> gains(is_uniform(scales) ? 1 : channels);
      std::transform(scales.begin(), scales.begin() + std::ssize(gains), gains.begin(),
                     [](float scale) { return 1 / scale; });
      ir::Builder builder = builder_after(x);
      const Extents shape = gains.size() == 1 ? Extents() : Extents{channels};
      Value* steps =
          builder.map(ScalarFn::Mul, {builder.cast(x, DataType::Float32),
                                      builder.constant(Tensor::copy_of(DataType::Float32, shape, gains))});
      return bytes = {builder.quantize(steps, type), scales};
    }
    std::vector<Value*> parts;
    std::vector<float> scales;
    for (Value* operand : x->producer()->operands()) {
      const Bytes& part = bytes_of(operand, type);
      parts.push_back(part.codes);
      scales.insert(scales.end(), part.scales.begin(), part.scales.end());
    }
    const auto* slice = x->produced_by<ir::Slice>();
    const auto first = scales.begin() + (slice != nullptr ? slice->starts.back().constant() : 0);
    return bytes = {builder_after(x).add(x->producer()->op(), parts), {first, first + channels}};
  }

  void convert(const Conversion& conversion) {
    Node& product = *conversion.product;
    const auto& [codes, scales] = conversion.weights;
    if (scales.empty()) return note(product, "its weights are not finite");
    ir::Builder builder(graph_, &product);
    builder.set_sources(product.sources);
    Value* sums = builder.add(product.op(), {conversion.input.codes, builder.constant(codes)});
    Value* factors = builder.constant(Tensor::copy_of(DataType::Float32, {std::ssize(scales)}, scales));
    Value* y = builder.cast(builder.map(ScalarFn::Mul, {sums, factors}), product.result()->element());
    y->name = product.result()->name;
    graph_.replace_uses(product.result(), y);
    converted_.insert(&product);
  }

  /// A skip connection would be the only reason to store the floats too. Between convolutions that costs more
  /// than the products do, and it is known to be safe; a transformer's residual stream keeps its floats.
  void read_residual_as_bytes(Node& node) {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || map->fn != ScalarFn::Add || is_spared(node)) return;
    for (std::size_t index = 0; index < 2; ++index) {
      Value* x = node.operand(index);
      auto found = bytes_.find({x, DataType::UInt8});
      if (found == bytes_.end()) found = bytes_.find({x, DataType::Int8});
      if (found == bytes_.end() || moves_channels(x) || !feeds_convolution(found->second.codes) ||
          !is_uniform(found->second.scales))
        continue;
      // Its readers are this node, and the one that quantises it.
      if (x->is_output() ||
          std::ranges::count_if(x->users(), [&](const Node* user) { return is_live(*user); }) != 2)
        continue;
      ir::Builder builder(graph_, &node);
      builder.set_sources(node.sources);
      Value* steps = builder.cast(found->second.codes, DataType::Float32);
      graph_.set_operand(
          &node, index,
          builder.cast(builder.map(ScalarFn::Mul, steps, found->second.scales.front()), x->element()));
    }
  }

  /// Converted products, and the views that only they read, stay in the graph until the end.
  bool is_live(const Node& node) const {
    if (node.result_count() != 1 || !moves_channels(node.result())) return !converted_.contains(&node);
    return node.result()->is_output() ||
           std::ranges::any_of(node.result()->users(), [&](const Node* user) { return is_live(*user); });
  }

  static bool feeds_convolution(const Value* codes) {
    return std::ranges::any_of(codes->users(), [](const Node* user) { return is_any<ir::Conv>(*user); });
  }

  ir::Graph& graph_;
  const QuantizeOptions& options_;
  std::map<std::pair<const Value*, DataType>, Bytes> bytes_;
  std::set<const Node*> converted_;
  Reasons reasons_;
};

}  // namespace

std::string_view reason_against_bytes(const Node& product) {
  // No sum of this many products of bytes overflows an int32.
  constexpr std::int64_t kMostTerms = 65536;
  constexpr std::int64_t kMostImageChannels = 4;
  if (is_any<ir::ConvTranspose>(product)) return "a transposed convolution has no 8-bit kernel";
  const Shape& weights = product.operand(1)->shape();
  const auto* conv = product.as<ir::Conv>();
  if (conv == nullptr && weights.size() != 2) return "it multiplies batches of matrices";
  if (!provably_less_equal(depth_of(product), kMostTerms)) return "its sums might overflow an int32";
  if (conv == nullptr) return {};
  if (conv->groups > 1 && (provably_less(weights.back(), kChannelUnit) ||
                           provably_less(weights.front(), conv->groups * kChannelUnit)))
    return "its groups are too narrow to gain";
  return provably_less_equal(weights.back(), kMostImageChannels) ? "it has too few input channels to gain"
                                                                 : "";
}

bool has_quantized_products(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return (node->result_count() > 0 && is_quantized_product(node->result())) ||
           is_any<ir::PackedMatMul>(*node) || std::ranges::any_of(node->regions(), has_quantized_products);
  });
}

std::vector<Node*> quantizable_products(const ir::Graph& graph) {
  std::vector<Node*> nodes = graph.nodes();
  std::erase_if(nodes, [](const Node* node) {
    return !is_float_product(*node) || !reason_against_calibrating(*node).empty();
  });
  return nodes;
}

std::multimap<std::string, Value*> values_to_calibrate(const ir::Graph& graph) {
  std::multimap<std::string, Value*> values;
  std::set<const Value*> seen;
  for (const Node* product : quantizable_products(graph)) {
    for (Value* x : lineage_of(product->operand(0))) {
      if (is_calibrated(x) && seen.insert(x).second) values.emplace(calibration_name(x), x);
    }
  }
  return values;
}

std::string name_of_inner_value(std::string_view layer) { return kiln::format("(within {})", layer); }

Reasons quantize(ir::Graph& graph, const QuantizeOptions& options) {
  Reasons reasons = Quantizer(graph, options).run();
  const Rules rules =
      combined({constant_rules(graph, nullptr).early, algebra_rules(), requantization_rules()});
  rewrite(graph, rules, std::numeric_limits<std::size_t>::max());
  return reasons;
}

void explain_float_products(const ir::Graph& graph, std::string_view reason, Reasons& reasons) {
  for (const Node* node : graph.nodes()) {
    for (const ir::Graph& region : node->regions()) explain_float_products(region, reason, reasons);
    if (is_float_product(*node) && !node->sources.empty()) reasons.emplace(node->sources.front(), reason);
  }
}

}  // namespace kiln::passes
