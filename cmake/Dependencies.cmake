find_package(Threads REQUIRED)
include(FetchContent)

# Downloads a release that the system lacks, without adding it to the build. Sets <name>_SOURCE_DIR.
function(kiln_download name repository tag)
  message(STATUS "TensorKiln: ${name} is not installed, so ${repository} ${tag} is downloaded")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                       GIT_SHALLOW ON GIT_SUBMODULES "" SOURCE_SUBDIR not-built)
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# The target headers::<name>, from the system or else from <folder> of a download. Third-party code is used
# header-only, so the library needs nothing but the C and C++ runtimes.
function(kiln_find_headers name header repository tag folder)
  find_path(KILN_${name}_INCLUDE_DIR ${header})
  set(directory ${KILN_${name}_INCLUDE_DIR})
  if(NOT directory)
    kiln_download(${name} ${repository} ${tag})
    set(directory ${${name}_SOURCE_DIR}/${folder})
  endif()
  add_library(kiln_headers_${name} INTERFACE)
  target_include_directories(kiln_headers_${name} SYSTEM INTERFACE ${directory})
  add_library(headers::${name} ALIAS kiln_headers_${name})
endfunction()

kiln_find_headers(fmt fmt/core.h fmtlib/fmt 9.1.0 include)
kiln_find_headers(highway hwy/highway.h google/highway 1.0.3 .)
kiln_find_headers(json nlohmann/json.hpp nlohmann/json v3.11.2 single_include)
kiln_find_headers(protozero protozero/pbf_reader.hpp mapbox/protozero v1.7.1 include)
kiln_find_headers(xxhash xxhash.h Cyan4973/xxHash v0.8.1 .)

# Generated code works only with the headers of its compiler's release, so both come from one place.
find_program(KILN_FLATC flatc)
find_path(KILN_flatbuffers_INCLUDE_DIR flatbuffers/flatbuffers.h)
if(NOT KILN_FLATC OR NOT KILN_flatbuffers_INCLUDE_DIR)
  kiln_download(flatbuffers google/flatbuffers v23.5.26)
  set(FLATBUFFERS_BUILD_TESTS OFF CACHE INTERNAL "")
  set(FLATBUFFERS_INSTALL OFF CACHE INTERNAL "")
  add_subdirectory(${flatbuffers_SOURCE_DIR} ${PROJECT_BINARY_DIR}/flatbuffers EXCLUDE_FROM_ALL)
  set(KILN_FLATC $<TARGET_FILE:flatc>)
  set(KILN_flatbuffers_INCLUDE_DIR ${flatbuffers_SOURCE_DIR}/include)
endif()
add_library(kiln_headers_flatbuffers INTERFACE)
target_include_directories(kiln_headers_flatbuffers SYSTEM INTERFACE ${KILN_flatbuffers_INCLUDE_DIR})
add_library(headers::flatbuffers ALIAS kiln_headers_flatbuffers)

# Only the toolkit's headers are needed: its libraries are opened at run time.
set(KILN_HAS_CUDA OFF)
if(KILN_CUDA)
  find_path(KILN_CUDA_INCLUDE_DIR nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
            PATH_SUFFIXES include)
endif()
if(KILN_CUDA AND KILN_CUDA_INCLUDE_DIR)
  set(KILN_HAS_CUDA ON)
  add_library(kiln_headers_cuda INTERFACE)
  target_include_directories(kiln_headers_cuda SYSTEM INTERFACE ${KILN_CUDA_INCLUDE_DIR})
  add_library(headers::cuda ALIAS kiln_headers_cuda)
  message(STATUS "TensorKiln: building the CPU and CUDA back ends")
else()
  message(STATUS "TensorKiln: no CUDA toolkit is in use, so this build is CPU-only")
endif()
