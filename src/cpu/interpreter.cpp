#include "cpu/interpreter.h"

#include <cstring>
#include <numeric>

namespace kiln::cpu {
namespace {

/// The columns of a block in which some access runs down the rows.
constexpr Index kTransposedColumns = 64;
/// Slots, beyond the program's own, in which the arguments of a scalar loop are made dense.
constexpr int kArgumentSlots = 3;

struct Size {
  Index rows = 1;
  Index columns = 1;
};

template <class Action>
void with_word_of_size(Index size, const Action& action) {
  switch (size) {
    case 1: return action.template operator()<std::uint8_t>();
    case 2: return action.template operator()<std::uint16_t>();
    case 4: return action.template operator()<std::uint32_t>();
    default: return action.template operator()<std::uint64_t>();
  }
}

template <class T>
T* element(const Block& block, Index row, Index column) {
  return static_cast<T*>(block.data) + row * block.row_stride + column * block.column_stride;
}

template <class Word>
void copy_row(const Word* from, Index from_stride, Word* to, Index to_stride, Index count) {
  if (from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * sizeof(Word));
  } else if (sizeof(Word) == 1 && from_stride == 0 && to_stride == 1) {
    std::memset(to, static_cast<int>(*from), count);
  } else {
    for (Index c = 0; c < count; ++c) std::memcpy(to + c * to_stride, from + c * from_stride, sizeof(Word));
  }
}

template <class Word>
void copy_words(const Block from, const Block to, Size size) {
  if (size.columns == 1)
    return copy_row(element<Word>(from, 0, 0), from.row_stride, element<Word>(to, 0, 0), to.row_stride,
                    size.rows);
  for (Index r = 0; r < size.rows; ++r) {
    copy_row(element<Word>(from, r, 0), from.column_stride, element<Word>(to, r, 0), to.column_stride,
             size.columns);
  }
}

/// Pads and concatenations switch their predicates rarely, so a row goes in runs on which it is constant.
template <class Word>
void copy_row_where(const bool* enabled, const Word* from, Index from_stride, Word* to, Index count) {
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    const void* const change = std::memchr(enabled + begin, !enabled[begin], count - begin);
    end = change != nullptr ? static_cast<const bool*>(change) - enabled : count;
    if (enabled[begin]) {
      copy_row(from + begin * from_stride, from_stride, to + begin, 1, end - begin);
    } else {
      std::memset(to + begin, 0, (end - begin) * sizeof(Word));
    }
  }
}

template <class Word>
void gather_words(const Block from, const Block displacement, const Block predicate, const Block to,
                  Size size) {
  constexpr Index kLongRow = 24;
  static constexpr Word kZero = 0;
  for (Index r = 0; r < size.rows; ++r) {
    const Word* const row = element<Word>(from, r, 0);
    const Index* const shifts = element<Index>(displacement, r, 0);
    const bool* const enabled = element<bool>(predicate, r, 0);
    Word* const result = element<Word>(to, r, 0);
    if (predicate.column_stride == 0 && !*enabled) {
      std::memset(result, 0, size.columns * sizeof(Word));
    } else if (predicate.column_stride == 0 && displacement.column_stride == 0) {
      copy_row(row + *shifts, from.column_stride, result, 1, size.columns);
    } else if (displacement.column_stride == 0 && size.columns >= kLongRow) {
      copy_row_where(enabled, row + *shifts, from.column_stride, result, size.columns);
    } else if (predicate.column_stride == 0 && from.column_stride == 0) {
      for (Index c = 0; c < size.columns; ++c) std::memcpy(result + c, row + shifts[c], sizeof(Word));
    } else {
      for (Index c = 0; c < size.columns; ++c) {
        const Index at = c * from.column_stride + shifts[c * displacement.column_stride];
        std::memcpy(result + c, enabled[c * predicate.column_stride] ? row + at : &kZero, sizeof(Word));
      }
    }
  }
}

