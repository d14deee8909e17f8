#pragma once

// The reference kernel of each primitive. Attributes hold only constants, the operands have passed the type
// rules, and `shape`, that of the result, has at least one element.

#include <span>
#include <vector>

#include "ir/op.h"

namespace kiln::ir::reference {

using Operands = std::span<const Tensor>;

// elementwise.cpp
Tensor run(const Constant& op, Operands operands, const Extents& shape);
Tensor run(const Iota& op, Operands operands, const Extents& shape);
Tensor run(const FromDims& op, Operands operands, const Extents& shape);
Tensor run(const Map& op, Operands operands, const Extents& shape);

// movement.cpp
Tensor run(const Reshape& op, Operands operands, const Extents& shape);
Tensor run(const Transpose& op, Operands operands, const Extents& shape);
Tensor run(const Broadcast& op, Operands operands, const Extents& shape);
Tensor run(const Slice& op, Operands operands, const Extents& shape);
Tensor run(const Pad& op, Operands operands, const Extents& shape);
Tensor run(const Concat& op, Operands operands, const Extents& shape);

// indexing.cpp
Tensor run(const Gather& op, Operands operands, const Extents& shape);
Tensor run(const Scatter& op, Operands operands, const Extents& shape);

// rows.cpp
Tensor run(const Reduce& op, Operands operands, const Extents& shape);
Tensor run(const Scan& op, Operands operands, const Extents& shape);
Tensor run(const Norm& op, Operands operands, const Extents& shape);
Tensor run(const Softmax& op, Operands operands, const Extents& shape);

// windows.cpp
Tensor run(const Pool& op, Operands operands, const Extents& shape);
Tensor run(const Conv& op, Operands operands, const Extents& shape);
Tensor run(const ConvTranspose& op, Operands operands, const Extents& shape);

// products.cpp
Tensor run(const MatMul& op, Operands operands, const Extents& shape);
Tensor run(const PackedMatMul& op, Operands operands, const Extents& shape);
Tensor run(const Attention& op, Operands operands, const Extents& shape);

// selection.cpp. Compact runs even when its first result is empty.
std::vector<Tensor> run(const Sort& op, Operands operands, const Extents& shape);
std::vector<Tensor> run(const Compact& op, Operands operands, const Extents& shape);
Tensor run(const Suppress& op, Operands operands, const Extents& shape);

}  // namespace kiln::ir::reference
