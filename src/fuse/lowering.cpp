#include "fuse/lowering.h"

#include <algorithm>
#include <utility>

#include "fuse/index.h"
#include "fuse/program_builder.h"
#include "support/error.h"

namespace kiln::fuse {
namespace {

using ir::ScalarFn;
using AtomKind = IndexSpace::Atom::Kind;

// Beyond this many axes, a division costs less than another coordinate.
constexpr std::size_t kMostAxes = 8;

// One attempt at a program, over one space. A predicate is a bool register that says where a point is inside
// its tensor, or kNoRegister for everywhere; elsewhere any result will do, so long as no memory is touched.
class Lowering {
 public:
  Lowering(const Analysis& analysis, const Membership& membership, Shape space)
      : analysis_(analysis), membership_(membership), space_(std::move(space)) {}

  std::optional<LoweredProgram> epilogue(const Group& group, std::span<const Write> writes) {
    seed(group);
    for (const ir::Value* member : std::span(group.members).subspan(1)) {
      const std::optional<Point> point = locate_result(*member->producer());
      if (!point) return std::nullopt;
      members_[member] = {*point, compute(member, *point, kNoRegister)};
    }
    std::vector<Store> stores;
    for (const Write& write : writes) {
      const std::optional<Point> point = locate(write.value);
      if (!point) return std::nullopt;
      stores.push_back({read(write.value, *point, kNoRegister), destination(write, *point)});
    }
    if (failed_) return std::nullopt;
    return LoweredProgram{builder_.epilogue(space_.shape(), std::move(stores)), loaded_, nodes_};
  }

  LoweredProgram prologue(const ir::Value* value) {
    const Register result = read(value, own_point(value), kNoRegister);
    return {builder_.prologue(space_.shape(), result), loaded_, nodes_};
  }

  /// A split with which another attempt would need fewer divisions.
  std::optional<Split> helpful_split(const std::vector<bool>& may_split) {
    if (space_.shape().size() - std::ranges::count(space_.shape(), Dim(1)) >= kMostAxes) return std::nullopt;
    for (const Index& index : awkward_) {
      if (auto split = space_.helpful_split(index, may_split)) return split;
    }
    return std::nullopt;
  }

 private:
  struct Evaluation {
    Point point;
    Register result = kNoRegister;
    Register predicate = kNoRegister;
  };

  // ---- Forwards, from the seed: which element of a value belongs to the current point.

  Point own_point(const ir::Value* value) {
    return space_.reshaped(space_.point(), space_.shape(), value->shape());
  }

  void seed(const Group& group) {
    const ir::Value* value = group.members.front();
    const Point point = own_point(value);
    const Register result = group.kind == Group::Kind::Anchored ? builder_.anchor_result(value->element())
                            : group.kind == Group::Kind::Copy   ? read(value, point, kNoRegister)
                                                                : compute(value, point, kNoRegister);
    members_[value] = {point, result};
  }

  std::optional<Point> locate(const ir::Value* value) {
    if (const auto member = members_.find(value); member != members_.end()) return member->second.point;
    if (is_stored(value)) return std::nullopt;
    return locate_result(*value->producer());
  }

  std::optional<Point> locate_result(const ir::Node& node) {
    const Shape& shape = node.result()->shape();
    if (is_empty(node.result())) return std::nullopt;
    if (node.as<ir::Map>() != nullptr) {
      for (const ir::Value* operand : node.operands()) {
        if (!fills(operand->shape(), shape)) continue;
        if (auto point = locate(operand)) return point;
      }
      return std::nullopt;
    }
    const auto* transpose = node.as<ir::Transpose>();
    if (transpose == nullptr && node.as<ir::Reshape>() == nullptr) return std::nullopt;
    const std::optional<Point> from = locate(node.operand(0));
    if (!from) return std::nullopt;
    if (transpose == nullptr) return space_.reshaped(*from, node.operand(0)->shape(), shape);
    Point point;
    for (const int axis : transpose->permutation) point.push_back((*from)[axis]);
    return point;
  }