template <class Word>
void select_words(const std::array<Block, 3>& arguments, const Block to, Size size) {
  const auto& [condition, if_true, if_false] = arguments;
  // A pad's condition holds for whole rows.
  const Index run = condition.column_stride == 0 ? size.columns : 1;
  for (Index r = 0; r < size.rows; ++r) {
    for (Index c = 0; c < size.columns; c += run) {
      const Block& from = *element<bool>(condition, r, c) ? if_true : if_false;
      if (run == 1) {
        std::memcpy(element<Word>(to, r, c), element<Word>(from, r, c), sizeof(Word));
      } else {
        copy_row(element<Word>(from, r, 0), from.column_stride, element<Word>(to, r, 0), 1, run);
      }
    }
  }
}

bool is_dense_column(const Block& block) { return block.row_stride == 0 || block.row_stride == 1; }

/// Whether the place steps through the space as a dense tensor would.
bool is_dense(const Place& place, const Extents& space) {
  Index stride = 1;
  for (std::size_t axis = space.size(); axis-- > 0; stride *= space[axis]) {
    if (space[axis] != 1 && place.strides[axis] != stride) return false;
  }
  return true;
}

}  // namespace

/// The program on one block, whose rows are neighbours on the last axis but one. Every register has a column
/// stride of 0 or 1.
class Interpreter::BlockRun {
 public:
  BlockRun(const Interpreter& interpreter, const Frame& frame, Size size, Block exchange)
      : interpreter_(interpreter),
        steps_(interpreter.code_.steps),
        frame_(frame),
        size_(size),
        exchange_(exchange),
        rank_(static_cast<int>(interpreter.code_.space.size())),
        corner_(frame[interpreter.coordinates_]),
        registers_(frame[interpreter.registers_]) {}

  void run() {
    for (std::size_t index = 0; index < steps_.size(); ++index) registers_[index] = execute(steps_[index]);
  }

 private:
  Block execute(const Step& step) {
    switch (step.kind) {
      case Step::Kind::Constant: return {const_cast<std::byte*>(step.bits.data()), 0, 0};
      case Step::Kind::Coordinate: return coordinate(step);
      case Step::Kind::Load: return load(step);
      case Step::Kind::Gather: return gather(step);
      case Step::Kind::Vector: return apply_vector(step);
      case Step::Kind::Select: return select(step);
      case Step::Kind::Scalar: return apply_scalar(step);
      case Step::Kind::Store: break;
    }
    const Block& value = registers_[step.arguments[0]];
    const Block to = locate(step);
    if (value.data != to.data) copy(step, value, to, size_);
    return to;
  }

  Block locate(const Step& step) const {
    const Place& place = step.place;
    if (place.operand == Place::kExchange) return exchange_;
    const Index offset = std::inner_product(corner_, corner_ + rank_, place.strides.begin(), place.offset);
    return {frame_.operand<std::byte>(place.operand) + offset * step.element_size, place.strides[rank_ - 2],
            place.strides[rank_ - 1]};
  }

  /// Grows `size` along the axes on which `block` varies.
  void cover(Size& size, const Block& block) const {
    if (block.row_stride != 0) size.rows = size_.rows;
    if (block.column_stride != 0) size.columns = size_.columns;
  }

  Block slot(int number, Size size) const {
    return {frame_[interpreter_.slots_] + number * interpreter_.slot_bytes_, size.rows > 1 ? size.columns : 0,
            size.columns > 1 ? 1 : 0};
  }

  /// Where the result goes: straight to an output, if it is stored there as it is.
  Block result(const Step& step, Size size) const {
    if (step.sink != Step::kNone && size.rows == size_.rows && size.columns == size_.columns) {
      if (const Block output = locate(steps_[step.sink]); output.column_stride == 1) return output;
    }
    return slot(step.slot, size);
  }

