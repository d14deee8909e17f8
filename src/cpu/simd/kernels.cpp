// Compiled once for each instruction set, with KILN_SIMD_TABLE as the name of its table.

#include "cpu/simd/kernels.h"

#include "cpu/simd/attention.h"
#include "cpu/simd/bytes.h"
#include "cpu/simd/casts.h"
#include "cpu/simd/depthwise.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/gemm.h"
#include "cpu/simd/integers.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/sums.h"
#include "cpu/simd/window.h"
#include "cpu/simd/winograd.h"

namespace kiln::cpu::simd {

static_assert(kMaxPanelVectors * kLanes <= kMaxTileColumns);

constinit const Kernels KILN_SIMD_TABLE = {
    .lanes = kLanes,
    .max_panel_vectors = kMaxPanelVectors,
    .tile_rows = tile_rows,
    .gemm = gemm,
    .channel_conv = channel_conv,
    .depthwise_line = depthwise_line,
    .attention_row = attention_row,
    .softmax_step = softmax_step,
    .dot_rows = dot_rows,
    .mix_rows = mix_rows,
    .winograd2 = {winograd_input<2>, winograd_output<2>},
    .winograd4 = {winograd_input<4>, winograd_output<4>},
    .integers = kIntegerKernels<TwoShorts>,
    .integer_winograd = {integer_winograd_input, integer_winograd_output},
    .finish_sums = finish_sums,
    .run_sum_ending = run_sum_ending,
    .expand_column = expand_column,
    .max_pool = max_pool,
    .sum_pool = sum_pool,
    .norm = norm,
    .softmax = softmax,
    .fold_row = fold_row,
    .fold_columns = fold_columns,
    .find_in_columns = find_in_columns,
    .finish = finish,
    .copy = copy,
    .function = function,
    .cast = cast,
    .quantize_bytes = quantize_bytes,
};

}  // namespace kiln::cpu::simd
