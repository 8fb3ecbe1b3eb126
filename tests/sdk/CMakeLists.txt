add_library(test-sdk-random STATIC random_cases.c)
target_link_libraries(test-sdk-random PUBLIC tensoryard-cases)
foreach(suite kit shapes rules)
  tensoryard_add_suite(sdk-${suite} SOURCES ${suite}.c LIBRARIES test-sdk-random Threads::Threads)
endforeach()

set(folder "${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(test-sdk-dump-cases dump_cases.c)
target_link_libraries(test-sdk-dump-cases PRIVATE test-sdk-random)
tensoryard_add_test(sdk-reference COMMAND ${pytest} "${folder}/test_reference.py" LABELS slow)

add_library(test-sdk-faulty MODULE faulty_plugin.c)
target_link_libraries(test-sdk-faulty PRIVATE tensoryard-sdk)
target_compile_options(test-sdk-faulty PRIVATE -Wno-unused-parameter)
set_target_properties(test-sdk-faulty PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
tensoryard_add_test(sdk-check COMMAND ${pytest} "${folder}/test_check.py")
