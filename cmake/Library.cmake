# libkiln: every module in one shared library that exports the public API alone.
add_library(kiln SHARED)
add_library(kiln::kiln ALIAS kiln)
foreach(module IN LISTS KILN_MODULES)
  get_target_property(type kiln_${module} TYPE)
  if(type STREQUAL "STATIC_LIBRARY")
    target_sources(kiln PRIVATE $<TARGET_OBJECTS:kiln_${module}>)
  endif()
  target_link_libraries(kiln PRIVATE kiln_${module})
endforeach()
target_include_directories(kiln INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(kiln INTERFACE cxx_std_20)
target_link_options(kiln PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
# A sanitizer's runtime is in the program.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  target_link_options(kiln PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(kiln PROPERTIES
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(CMakePackageConfigHelpers)
set(KILN_PACKAGE_DIR ${CMAKE_INSTALL_LIBDIR}/cmake/TensorKiln)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/TensorKilnConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(TARGETS kiln EXPORT TensorKiln)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/kiln TYPE INCLUDE)
install(EXPORT TensorKiln NAMESPACE kiln:: FILE TensorKilnConfig.cmake DESTINATION ${KILN_PACKAGE_DIR})
install(FILES ${PROJECT_BINARY_DIR}/TensorKilnConfigVersion.cmake DESTINATION ${KILN_PACKAGE_DIR})
