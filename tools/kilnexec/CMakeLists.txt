add_executable(kilnexec
  accuracy.cpp argument.cpp calibration.cpp console.cpp debug_tensors.cpp dumps.cpp engine_source.cpp
  exports.cpp flags.cpp foreign_flags.cpp help.cpp inference.cpp inputs.cpp inspection.cpp interrupt.cpp
  io_formats.cpp layer_types.cpp main.cpp option_checks.cpp options.cpp report.cpp shapes.cpp tensor_files.cpp
  timing.cpp timing_cache_file.cpp)
target_link_libraries(kilnexec PRIVATE kiln::kiln headers::fmt headers::json Threads::Threads)
# For the header that describes tensors as TensorRT's inspector does.
target_include_directories(kilnexec PRIVATE ${PROJECT_SOURCE_DIR}/compat/tensorrt/src)
kiln_enable_warnings(kilnexec)
# The files are small, and most of the time for each would go to the same headers.
set_target_properties(kilnexec PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# These two are mostly third-party templates.
set_source_files_properties(console.cpp exports.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(exports.cpp PROPERTIES COMPILE_OPTIONS -O0)

# The second place is where the Python package keeps the library.
file(RELATIVE_PATH library_dir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(kilnexec PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  INSTALL_RPATH "$ORIGIN/${library_dir};$ORIGIN/../lib")
install(TARGETS kilnexec)
