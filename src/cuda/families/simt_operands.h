#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "cuda/families/job_writer.h"

namespace kiln::cuda {

/// A MatMul, PackedMatMul, Conv or ConvTranspose as `batches` of [rows, depth] x [depth, columns]:
/// kernels/simt_operands.cuh.
struct ProductShape {
  Dim batches;
  Dim rows;
  Dim columns;
  Dim depth;
};

/// Nothing for a problem of another kind.
std::optional<ProductShape> product_shape(const fuse::Problem& problem);

/// Describes the matrices, to be read in vectors of up to `most` elements, and names the template that does.
std::string_view write_operands(JobWriter& job, const ProductShape& shape, int most);

/// Where the batches, rows and columns of a MatMul lie. Packing may have changed the strides of B.
void write_matmul_offsets(JobWriter& job, std::span<const Dim> b_strides);

/// The rows of a PackedMatMul, to be read likewise, and what kernels/packed_weights.cuh needs.
void write_packed_operands(JobWriter& job, int most);

/// The most codes of one block that a single load can bring.
int packed_run(const fuse::Problem& problem);

/// All operands and sizes, for a kernel whose lanes stream such runs.
void write_packed_runs(JobWriter& job, const ProductShape& shape);

/// Whether all inputs but the first are constants.
bool has_constant_weights(const fuse::Problem& problem);

Shape narrow_product_guards(const fuse::Problem& problem, const ProductShape& shape);

}  // namespace kiln::cuda
