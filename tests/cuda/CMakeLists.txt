add_subdirectory(host)

add_library(kiln_tensor_core_cases STATIC
  attention_chain_cases.cpp low_precision_cases.cpp product_chain_cases.cpp tensor_core_cases.cpp)
target_link_libraries(kiln_tensor_core_cases PUBLIC kiln_cuda_cases)
target_compile_options(kiln_tensor_core_cases PRIVATE -O0)
kiln_enable_warnings(kiln_tensor_core_cases)

kiln_add_test(cuda_tensor_core_test SOURCES devices_test.cpp tensor_core_test.cpp USES tensor_core_cases)
set_property(TARGET cuda_tensor_core_test APPEND PROPERTY BUILD_RPATH ${KILN_NVRTC_12_FOLDER})
kiln_add_test(cuda_gpu_test SOURCES gpu/tactics_test.cpp USES tensor_core_cases LABELS gpu)

add_library(kiln_vendor_cases STATIC vendor_cases.cpp)
target_link_libraries(kiln_vendor_cases PUBLIC kiln_cuda_cases)
target_compile_options(kiln_vendor_cases PRIVATE -O0)
kiln_enable_warnings(kiln_vendor_cases)

add_library(kiln_fake_driver STATIC fake_driver.cpp)
target_include_directories(kiln_fake_driver PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_fake_driver PUBLIC kiln_cuda GTest::gtest)
target_compile_options(kiln_fake_driver PRIVATE -O0)
kiln_enable_warnings(kiln_fake_driver)

kiln_add_test(cuda_runtime_test SOURCES runtime_test.cpp vendor_test.cpp USES fake_driver vendor_cases)
kiln_add_test(cuda_vendor_gpu_test SOURCES gpu/vendor_test.cpp USES vendor_cases LABELS gpu)
