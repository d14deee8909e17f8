#include <algorithm>
#include <utility>

#include "ops/sizes.h"
#include "ops/table.h"

namespace kiln::ops {
namespace {

Items shape_of(const Call& call) {
  const Expr x = call.input(0);
  const auto bound = [&](std::int64_t axis) {
    return static_cast<int>(std::clamp<std::int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = bound(call.integer("start", 0));
  return {call.emitter().from_dims(x.dims(start, std::max(start, bound(call.integer("end", x.rank())))))};
}

Items element_count_of(const Call& call) { return {call.emitter().from_dim(call.input(0).count())}; }

Shape symbols_of(const Dim& dim) {
  Shape symbols;
  dim.collect_symbols(symbols);
  return symbols;
}

// A size that the tensor has nothing to do with, less a constant, is not one of the tensor's sizes: it
// carries a number that the caller chose, and may mean 0 or -1.
Shape resolve_carried_entries(Expr x, Shape request, bool allow_zero) {
  const Shape own = symbols_of(x.count());
  const auto is_carried = [&](const Dim& entry) {
    const Shape symbols = symbols_of(entry);
    if (symbols.size() != 1 || std::ranges::count(own, symbols.front()) > 0) return false;
    const Dim offset = entry - symbols.front();
    return offset.is_constant() && offset.constant() < 0 && !provably_less(0, entry);
  };
  std::vector<int> carried;
  Dim others = 1;
  for (int axis = 0; axis < std::ssize(request); ++axis) {
    Dim& entry = request[axis];
    if (is_carried(entry)) {
      carried.push_back(axis);
      if (!allow_zero && axis < x.rank()) entry = entry + x.dim(axis) * (1 - min(max(entry, -entry), 1));
    }
    others = others * (entry == 0 && !allow_zero && axis < x.rank() ? x.dim(axis) : max(entry, 1));
  }
  if (std::ranges::count(request, Dim(-1)) > 0) return request;
  for (const int axis : carried) {
    Dim& entry = request[axis];
    x.emitter().require_less_equal(-1, entry, "a new dimension must be at least -1");
    entry = max(entry, 0) + max(-entry, 0) * floor_div(x.count(), max(others, 1));
  }
  return request;
}

// Gives the entries that only the data decides their meaning as 0 or -1 at run time, before they become
// symbols. A known entry that is a symbolic size stands for itself.
Shape requested_shape(Expr x, Expr request, bool allow_zero) {
  const auto known = known_elements(request);
  if (std::ranges::count(known, std::optional<Dim>()) == 0)
    return resolve_carried_entries(x, read_sizes(request), allow_zero);

  Expr entries = cast(flattened(request), DataType::Int64);
  if (!allow_zero) {
    Shape copied = x.shape();
    copied.resize(known.size(), 0);
    entries = select(equal(entries, 0), x.emitter().from_dims(copied), entries);
  }
  const Expr others = map(Fn::Abs, reduce(Reduction::Product, entries, {0}));
  entries = select(equal(entries, -1), x.count() / others, entries);
  Shape shape;
  for (const auto& entry : known)
    shape.push_back(entry ? *entry : read_size(pick(entries, 0, std::ssize(shape))));
  return shape;
}

// An exporter may state a size by a formula of its own, which holds only for the inputs that the model takes.
// The one that follows from the tensor keeps the Reshape a matter of merging and splitting axes.
void restate_size(Expr x, Shape& shape) {
  for (Dim& size : shape) {
    if (size.is_constant() || product(shape) == x.count()) continue;
    const Dim stated = std::exchange(size, 1);
    const Dim others = product(shape);
    const Dim own = others != 0 ? exact_div(x.count(), others).value_or(stated) : stated;
    size = std::ranges::is_permutation(symbols_of(own), symbols_of(stated)) && own * others == x.count()
               ? own
               : stated;
    x.emitter().require_equal(size, stated, "a reshape must keep the number of elements");
  }
}

Items reshape_layer(const Call& call) {
  const Expr x = call.input(0);
  const bool allow_zero = call.flag("allowzero");
  const Shape request = requested_shape(x, call.input(1), allow_zero);
  Shape shape = request;
  std::optional<int> inferred;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !allow_zero) {
      shape[axis] = x.dim(axis);
    } else if (shape[axis] == -1 && !inferred) {
      inferred = axis;
      shape[axis] = 1;
    } else if (provably_less(shape[axis], 0)) {
      invalid("cannot reshape {} to {}: only one entry may be negative, and it must be -1", x.shape(),
              request);
    } else {
      call.emitter().require_less_equal(0, shape[axis], "a new dimension must not be negative");
    }
  }
  if (inferred) {
    const Dim others = product(shape);
    if (others == 0) invalid("cannot reshape {} to {}: the -1 could be any size", x.shape(), request);
    shape[*inferred] = exact_div(x.count(), others).value_or(floor_div(x.count(), others));
  } else {
    restate_size(x, shape);
  }
  return {reshape(x, std::move(shape))};
}

Items flatten(const Call& call) {
  const Expr x = call.input(0);
  const std::int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.axis(given);
  return {reshape(x, {product(x.dims(0, axis)), product(x.dims(axis))})};
}

Items squeeze_layer(const Call& call) {
  const Expr x = call.input(0);
  Axes axes = checked_axes(call.attribute_or_constant("axes", 1).value_or(Extents{}), x.rank());
  for (const int axis : axes)
    call.emitter().require_equal(x.dim(axis), 1, "a squeezed axis must have size 1");
  if (axes.empty()) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim& size = x.dim(axis);
      if (size == 1) {
        axes.push_back(axis);
      } else if (!provably_different(size, 1)) {
        // The rank is fixed when the engine is built.
        call.emitter().require_less_equal(
            1, max(size - 1, 1 - size), "a Squeeze without axes keeps a dynamic axis, so that must not be 1");
      }
    }
  }
  return {without_axes(x, axes)};
}

