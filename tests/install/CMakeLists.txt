add_test(NAME InstalledPackage.BuildsAndRunsTheExample
         COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DEXAMPLES=${PROJECT_SOURCE_DIR}/examples
                 -DWORK=${CMAKE_CURRENT_BINARY_DIR}/work -DGENERATOR=${CMAKE_GENERATOR}
                 -DCOMPILER=${CMAKE_CXX_COMPILER} -DPYTHON=$<$<BOOL:${KILN_PYTHON}>:${Python_EXECUTABLE}>
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/use_package.cmake)
