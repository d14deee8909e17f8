# These use the shared libraries, and so the GPU if there is one.
kiln_add_test(tensorrt_test SOURCES call_order_test.cpp legacy_test.cpp plugin_test.cpp programs_test.cpp
              LIBRARIES kiln::kiln kiln::nvinfer)
set_target_properties(tensorrt_test PROPERTIES UNITY_BUILD ON)
