if(SKBUILD)
  set(stable_abi ${SKBUILD_SABI_COMPONENT})
elseif(CMAKE_VERSION VERSION_GREATER_EQUAL 3.26)
  set(stable_abi Development.SABIModule)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS ${stable_abi})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(kiln_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN tensorkiln
                    native/arrays.cpp native/module.cpp)
target_link_libraries(kiln_python PRIVATE kiln::kiln)
kiln_enable_warnings(kiln_python)

file(GLOB trt_sources CONFIGURE_DEPENDS native/trt/*.cpp)
nanobind_add_module(kiln_python_trt STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN tensorkiln ${trt_sources})
target_link_libraries(kiln_python_trt PRIVATE kiln::nvinfer)
kiln_enable_warnings(kiln_python_trt)
# It is hundreds of one-line functions, which would take minutes to optimise.
target_compile_options(kiln_python_trt PRIVATE -O0)
set_target_properties(kiln_python_trt PROPERTIES OUTPUT_NAME _trt UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 5)

# This folder of the build tree is importable: the package there links to its sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tensorkiln)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _native)
set_target_properties(kiln_python kiln_python_trt PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")
file(GLOB sources CONFIGURE_DEPENDS tensorkiln/*.py tensorkiln/*.pyi tensorkiln/py.typed)
set(subpackages torch trt)
list(TRANSFORM subpackages PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/tensorkiln/)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources subpackages ITEMS ${PROJECT_BINARY_DIR}/bin)
  cmake_path(GET source FILENAME name)
  file(RELATIVE_PATH relative ${package} ${source})
  file(CREATE_LINK ${relative} ${package}/${name} SYMBOLIC)
endforeach()
nanobind_add_stub(kiln_python_stub MODULE tensorkiln._trt OUTPUT ${package}/_trt.pyi EXCLUDE_DOCSTRINGS
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS kiln_python kiln_python_trt)

# `cmake --install <build> --component python --prefix <folder>` makes a package that needs nothing outside it.
set(component COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${sources} ${package}/_trt.pyi DESTINATION tensorkiln ${component})
install(DIRECTORY ${subpackages} DESTINATION tensorkiln ${component} FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
install(TARGETS kiln_python kiln_python_trt LIBRARY DESTINATION tensorkiln ${component})
install(TARGETS kilnexec RUNTIME DESTINATION tensorkiln/bin ${component})
if(KILN_LICENSES_DIR)
  install(DIRECTORY ${KILN_LICENSES_DIR}/ DESTINATION tensorkiln/licenses ${component})
endif()

# It is also a CMake package. A wheel cannot hold links, so the libraries have just their versioned names.
install(TARGETS kiln nvinfer LIBRARY DESTINATION tensorkiln/lib ${component} NAMELINK_SKIP)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/kiln DESTINATION tensorkiln/include ${component})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/compat/tensorrt/include/ DESTINATION tensorkiln/include/kiln-tensorrt ${component})
configure_file(TensorKilnConfig.cmake.in TensorKilnConfig.cmake @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/TensorKilnConfig.cmake ${PROJECT_BINARY_DIR}/TensorKilnConfigVersion.cmake
        DESTINATION tensorkiln/lib/cmake/TensorKiln ${component})

if(SKBUILD)
  # NVIDIA's wheels put their libraries beside the package, where the loader would not look.
  set(folders cu13 cuda_nvrtc cublas cudnn)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib")
  set_target_properties(kiln PROPERTIES INSTALL_RPATH "${folders}")
else()
  # The tests compile for old GPUs with the wheel of NVRTC 12.
  set(nvrtc_12_folder ${Python_SITEARCH}/nvidia/cuda_nvrtc/lib)
  set_property(TARGET kiln APPEND PROPERTY BUILD_RPATH ${nvrtc_12_folder})
  set(KILN_NVRTC_12_FOLDER ${nvrtc_12_folder} PARENT_SCOPE)
endif()
