kiln_add_module(cpu
  SOURCES backend.cpp bytecode.cpp epilogue.cpp epilogue_parts.cpp interpreter.cpp kernel.cpp machine.cpp plan.cpp
          programs.cpp sliding_window.cpp sum_epilogue.cpp thread_pool.cpp
          tactics/attention.cpp tactics/block_axes.cpp tactics/catalogue.cpp tactics/channelwise.cpp
          tactics/conv_transpose.cpp tactics/depth_first.cpp tactics/gemm.cpp tactics/hand_over.cpp
          tactics/image.cpp tactics/integer_gemm.cpp tactics/integer_panels.cpp tactics/integer_winograd.cpp
          tactics/irregular.cpp tactics/links.cpp tactics/map.cpp tactics/map_pieces.cpp tactics/normalise.cpp
          tactics/packed_gemm.cpp tactics/panels.cpp tactics/ranking.cpp tactics/reduce.cpp tactics/row_source.cpp
          tactics/scalar.cpp tactics/scatter.cpp tactics/winograd.cpp
  USES tune fuse ir shape support)

# kiln_add_instruction_set(<name> <table> <source> <compiler flag>...)
# Compiles vector kernels for one instruction set, as the table of that name.
function(kiln_add_instruction_set name table source)
  set(target kiln_cpu_${name})
  add_library(${target} OBJECT simd/${source})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE headers::highway)
  # Highway's own checks, which a sanitizer would switch on, call its library.
  target_compile_definitions(${target} PRIVATE KILN_SIMD_TABLE=${table} HWY_COMPILE_ONLY_STATIC HWY_IS_DEBUG_BUILD=0
                                               HWY_DISABLE_PCLMUL_AES HWY_DISABLE_F16C)
  # Optimised in every build: otherwise they are too slow to use, and would export inline functions.
  target_compile_options(${target} PRIVATE -O2 -fno-exceptions -fno-math-errno -fno-trapping-math -fopenmp-simd
                                           ${ARGN})
  kiln_enable_warnings(${target})
  target_sources(kiln_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512vl -mavx512dq -mavx512bw)
  kiln_add_instruction_set(baseline kBaseline kernels.cpp -mssse3)
  kiln_add_instruction_set(avx2 kAvx2 kernels.cpp ${avx2_flags})
  kiln_add_instruction_set(avx512 kAvx512 kernels.cpp ${avx512_flags})
  kiln_add_instruction_set(avx2_vnni kAvx2Vnni vnni.cpp ${avx2_flags} -mavxvnni)
  kiln_add_instruction_set(avx512_vnni kAvx512Vnni vnni.cpp ${avx512_flags} -mavx512vnni)
else()
  # Highway asks for the extension, but no kernel uses its instructions.
  kiln_add_instruction_set(baseline kBaseline kernels.cpp -march=armv8-a+crypto)
endif()