  Access destination(const Write& write, const Point& point) {
    Index position = {write.offset};
    for (std::size_t axis = 0; axis < point.size(); ++axis)
      position = position + point[axis] * write.strides[axis];
    std::optional<Access> access = space_.as_access(position);
    if (!access) {
      give_up_on(position);
      return {};
    }
    access->operand = write.buffer;
    return *access;
  }

  // Lowering goes on, to learn of every split that might help.
  void give_up_on(Index index) {
    failed_ = true;
    awkward_.push_back(std::move(index));
  }

  // ---- Backwards, from a value to what is in memory.

  bool is_stored(const ir::Value* value) const {
    return value->producer() == nullptr || analysis_[value].constant || membership_.contains(value);
  }

  Register read(const ir::Value* value, const Point& point, Register predicate) {
    if (is_empty(value)) return builder_.zero(value->element());
    if (analysis_.is_splat(value)) return builder_.literal(analysis_.elements(value));
    const ir::Value* owner = analysis_.owner(value);
    if (const auto member = members_.find(owner); member != members_.end()) {
      Index distance =
          flattened(point, value->shape()) + flattened(member->second.point, owner->shape()) * -1;
      if (distance != Index{}) give_up_on(std::move(distance));
      return member->second.result;
    }
    if (is_stored(owner)) return load(owner, flattened(point, value->shape()), predicate);

    for (const Evaluation& earlier : evaluations_[value]) {
      if (earlier.predicate == predicate && earlier.point == point) return earlier.result;
    }
    const Register result = compute(value, point, predicate);
    evaluations_[value].push_back({point, result, predicate});
    return result;
  }

  Register load(const ir::Value* owner, const Index& position, Register predicate) {
    Index displacement;
    Access access = space_.affine_part(position, displacement);
    access.operand = static_cast<int>(std::ranges::find(loaded_, owner) - loaded_.begin());
    if (access.operand == std::ssize(loaded_)) loaded_.push_back(owner);
    return builder_.load(owner->element(), std::move(access),
                         displacement.terms.empty() ? kNoRegister : number(displacement), predicate);
  }

  Register compute(const ir::Value* value, const Point& point, Register predicate) {
    const ir::Node& node = *value->producer();
    nodes_.push_back(&node);
    if (is_empty(value)) return builder_.zero(value->element());
    if (is_view(value)) return read(node.operand(0), space_.through_view(value, point), predicate);
    if (const auto* op = node.as<ir::Map>()) return map(node, *op, point, predicate);
    if (const auto* op = node.as<ir::Pad>()) return pad(node, *op, point, predicate);
    if (const auto* op = node.as<ir::Concat>()) return concat(node, op->axis, point, predicate);
    if (const auto* op = node.as<ir::Gather>()) return gather(node, *op, point, predicate);
    if (const auto* op = node.as<ir::FromDims>()) return from_dims(*op, flattened(point, value->shape()));
    ensure(node.as<ir::Iota>() != nullptr, "a primitive that is not pointwise belongs to no group");
    return number(point.front());
  }

  Register read_broadcast(const ir::Node& node, std::size_t index, const Point& point, Register predicate) {
    const ir::Value* operand = node.operand(index);
    Point spread(operand->rank());
    for (int axis = 0; axis < operand->rank(); ++axis) {
      if (operand->shape()[axis] != 1) spread[axis] = point[axis];
    }
    return read(operand, spread, predicate);
  }

  Register map(const ir::Node& node, const ir::Map& op, const Point& point, Register predicate) {
    std::array<Register, 3> arguments = {kNoRegister, kNoRegister, kNoRegister};
    for (std::size_t index = 0; index < node.operands().size(); ++index) {
      arguments[index] = read_broadcast(node, index, point, predicate);
    }
    if (op.fn == ScalarFn::Cast) return builder_.cast(arguments[0], op.to);
    if (is_conversion(op.fn)) return builder_.convert(op.fn, arguments[0], op.to);
    return builder_.apply(op.fn, arguments[0], arguments[1], arguments[2]);
  }

