kiln_add_test(cpu_tests
  SOURCES backend_test.cpp check.cpp functions_test.cpp tactics_test.cpp thread_pool_test.cpp
  USES cpu testing fuse_testing)

# Code for one instruction set must be reachable through its table alone.
foreach(name IN ITEMS baseline avx2 avx512 avx2_vnni avx512_vnni)
  if(TARGET kiln_cpu_${name})
    add_test(NAME InstructionSet.${name}_exports_only_its_table
             COMMAND ${CMAKE_NM} --defined-only --extern-only $<TARGET_OBJECTS:kiln_cpu_${name}>)
    set_tests_properties(InstructionSet.${name}_exports_only_its_table PROPERTIES
                         PASS_REGULAR_EXPRESSION "^[0-9a-f]+ [DR] _ZN4kiln3cpu4simd[0-9A-Za-z]+\n$")
  endif()
endforeach()
