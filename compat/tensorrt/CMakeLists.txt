# libkiln_nvinfer: TensorRT's interface, on TensorKiln's public API alone.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(nvinfer SHARED ${sources})
add_library(kiln::nvinfer ALIAS nvinfer)
# A folder of their own keeps these headers from hiding TensorRT's.
set(include_dir ${CMAKE_INSTALL_INCLUDEDIR}/kiln-tensorrt)
target_include_directories(nvinfer PRIVATE src
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${include_dir}>)
target_link_libraries(nvinfer PRIVATE kiln::kiln headers::fmt headers::json headers::xxhash ${CMAKE_DL_LIBS})
target_link_options(nvinfer PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
kiln_enable_warnings(nvinfer)
# Nearly all of it runs once a layer or less, so the time to compile it matters more than its speed.
target_compile_options(nvinfer PRIVATE -O0)
set_source_files_properties(src/run/context.cpp src/run/context_state.cpp PROPERTIES
  COMPILE_OPTIONS -O1 SKIP_UNITY_BUILD_INCLUSION ON)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
set_target_properties(nvinfer PROPERTIES
  UNITY_BUILD ON
  UNITY_BUILD_MODE GROUP
  OUTPUT_NAME kiln_nvinfer
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  INSTALL_RPATH "$ORIGIN"
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS nvinfer EXPORT TensorKiln)
install(DIRECTORY include/ DESTINATION ${include_dir})
