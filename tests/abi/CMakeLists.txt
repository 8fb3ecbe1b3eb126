foreach(variant IN ITEMS EXACT SHORTER LONGER)
  add_library(frozen-${variant} MODULE frozen_plugin.c)
  target_include_directories(frozen-${variant} PRIVATE 1.0)
  target_compile_definitions(frozen-${variant} PRIVATE ${variant})
  set_target_properties(frozen-${variant} PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                                     "${PROJECT_BINARY_DIR}/tests/mocks")
endforeach()

add_executable(frozen-hello "${PROJECT_SOURCE_DIR}/examples/hello/hello.c")
target_include_directories(frozen-hello PRIVATE 1.0)
target_link_libraries(frozen-hello PRIVATE $<LINK_ONLY:tensoryard>)

tensoryard_add_test(abi-frozen COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_frozen.py")

# For compare.sh: every type of the plugin ABI, which libtensoryard's own functions do not reach.
add_library(plugin-abi SHARED plugin_types.c)
target_include_directories(plugin-abi PRIVATE "${TENSORYARD_SDK_INCLUDE}")
set_target_properties(plugin-abi PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/mocks")
