add_library(kiln_on_target_tests OBJECT
  on_target/data_dependent_test.cpp on_target/plugins_test.cpp on_target/profiles_test.cpp
  on_target/random_test.cpp)
target_link_libraries(kiln_on_target_tests PUBLIC kiln_engine kiln_fuse_testing kiln_testing GTest::gmock)
target_compile_options(kiln_on_target_tests PRIVATE -O0)
kiln_enable_warnings(kiln_on_target_tests)

kiln_add_test(engine_test
  SOURCES accuracy_budget_test.cpp build_test.cpp caches_test.cpp context_test.cpp engine_file_test.cpp
          fusion_reasons_test.cpp gpu_logic_test.cpp helpers.cpp planning_test.cpp on_target/cpu.cpp
  USES on_target_tests)
if(KILN_HAS_CUDA)
  target_sources(engine_test PRIVATE fake_gpu_test.cpp)
  target_link_libraries(engine_test PRIVATE kiln_fake_driver)
endif()
kiln_add_test(host_memory_test SOURCES host_memory_test.cpp USES engine)
kiln_add_test(engine_gpu_test SOURCES on_target/cuda.cpp USES on_target_tests LABELS gpu)
