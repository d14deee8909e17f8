# The GPU tests run the same cases.
add_library(kiln_cuda_cases STATIC
  anchor_cases.cpp chain_cases.cpp fold_cases.cpp irregular_cases.cpp pointwise_cases.cpp quantized_cases.cpp
  trials.cpp)
target_include_directories(kiln_cuda_cases PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_cuda_cases PUBLIC kiln_cuda)
target_compile_options(kiln_cuda_cases PRIVATE -O0)
kiln_enable_warnings(kiln_cuda_cases)

kiln_add_test(cuda_host_test
  SOURCES block_runner.cpp emulated_test.cpp emulator.cpp plan_test.cpp
  USES cuda tensor_core_cases fuse_testing)
# A fortified longjmp refuses to switch between the stacks of fibers.
set_source_files_properties(block_runner.cpp PROPERTIES COMPILE_OPTIONS -U_FORTIFY_SOURCE)
set_source_files_properties(emulator.cpp PROPERTIES COMPILE_DEFINITIONS
  "KILN_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";KILN_SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\"")