  void copy(const Step& step, const Block& from, const Block& to, Size size) const {
    if (step.element_size == sizeof(float))
      return interpreter_.simd_->copy(from, to, size.rows, size.columns);
    with_word_of_size(step.element_size, [&]<class Word>() { copy_words<Word>(from, to, size); });
  }

  Block coordinate(const Step& step) const {
    const Size size = {step.axis == rank_ - 2 ? size_.rows : 1, step.axis == rank_ - 1 ? size_.columns : 1};
    const Block to = slot(step.slot, size);
    auto* const first = static_cast<Index*>(to.data);
    std::iota(first, first + size.rows * size.columns, corner_[step.axis]);
    return to;
  }

  Block load(const Step& step) const {
    const Block from = locate(step);
    const bool repeats_along_rows = from.column_stride == 0;
    if (repeats_along_rows ? is_dense_column(from) : from.column_stride == 1) return from;
    Size size;
    cover(size, from);
    const Block to = result(step, size);
    copy(step, from, to, size);
    return to;
  }

  Block gather(const Step& step) const {
    Index none = 0;
    bool always = true;
    const auto argument = [&](int index, void* otherwise) {
      return step.arguments[index] != Step::kNone ? registers_[step.arguments[index]]
                                                  : Block{otherwise, 0, 0};
    };
    const Block from = locate(step);
    const Block displacement = argument(0, &none);
    const Block predicate = argument(1, &always);
    Size size;
    for (const Block* block : {&from, &displacement, &predicate}) cover(size, *block);
    const Block to = result(step, size);
    with_word_of_size(step.element_size,
                      [&]<class Word>() { gather_words<Word>(from, displacement, predicate, to, size); });
    return to;
  }

  /// Gives the number of arguments.
  int collect_arguments(const Step& step, std::array<Block, 3>& arguments, Size& size) const {
    int count = 0;
    for (; count < 3 && step.arguments[count] != Step::kNone; ++count) {
      arguments[count] = registers_[step.arguments[count]];
      cover(size, arguments[count]);
    }
    return count;
  }

  Block apply_vector(const Step& step) const {
    std::array<Block, 3> arguments = {};
    Size size;
    collect_arguments(step, arguments, size);
    const Block to = result(step, size);
    // One column fills vectors only as a row.
    if (size.columns == 1 && to.row_stride == 1 && std::ranges::all_of(arguments, is_dense_column)) {
      for (Block& argument : arguments) argument = {argument.data, 0, argument.row_stride};
      step.vector(arguments.data(), {to.data, 0, 1}, 1, size.rows);
    } else {
      step.vector(arguments.data(), to, size.rows, size.columns);
    }
    return to;
  }

  Block select(const Step& step) const {
    std::array<Block, 3> arguments;
    Size size;
    collect_arguments(step, arguments, size);
    const Block to = result(step, size);
    with_word_of_size(step.element_size, [&]<class Word>() { select_words<Word>(arguments, to, size); });
    return to;
  }

  Block apply_scalar(const Step& step) const {
    std::array<Block, 3> arguments;
    Size size;
    const int count = collect_arguments(step, arguments, size);
    std::array<const void*, 3> arrays = {};
    for (int index = 0; index < count; ++index) {
      const Block& argument = arguments[index];
      arrays[index] = argument.data;
      if ((size.columns == 1 || argument.column_stride == 1) &&
          (size.rows == 1 || argument.row_stride == size.columns)) {
        continue;
      }
      const Block dense = slot(interpreter_.code_.slot_count + index, size);
      copy(steps_[step.arguments[index]], argument, dense, size);
      arrays[index] = dense.data;
    }
    const Block to = slot(step.slot, size);
    step.scalar(to.data, arrays.data(), size.rows * size.columns);
    return to;
  }

  const Interpreter& interpreter_;
  const std::vector<Step>& steps_;
  const Frame& frame_;
  Size size_;
  Block exchange_;
  int rank_;
  const Index* corner_;
  Block* registers_;
};