  Register pad(const ir::Node& node, const ir::Pad& op, Point point, Register predicate) {
    const ir::Value* x = node.operand(0);
    Register inside = kNoRegister;
    for (std::size_t axis = 0; axis < point.size(); ++axis) {
      const Dim& begin = op.before[axis];
      if (begin != 0) inside = builder_.both(inside, at_least(point[axis], begin));
      if (op.after[axis] != 0) inside = builder_.both(inside, below(point[axis], begin + x->shape()[axis]));
      point[axis] = point[axis] + -begin;
    }
    const Register element = read(x, point, builder_.both(predicate, inside));
    return builder_.select(inside, element, read(node.operand(1), {}, predicate));
  }

  Register concat(const ir::Node& node, int axis, const Point& point, Register predicate) {
    const Index& position = point[axis];
    const Dim& total = node.result()->shape()[axis];
    Register result = kNoRegister;
    Dim end = 0;
    for (const ir::Value* part : node.operands()) {
      const Dim begin = std::exchange(end, end + part->shape()[axis]);
      if (is_empty(part) || space_.provably_below(position, begin) ||
          space_.provably_at_least(position, end)) {
        continue;
      }
      const Register reached = result == kNoRegister ? kNoRegister : at_least(position, begin);
      const Register inside = builder_.both(reached, end == total ? kNoRegister : below(position, end));
      Point within = point;
      within[axis] = position + -begin;
      result = builder_.select(reached, read(part, within, builder_.both(predicate, inside)), result);
    }
    return result == kNoRegister ? builder_.zero(node.result()->element()) : result;
  }

  Register gather(const ir::Node& node, const ir::Gather& op, const Point& point, Register predicate) {
    const ir::Value* data = node.operand(0);
    Register has_elements = kNoRegister;
    Point source;
    std::size_t next_index = 1;
    for (std::size_t axis = 0; axis < op.axis_of.size(); ++axis) {
      const Dim& size = data->shape()[axis];
      if (op.axis_of[axis] != ir::kIndexed) {
        source.push_back(point[op.axis_of[axis]]);
        continue;
      }
      has_elements = builder_.both(has_elements, at_least({size}, 1));
      source.push_back(clamped_index(read_broadcast(node, next_index++, point, predicate), size));
    }
    const Register element = read(data, source, builder_.both(predicate, has_elements));
    return builder_.select(has_elements, element, builder_.zero(data->element()));
  }

  Index clamped_index(Register given, const Dim& size) {
    if (builder_[given].kind == Instruction::Kind::Literal && std::in_range<int>(builder_[given].integer)) {
      const std::int64_t known = builder_[given].integer;
      return {known < 0 ? max(size + known, 0) : min(known, size - 1)};
    }
    const Register index = builder_.cast(given, DataType::Int64);
    const Register zero = builder_.size(0);
    const Register is_negative = builder_.apply(ScalarFn::Less, index, zero);
    const Register from_end = builder_.apply(ScalarFn::Add, index, builder_.size(size));
    const Register wrapped = builder_.select(is_negative, from_end, index);
    const Register capped = builder_.apply(ScalarFn::Min, wrapped, builder_.size(size - 1));
    return space_.computed(builder_.apply(ScalarFn::Max, capped, zero), size);
  }

  Register from_dims(const ir::FromDims& op, const Index& position) {
    Register result = builder_.size(op.values.front());
    for (std::int64_t index = 1; index < std::ssize(op.values); ++index) {
      if (op.values[index] == op.values[index - 1] || space_.provably_below(position, index)) continue;
      const Register reached = at_least(position, index);
      result = builder_.select(reached, builder_.size(op.values[index]), result);
    }
    return builder_.cast(result, op.element);
  }

  // ---- Indices as registers. A condition is kNoRegister if it provably holds.

  Register at_least(const Index& index, const Dim& bound) {
    if (space_.provably_at_least(index, bound)) return kNoRegister;
    const auto [variable, limit] = space_.simplified_comparison(index, bound);
    const Register position = number(variable);
    return builder_.apply(ScalarFn::LessEqual, builder_.size(limit), position);
  }

