kiln_add_module(plugin SOURCES attributes.cpp lower.cpp plugin.cpp registry.cpp USES ops
                LIBRARIES headers::protozero ${CMAKE_DL_LIBS})
set_target_properties(kiln_plugin PROPERTIES UNITY_BUILD ON)
