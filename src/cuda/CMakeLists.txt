file(GLOB kernel_headers CONFIGURE_DEPENDS kernels/*.cuh)
add_custom_command(
  OUTPUT kernel_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/kernels
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_kernels.cmake
  DEPENDS ${kernel_headers} embed_kernels.cmake
  COMMENT "Embedding the CUDA kernels")

include(families/sources.cmake)
kiln_add_module(cuda
  SOURCES ${KILN_CUDA_PLAN_SOURCES} backend.cpp ${CMAKE_CURRENT_BINARY_DIR}/kernel_headers.cpp
          absent_backend.cpp planning_backend.cpp runtime/compiled_code.cpp
          runtime/code_store.cpp runtime/compiler.cpp runtime/constant_store.cpp runtime/driver.cpp runtime/gpu.cpp
          runtime/planned_kernel.cpp runtime/shared_library.cpp runtime/tensor_map.cpp runtime/test_bench.cpp
          tensor_core/families.cpp tensor_core/flash_attention.cpp tensor_core/mma.cpp tensor_core/operands.cpp
          tensor_core/flash_heads.cpp tensor_core/wgmma_attention.cpp tensor_core/wgmma_instruction.cpp
          tensor_core/packed_fragments.cpp tensor_core/stem.cpp tensor_core/wgmma.cpp tensor_core/wgmma_packing.cpp
          tensor_core/wgmma_ranking.cpp tensor_core/wgmma_shape.cpp tensor_core/wgmma_sparse.cpp
          tensor_core/chain_links.cpp tensor_core/window_chain.cpp tensor_core/wgmma_norm.cpp
          tensor_core/chain_ranking.cpp tensor_core/later_products.cpp tensor_core/wgmma_chain.cpp
          tensor_core/wgmma_heads.cpp tensor_core/code_packing.cpp tensor_core/wgmma_packed.cpp
  USES tune
  LIBRARIES headers::cuda Threads::Threads ${CMAKE_DL_LIBS})

target_sources(kiln_cuda PRIVATE vendor/ending.cpp vendor/geometry.cpp vendor/vendor_kernel.cpp vendor/vendors.cpp)

# A library whose headers are missing only loses its tactics. cudnn_graph.h is new in cuDNN 9.
function(kiln_add_vendor name header)
  find_path(KILN_${name}_INCLUDE_DIR ${header} HINTS ${KILN_CUDA_INCLUDE_DIR})
  if(NOT KILN_${name}_INCLUDE_DIR OR NOT EXISTS ${KILN_CUDA_INCLUDE_DIR}/crt/host_defines.h)
    message(STATUS "TensorKiln: ${header} or the CUDA runtime's headers are missing, so there are no ${name} tactics")
    return()
  endif()
  target_sources(kiln_cuda PRIVATE ${ARGN})
  target_include_directories(kiln_cuda SYSTEM PRIVATE ${KILN_${name}_INCLUDE_DIR})
  set_property(SOURCE vendor/vendors.cpp APPEND PROPERTY COMPILE_DEFINITIONS KILN_HAS_${name})
endfunction()
kiln_add_vendor(CUBLASLT cublasLt.h vendor/cublaslt.cpp)
kiln_add_vendor(CUDNN cudnn_graph.h vendor/cudnn.cpp vendor/cudnn_api.cpp vendor/cudnn_operations.cpp)