  Register below(const Index& index, const Dim& bound) {
    if (space_.provably_below(index, bound)) return kNoRegister;
    const auto [variable, limit] = space_.simplified_comparison(index, bound);
    const Register position = number(variable);
    return builder_.apply(ScalarFn::Less, position, builder_.size(limit));
  }

  Register number(const Index& index) {
    Register sum = index.constant != 0 || index.terms.empty() ? builder_.size(index.constant) : kNoRegister;
    for (const auto& [atom, factor] : index.terms) {
      Register term = number_of_atom(atom);
      if (factor != 1) term = builder_.apply(ScalarFn::Mul, term, builder_.size(factor));
      sum = sum == kNoRegister ? term : builder_.apply(ScalarFn::Add, sum, term);
    }
    return sum;
  }

  Register number_of_atom(int position) {
    const IndexSpace::Atom& atom = space_.atom(position);
    if (atom.kind == AtomKind::Axis) return builder_.coordinate(atom.source);
    if (atom.kind == AtomKind::Computed) return atom.source;
    if (const auto found = quotients_.find(position); found != quotients_.end()) return found->second;
    awkward_.push_back({0, {{position, 1}}});
    const Register dividend = number(atom.dividend);
    return quotients_[position] = builder_.apply(ScalarFn::Div, dividend, builder_.size(atom.divisor));
  }

  const Analysis& analysis_;
  const Membership& membership_;
  IndexSpace space_;
  ProgramBuilder builder_;
  std::unordered_map<const ir::Value*, Evaluation> members_;
  std::unordered_map<const ir::Value*, std::vector<Evaluation>> evaluations_;
  std::unordered_map<int, Register> quotients_;
  std::vector<const ir::Value*> loaded_;
  std::vector<const ir::Node*> nodes_;
  /// Indices whose divisions cost instructions, or made the attempt fail.
  std::vector<Index> awkward_;
  bool failed_ = false;
};

void split_axis(const Split& split, Shape& space, std::vector<bool>& may_split) {
  space[split.axis] = split.inner;
  space.insert(space.begin() + split.axis, split.outer);
  may_split.insert(may_split.begin() + split.axis, true);
}

std::span<int> folded_axes(ir::Op& op) {
  if (auto* reduce = std::get_if<ir::Reduce>(&op)) return reduce->axes;
  if (auto* norm = std::get_if<ir::Norm>(&op)) return norm->axes;
  return {&std::get<ir::Softmax>(op).axis, 1};
}

}  // namespace

std::optional<LoweredProgram> lower_epilogue(const Analysis& analysis, const Membership& membership,
                                             const Group& group, std::span<const Write> writes) {
  Shape space = group.space.empty() ? Shape{1} : group.space;
  std::vector<bool> may_split(space.size(), true);
  may_split.back() = group.kind != Group::Kind::Anchored;
  while (true) {
    Lowering lowering(analysis, membership, space);
    std::optional<LoweredProgram> lowered = lowering.epilogue(group, writes);
    const std::optional<Split> split = lowering.helpful_split(may_split);
    if (!split) return lowered;
    split_axis(*split, space, may_split);
  }
}

LoweredProgram lower_prologue(const Analysis& analysis, const Membership& membership, const ir::Node& node,
                              ir::Op& anchor) {
  anchor = node.op();
  Shape space = node.operand(0)->shape();
  std::vector<bool> may_split(space.size(), true);
  may_split.back() = false;
  for (const int axis : folded_axes(anchor)) may_split[axis] = false;
  while (true) {
    Lowering lowering(analysis, membership, space);
    LoweredProgram lowered = lowering.prologue(node.operand(0));
    const std::optional<Split> split = lowering.helpful_split(may_split);
    if (!split) return lowered;
    split_axis(*split, space, may_split);
    for (int& axis : folded_axes(anchor)) axis += axis > split->axis ? 1 : 0;
  }
}

}  // namespace kiln::fuse
