# Builds for manylinux_2_28 with the folder that toolchain.py lays out.
set(toolchain $ENV{KILN_TOOLCHAIN})
set(CMAKE_CXX_COMPILER ${toolchain}/compiler/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_INCLUDE_PATH ${toolchain}/include)
set(CMAKE_CXX_FLAGS_INIT "-ffile-prefix-map=${CMAKE_SOURCE_DIR}/= -ffile-prefix-map=${toolchain}/=")

# GCC's own specs replace conda-forge's, which would put the toolchain's folder in every RPATH.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-specs=${toolchain}/link/specs -L${toolchain}/link -Wl,--exclude-libs,libstdc++.a -Wl,--enable-new-dtags")
endforeach()

set(KILN_LICENSES_DIR ${toolchain}/licenses)
