# These use the shared libraries, and so the GPU if there is one.
kiln_add_test(tensorrt_test SOURCES calibrator_test.cpp call_order_test.cpp legacy_test.cpp plugin_test.cpp programs_test.cpp
              LIBRARIES kiln::kiln kiln::nvinfer)
set_target_properties(tensorrt_test PROPERTIES UNITY_BUILD ON)

add_library(listed_creator MODULE listed_creator.cpp)
target_link_libraries(listed_creator PRIVATE kiln::nvinfer)
target_link_options(listed_creator PRIVATE LINKER:--no-as-needed)
add_dependencies(tensorrt_test listed_creator)
target_compile_definitions(tensorrt_test PRIVATE LISTED_CREATOR="$<TARGET_FILE:listed_creator>")