Items unsqueeze_layer(const Call& call) {
  const Expr x = call.input(0);
  const auto given = call.attribute_or_constant("axes", 1);
  if (!given) invalid("Unsqueeze needs axes");
  Axes axes = checked_axes(*given, x.rank() + static_cast<int>(given->size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return {reshape(x, std::move(shape))};
}

Items transpose_layer(const Call& call) {
  const Expr x = call.input(0);
  Axes reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return {transpose(x, call.has("perm") ? checked_axes(call.integers("perm"), x.rank()) : reversed)};
}

Items expand_layer(const Call& call) { return {expand(call.input(0), read_sizes(call.input(1)))}; }

Items tile(const Call& call) {
  const Expr x = call.input(0);
  const Shape repeats = read_sizes(call.input(1));
  if (std::ssize(repeats) != x.rank()) invalid("cannot tile shape {} by {}", x.shape(), repeats);
  Shape spaced;
  Shape repeated;
  Shape result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    call.emitter().require_less_equal(0, repeats[axis], "a repeat count must not be negative");
    if (repeats[axis] != 1) {
      spaced.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    if (repeats[axis] == 1 || x.dim(axis) != 1) {
      spaced.push_back(x.dim(axis));
      repeated.push_back(x.dim(axis));
    }
    result.push_back(repeats[axis] * x.dim(axis));
  }
  return {reshape(broadcast_to(reshape(x, spaced), repeated), result)};
}

std::int64_t block_size(const Call& call) {
  const std::int64_t block = call.integer("blocksize");
  if (block < 1 || block > 1 << 20) invalid("the block size {} is out of range", block);
  return block;
}

Items depth_to_space(const Call& call) {
  const Expr x = require_rank(call.input(0), 4, "the input");
  const std::int64_t block = block_size(call);
  const Dim depth = floor_div(x.dim(1), block * block);
  const Expr blocks =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(x, {x.dim(0), block, block, depth, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), depth, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return {reshape(blocks, {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block})};
}

Items space_to_depth(const Call& call) {
  const Expr x = require_rank(call.input(0), 4, "the input");
  const std::int64_t block = block_size(call);
  const Dim height = floor_div(x.dim(2), block);
  const Dim width = floor_div(x.dim(3), block);
  const Axes order =
      call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  const Expr blocks = transpose(reshape(x, {x.dim(0), x.dim(1), height, block, width, block}), order);
  return {reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width})};
}

}  // namespace

Operators reshaping_operators() {
  static constexpr Operator kOperators[] = {
      {"DepthToSpace", depth_to_space, 1, "blocksize mode"},
      {"Expand", expand_layer, 2},
      {"Flatten", flatten, 1, "axis"},
      {"Reshape", reshape_layer, 2, "allowzero"},
      {"Shape", shape_of, 1, "end start"},
      {"Size", element_count_of},
      {"SpaceToDepth", space_to_depth, 1, "blocksize mode"},
      {"Squeeze", squeeze_layer, 2, "axes"},
      {"Tile", tile, 2},
      {"Transpose", transpose_layer, 1, "perm"},
      {"Unsqueeze", unsqueeze_layer, 2, "axes"},
  };
  return kOperators;
}

}  // namespace kiln::ops
