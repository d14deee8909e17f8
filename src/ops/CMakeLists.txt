kiln_add_module(ops
  SOURCES activation.cpp assertion.cpp attention.cpp call.cpp control_flow.cpp conversion.cpp convolution.cpp
          detection.cpp einsum.cpp elementwise.cpp expr.cpp generator.cpp indexing.cpp interpolation.cpp linear.cpp
          linear_attention.cpp loss.cpp microsoft.cpp narrow.cpp normalization.cpp pooling.cpp
          quantization.cpp recurrent.cpp reduction.cpp region.cpp reshaping.cpp resize.cpp sampling.cpp
          selection.cpp sequence.cpp signal.cpp sizes.cpp slicing.cpp table.cpp window.cpp
  USES ir)
# These many small files run once a layer, so the time to compile them matters more than their speed.
set_target_properties(kiln_ops PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
target_compile_options(kiln_ops PRIVATE $<$<CONFIG:Release>:-Os>)
