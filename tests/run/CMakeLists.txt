add_library(run-rig STATIC rig.c models.c)
target_link_libraries(run-rig PUBLIC PkgConfig::cmocka Threads::Threads m)
target_include_directories(run-rig PUBLIC . ${PROJECT_SOURCE_DIR}/core/include
                                          ${PROJECT_SOURCE_DIR}/sdk/include)
target_compile_definitions(
  run-rig PRIVATE PLUGIN_FOLDER="${PROJECT_BINARY_DIR}/${TENSORYARD_PLUGIN_DIR}")
add_dependencies(run-rig tensoryard-sim tensoryard-cpu)

foreach(name tensors calls memory state borrowing replacing turns fork)
  tensoryard_add_suite(run-${name} SOURCES ${name}.c LIBRARIES run-rig tensoryard)
endforeach()
foreach(name overlap faults cancel streams)
  tensoryard_add_suite(run-${name} SOURCES ${name}.c LIBRARIES run-rig tensoryard LABELS threads)
endforeach()
tensoryard_add_suite(run-large SOURCES large.c LIBRARIES run-rig tensoryard LABELS slow)

add_executable(bench-run-overhead overhead.c)
target_link_libraries(bench-run-overhead PRIVATE run-rig tensoryard tensoryard-sdk)

# The core, and a second link of the simulator, with their allocations routed through the test.
set(wrap_allocations
    "LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=pthread_create")
set(wrapped_folder "${CMAKE_CURRENT_BINARY_DIR}/wrapped")
add_library(run-wrapped-sim MODULE $<TARGET_OBJECTS:tensoryard-sim>)
target_link_libraries(run-wrapped-sim PRIVATE tensoryard-sdk Threads::Threads)
target_link_options(run-wrapped-sim PRIVATE ${wrap_allocations})
set_target_properties(run-wrapped-sim PROPERTIES OUTPUT_NAME tensoryard-sim
                                                 LIBRARY_OUTPUT_DIRECTORY "${wrapped_folder}")
configure_file(${PROJECT_SOURCE_DIR}/plugins/sim/sim.ini "${wrapped_folder}/sim.ini" COPYONLY)

tensoryard_add_suite(run-allocations SOURCES allocations.c LIBRARIES run-rig tensoryard-core)
target_link_options(test-run-allocations PRIVATE ${wrap_allocations})
target_compile_definitions(test-run-allocations PRIVATE WRAPPED_FOLDER="${wrapped_folder}")
set_target_properties(test-run-allocations PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(test-run-allocations run-wrapped-sim)
