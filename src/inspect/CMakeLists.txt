file(GLOB page_files CONFIGURE_DEPENDS page/*)
add_custom_command(
  OUTPUT page.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/page -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/page.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_page.cmake
  DEPENDS ${page_files} embed_page.cmake
  COMMENT "Embedding the report's page")

kiln_add_module(inspect
  SOURCES layer_checker.cpp layout.cpp peaks.cpp report.cpp runner.cpp survey.cpp trace.cpp verify.cpp workload.cpp
          ${CMAKE_CURRENT_BINARY_DIR}/page.cpp
  USES engine
  LIBRARIES headers::json headers::protozero)
