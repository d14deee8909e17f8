#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/kernels.h"
#include "ir/reference/strided.h"
#include "ir/reference/wide.h"

namespace kiln::ir::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// `b` is transposed: [columns, depth].
template <class T>
void multiply(const T* a, const T* b, T* result, std::int64_t rows, std::int64_t columns,
              std::int64_t depth) {
  for (std::int64_t first = 0; first < columns; first += kColumnBlock) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = first; column < std::min(first + kColumnBlock, columns); ++column) {
        result[row * columns + column] = dot(a + row * depth, b + column * depth, depth);
      }
    }
  }
}

// Turns scores into the weights of a softmax.
void normalise(std::vector<double>& scores, bool zero_if_masked) {
  double peak = -kInfinity;
  for (const double score : scores) peak = apply<ScalarFn::Max>(peak, score);
  if (zero_if_masked && peak == -kInfinity) {
    scores.clear();
    return;
  }
  for (double& score : scores) score = std::exp(score - peak);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
}

}  // namespace

Tensor run(const MatMul& /*op*/, Operands operands, const Extents& shape) {
  const DataType type = operands[0].type();
  const std::size_t batch_rank = operands[1].shape().size() - 2;
  Axes swap_last(batch_rank + 2);
  std::iota(swap_last.begin(), swap_last.end(), 0);
  std::swap(swap_last[batch_rank], swap_last[batch_rank + 1]);
  const Tensor a = operands[0].converted(wide_type(type));
  const Tensor b = transposed(operands[1], swap_last).converted(wide_type(type));
  const std::int64_t rows =
      element_count(std::span(shape).subspan(batch_rank, shape.size() - batch_rank - 1));

  Tensor result(wide_type(type), shape);
  Walk walk(Extents(shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(batch_rank)),
            {repeating_strides(a.shape(), batch_rank), repeating_strides(b.shape(), batch_rank),
             strides_of(shape)});
  dispatch_wide(type, [&]<class T>() {
    for (; !walk.done(); walk.next()) {
      multiply(a.values<T>().data() + walk.offset(0), b.values<T>().data() + walk.offset(1),
               result.mutable_values<T>().data() + walk.offset(2), rows, shape.back(), a.shape().back());
    }
  });
  return result.converted(product_type(type));
}

Tensor run(const PackedMatMul& op, Operands operands, const Extents& shape) {
  const Tensor x = operands[0].converted(DataType::Float64);
  const std::int64_t depth = x.shape().back();
  const std::int64_t blocks = operands[2].shape().back();
  Tensor weights(DataType::Float64, {shape.back(), depth});
  for (std::int64_t column = 0; column < shape.back(); ++column) {
    for (std::int64_t k = 0; k < depth; ++k) {
      const std::int64_t bit = (column * blocks * op.block + k) * op.bits;
      const int code = (operands[1].values<std::uint8_t>()[bit / 8] >> (bit % 8)) % (1 << op.bits);
      const std::int64_t block = column * blocks + k / op.block;
      const double zero =
          operands.size() == 4 ? double{operands[3].values<float>()[block]} : op.default_zero_point();
      weights.mutable_values<double>()[column * depth + k] =
          (code - zero) * operands[2].values<float>()[block];
    }
  }
  Tensor result(DataType::Float64, shape);
  multiply(x.values<double>().data(), weights.values<double>().data(), result.mutable_values<double>().data(),
           result.size() / shape.back(), shape.back(), depth);
  return result.converted(operands[0].type());
}

Tensor run(const Attention& op, Operands operands, const Extents& shape) {
  const Tensor q = operands[0].converted(DataType::Float64);
  const Tensor k = operands[1].converted(DataType::Float64);
  const Tensor v = operands[2].converted(DataType::Float64);
  const Tensor bias =
      operands.size() == 4 ? operands[3].converted(DataType::Float64) : Tensor::zeros(DataType::Float64, {});
  const Extents bias_strides = repeating_strides(bias.shape(), 4);
  const std::int64_t keys = k.shape()[1];
  const std::int64_t groups = k.shape()[2];
  const std::int64_t depth = q.shape()[3];
  const std::int64_t width = shape[3];
  const std::int64_t reach = op.causal ? std::min(op.causal_offset.constant(), keys) : keys;

  Tensor result = Tensor::zeros(DataType::Float64, shape);
  const Extents queries = {shape[0], shape[1], shape[2]};
  std::vector<double> scores;
  for (Walk walk(queries, {strides_of(queries), {bias_strides[0], bias_strides[2], bias_strides[1]}});
       !walk.done(); walk.next()) {
    const Extents& point = walk.point();
    const std::int64_t first_key = point[0] * keys * groups + point[2] / (shape[2] / groups);
    const double* query = q.values<double>().data() + walk.offset(0) * depth;
    const double* key = k.values<double>().data() + first_key * depth;
    const double* value = v.values<double>().data() + first_key * width;
    const double* biases = bias.values<double>().data() + walk.offset(1);
    double* out = result.mutable_values<double>().data() + walk.offset(0) * width;

    scores.assign(static_cast<std::size_t>(keys), -kInfinity);
    for (std::int64_t j = 0; j < keys && j <= point[1] + reach; ++j) {
      scores[j] = op.scale * dot(query, key + j * groups * depth, depth) + biases[j * bias_strides[3]];
      // A large mask swallows the product, which decides the weights of a row that is masked throughout.
      if (operands[0].type() != DataType::Float64) scores[j] = static_cast<float>(scores[j]);
    }
    normalise(scores, op.zero_masked_rows);
    for (std::int64_t j = 0; j < std::ssize(scores); ++j) {
      for (std::int64_t c = 0; c < width; ++c) out[c] += scores[j] * value[j * groups * width + c];
    }
  }
  return result.converted(operands[0].type());
}

}  // namespace kiln::ir::reference
