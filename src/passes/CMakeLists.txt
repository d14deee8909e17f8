kiln_add_module(passes
  SOURCES affine.cpp coded_weights.cpp fold_constants.cpp fold_quantization.cpp fold_scales.cpp hoist_slices.cpp
          mask.cpp merge_siblings.cpp merge_summands.cpp optimize.cpp prune.cpp quantize.cpp quantize_weights.cpp
          quantized_products.cpp query.cpp recognise_attention.cpp recognise_functions.cpp rewriter.cpp
          simplify_algebra.cpp simplify_attention.cpp simplify_control_flow.cpp simplify_gathers.cpp
          simplify_indexing.cpp simplify_windows.cpp sink_broadcasts.cpp sink_layouts.cpp views.cpp
  USES ir)
