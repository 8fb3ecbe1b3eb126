if(NOT TARGET tensoryard-vulkan)
  tensoryard_add_test(vulkan COMMAND sh -c "echo 'skipped: the plugin was not built' && exit 77")
  return()
endif()

add_library(vulkan-rig STATIC rig.c nodes.c)
target_link_libraries(vulkan-rig PUBLIC tensoryard-sdk ${CMAKE_DL_LIBS})
target_include_directories(vulkan-rig PUBLIC ..)
add_dependencies(vulkan-rig tensoryard-vulkan)

add_executable(bench-vulkan-kernels ../bench/vulkan_kernels.c)
target_link_libraries(bench-vulkan-kernels PRIVATE vulkan-rig)

add_library(vulkan-spy-loader SHARED spy_loader.c)
target_link_libraries(vulkan-spy-loader PRIVATE tensoryard-sdk tensoryard-vulkan-headers
                                                ${CMAKE_DL_LIBS})

foreach(suite kernels driver)
  add_executable(test-vulkan-${suite} ${suite}.c)
  target_link_libraries(test-vulkan-${suite} PRIVATE vulkan-rig PkgConfig::cmocka)
endforeach()
target_link_libraries(test-vulkan-driver PRIVATE vulkan-spy-loader)
target_compile_definitions(test-vulkan-driver
                           PRIVATE SPY_LOADER="$<TARGET_FILE:vulkan-spy-loader>")

# Registers a command that runs on the lavapipe under `prefix`, with its validation layer.
function(add_lavapipe_test name prefix)
  tensoryard_add_test(vulkan-${name} LABELS slow
                      COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/on-lavapipe.sh" "${prefix}" ${ARGN})
endfunction()

# The fetched lavapipe has cooperative matrices and compiles faster, so it takes most of the work.
set(newest /usr)
if(TENSORYARD_VULKAN_TOOLS)
  set(newest "${TENSORYARD_VULKAN_TOOLS}")
  add_lavapipe_test(cooperative-matrices "${newest}" $<TARGET_FILE:test-vulkan-kernels>
                    matrices=khr "*f16*")
else()
  tensoryard_add_test(vulkan-cooperative-matrices
                      COMMAND sh -c "echo 'skipped: TENSORYARD_VULKAN_TOOLS is not set' && exit 77")
endif()

# Each case costs a shader's compilation. Some ops' cases alternate in twos and threes, so a stride
# that is to reach every op has neither factor.
set(TENSORYARD_VULKAN_CHECK_EVERY 7 CACHE STRING "Run every Nth op case on lavapipe; 1 for all")
add_lavapipe_test(ops "${newest}" --trust-shaders $<TARGET_FILE:tensoryard-check>
                  $<TARGET_FILE:tensoryard-vulkan> --inline --set matrices=none
                  --every ${TENSORYARD_VULKAN_CHECK_EVERY})
set_tests_properties(vulkan-ops PROPERTIES COST 100 TIMEOUT 1200) # the longest, so it starts first
add_lavapipe_test(kernels /usr $<TARGET_FILE:test-vulkan-kernels> default "*bias*")
add_lavapipe_test(blocks "${newest}" $<TARGET_FILE:test-vulkan-kernels> integer_dots=false "*q?_*")
add_lavapipe_test(driver "${newest}" $<TARGET_FILE:test-vulkan-driver>)
add_lavapipe_test(models "${newest}" ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_models.py")
# The composite ops that the plugin declines, which must stay on the device as their parts.
add_lavapipe_test(parts "${newest}" "${TENSORYARD_PYTHON}" -B
                  "${PROJECT_SOURCE_DIR}/tests/onnx/node_cases.py" --devices vulkan:0 --at-least 3
                  test_group_normalization_example test_quantizelinear
                  test_dequantizelinear)

# Silence means something only if each layer does notice a missing barrier.
add_lavapipe_test(system-layer-is-active /usr --expect SYNC-HAZARD
                  $<TARGET_FILE:test-vulkan-driver> unsynchronised)
add_lavapipe_test(newest-layer-is-active "${newest}" --trust-shaders --expect SYNC-HAZARD
                  $<TARGET_FILE:test-vulkan-driver> unsynchronised)
