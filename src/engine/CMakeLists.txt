set(schema_header ${PROJECT_BINARY_DIR}/generated/engine/engine_generated.h)
add_custom_command(OUTPUT ${schema_header}
  COMMAND ${KILN_FLATC} --cpp -o ${PROJECT_BINARY_DIR}/generated/engine ${CMAKE_CURRENT_SOURCE_DIR}/engine.fbs
  DEPENDS engine.fbs
  VERBATIM)

kiln_add_module(engine
  SOURCES accuracy_budget.cpp bound_segment.cpp build.cpp calibration_cache.cpp chain_choice.cpp
          compiled_profile.cpp container.cpp context.cpp device.cpp disk_cache.cpp disk_store.cpp engine.cpp
          engine_file.cpp engine_impl.cpp executor.cpp frame.cpp histogram.cpp host_steps.cpp lane_streams.cpp
          lanes.cpp layer.cpp layer_reasons.cpp layer_timer.cpp memory_plan.cpp nvtx_range.cpp plugin_layer.cpp
          program.cpp quantization.cpp refit.cpp samples.cpp
          shed_weights.cpp signature.cpp size_guess.cpp size_limits.cpp stored_decision.cpp stored_graph.cpp
          target.cpp timing_cache.cpp timings_file.cpp weight_store.cpp workspace.cpp ${schema_header}
  USES cpu tune fuse passes network plugin ir shape support
  LIBRARIES headers::flatbuffers)
target_include_directories(kiln_engine SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
set_property(SOURCE engine.cpp PROPERTY COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
set_property(SOURCE target.cpp PROPERTY COMPILE_DEFINITIONS KILN_HAS_CUDA=$<BOOL:${KILN_HAS_CUDA}>)
if(KILN_HAS_NVTX)
  set_source_files_properties(nvtx_range.cpp PROPERTIES COMPILE_DEFINITIONS KILN_HAS_NVTX)
  target_link_libraries(kiln_engine PRIVATE headers::cuda ${CMAKE_DL_LIBS})
endif()
if(KILN_HAS_CUDA)
  target_link_libraries(kiln_engine PUBLIC kiln_cuda)
endif()
