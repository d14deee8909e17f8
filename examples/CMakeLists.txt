# A project of its own: cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<where TensorKiln is installed>
cmake_minimum_required(VERSION 3.22)
project(TensorKilnExamples LANGUAGES CXX)

if(NOT TARGET kiln::kiln)
  find_package(TensorKiln 0.1 REQUIRED)
endif()

add_executable(dense_layer dense_layer.cpp)
target_link_libraries(dense_layer PRIVATE kiln::kiln)

add_library(hard_shrink_plugin MODULE hard_shrink_plugin.cpp)
target_link_libraries(hard_shrink_plugin PRIVATE kiln::kiln)

add_executable(tensorrt_program tensorrt_program.cpp)
target_link_libraries(tensorrt_program PRIVATE kiln::nvinfer)
set_target_properties(tensorrt_program PROPERTIES CXX_STANDARD 11)
