# Installs the build, moves the installation, and uses it as another project would.

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${WORK} RESULT_VARIABLE status
                  OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGN} failed with ${status}:\n${output}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect_output pattern)
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "expected '${pattern}' in:\n${output}")
  endif()
endfunction()

set(ENV{KILN_CACHE_MIB} 0)
file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/installed)
file(RENAME ${WORK}/installed ${WORK}/moved)

run(${CMAKE_COMMAND} -S ${EXAMPLES} -B examples -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER}
    -DCMAKE_PREFIX_PATH=${WORK}/moved)
run(${CMAKE_COMMAND} --build examples)
run(examples/dense_layer dense.engine)
expect_output("y = 5.5 0 14.5 2\n")

run(examples/tensorrt_program)
expect_output("edges is 3 x 3")

run(moved/bin/kilnexec --loadEngine=dense.engine --duration=0 --warmUp=0)
expect_output("&&&& PASSED")

# The Python package is a CMake package too.
if(PYTHON)
  run(${CMAKE_COMMAND} --install ${BUILD} --component python --prefix ${WORK}/site)
  run(${CMAKE_COMMAND} -E env PYTHONPATH=${WORK}/site ${PYTHON} -m tensorkiln --cmake-dir)
  string(STRIP "${output}" package_dir)
  run(${CMAKE_COMMAND} -S ${EXAMPLES} -B from_python -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER}
      -DTensorKiln_DIR=${package_dir})
  run(${CMAKE_COMMAND} --build from_python --target tensorrt_program)
  run(from_python/tensorrt_program)
  expect_output("edges is 3 x 3")
endif()