Interpreter::Interpreter(Plan& plan, const fuse::ScalarProgram& program, DataType exchange_type)
    : simd_(&plan.simd()),
      code_(compile(plan, program, exchange_type)),
      exchange_size_(static_cast<Index>(size_of(exchange_type))),
      rows_(element_count(std::span(code_.space).first(code_.space.size() - 1))) {
  const std::vector<Step>& steps = code_.steps;
  Index widest = 1;
  for (const Step& step : steps) {
    widest = std::max(widest, step.element_size);
    const Extents& strides = step.place.strides;
    if (!strides.empty() && std::abs(strides.back()) > 1 && strides.end()[-2] == 1) transposes_ = true;
  }
  is_dense_load_ = program.stores.empty() && steps.size() == 2 && steps[0].kind == Step::Kind::Load &&
                   is_dense(steps[0].place, code_.space);
  slot_bytes_ = round_up(std::min(rows_ * columns(), kBlockSize) * widest, Plan::kAlignment);
  const bool has_scalar_loops = std::ranges::count(steps, Step::Kind::Scalar, &Step::kind) > 0;
  slots_ =
      plan.reserve<std::byte>((code_.slot_count + (has_scalar_loops ? kArgumentSlots : 0)) * slot_bytes_);
  registers_ = plan.reserve<Block>(std::ssize(steps));
  coordinates_ = plan.reserve<Index>(std::ssize(code_.space));
}

double Interpreter::cycles() const {
  double per_point = transposes_ ? 0.5 : 0;
  for (const Step& step : code_.steps) {
    using enum Step::Kind;
    per_point += step.kind == Scalar || step.kind == Select || step.kind == Gather ? 1 : 0.15;
  }
  return per_point * static_cast<double>(rows_ * columns());
}

void Interpreter::run(const Frame& frame, const Tile& tile, void* exchange, Index exchange_stride) const {
  const Extents& space = code_.space;
  const std::size_t row_axis = space.size() - 2;
  Index* const corner = frame[coordinates_];
  const bool is_tall = transposes_ && std::min(tile.rows, space[row_axis]) >= 4;
  const Index block_columns = std::min(tile.columns, is_tall ? kTransposedColumns : kBlockSize);
  const Index block_rows = kBlockSize / block_columns;
  for (Index r = 0, rows = 0; r < tile.rows; r += rows) {
    Index rest = tile.row + r;
    for (std::size_t axis = row_axis; axis > 0; rest /= space[axis--]) corner[axis] = rest % space[axis];
    corner[0] = rest;
    rows = std::min({tile.rows - r, block_rows, space[row_axis] - corner[row_axis]});
    for (Index c = 0; c < tile.columns; c += block_columns) {
      corner[row_axis + 1] = tile.column + c;
      Block part = {nullptr, exchange_stride, 1};
      if (exchange != nullptr) {
        part.data = static_cast<std::byte*>(exchange) + (r * exchange_stride + c) * exchange_size_;
      }
      BlockRun(*this, frame, {rows, std::min(block_columns, tile.columns - c)}, part).run();
    }
  }
}

void Interpreter::run(const Frame& frame, Range points, void* exchange) const {
  const Index width = columns();
  for (Index point = points.begin; point < points.end;) {
    const Index left = points.end - point;
    const Index column = point % width;
    const Tile tile = column == 0 && left >= width
                          ? Tile{point / width, left / width, 0, width}
                          : Tile{point / width, 1, column, std::min(left, width - column)};
    run(frame, tile, static_cast<std::byte*>(exchange) + (point - points.begin) * exchange_size_, width);
    point += tile.rows * tile.columns;
  }
}

const void* Interpreter::dense_values(const Frame& frame) const {
  if (!is_dense_load_) return nullptr;
  const Place& place = code_.steps.front().place;
  return frame.operand<std::byte>(place.operand) + place.offset * exchange_size_;
}

}  // namespace kiln::cpu
