# As in tests/engine, the tests of on_target_test.cpp are linked once for each target.
add_library(kiln_inspect_on_target OBJECT on_target_test.cpp)
target_link_libraries(kiln_inspect_on_target PUBLIC kiln_inspect kiln_fuse_testing kiln_testing GTest::gmock)
target_compile_options(kiln_inspect_on_target PRIVATE -O0)
kiln_enable_warnings(kiln_inspect_on_target)

kiln_add_test(inspect_test
  SOURCES drift_test.cpp workload_test.cpp ../engine/on_target/cpu.cpp USES inspect_on_target)
kiln_add_test(inspect_gpu_test SOURCES ../engine/on_target/cuda.cpp USES inspect_on_target LABELS gpu)

if(KILN_HAS_NVTX)
  # The Python tests attach this one to kilnexec.
  add_library(nvtx_recorder MODULE nvtx_recorder.cpp)
  target_link_libraries(nvtx_recorder PRIVATE headers::cuda)
  kiln_enable_warnings(nvtx_recorder)
  set_target_properties(nvtx_recorder PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
