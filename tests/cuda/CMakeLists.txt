if(NOT TARGET tensoryard-cuda)
  return()
endif()
find_package(CUDAToolkit REQUIRED QUIET)

add_library(mock-cuda-driver SHARED mock_driver.c)
target_include_directories(mock-cuda-driver PUBLIC "${PROJECT_SOURCE_DIR}/sdk/include")
target_include_directories(mock-cuda-driver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(mock-cuda-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/mock")

set(plugin "$<TARGET_FILE:tensoryard-cuda>")
add_library(cuda-fixture STATIC fixture.c chain.c)
target_link_libraries(cuda-fixture PUBLIC mock-cuda-driver tensoryard-sdk PkgConfig::cmocka
                      ${CMAKE_DL_LIBS})
target_compile_definitions(cuda-fixture PRIVATE "PLUGIN_PATH=\"${plugin}\"")
add_dependencies(cuda-fixture tensoryard-cuda)
tensoryard_add_suite(cuda-host SOURCES host.c LIBRARIES cuda-fixture)
tensoryard_add_suite(cuda-graphs SOURCES graphs.c LIBRARIES cuda-fixture)
tensoryard_add_suite(cuda-tuning SOURCES tuning.c LIBRARIES cuda-fixture)

set(TENSORYARD_CUDA_ARCHITECTURES "75;80;86;89;90;100;120" CACHE STRING
    "The architectures for which the tests assemble the CUDA kernels")
tensoryard_add_test(cuda-assemble LABELS slow COMMAND
  ${TENSORYARD_PYTHON} "${CMAKE_CURRENT_SOURCE_DIR}/assemble.py" $<TARGET_FILE:tensoryard-check>
  ${plugin} "${CMAKE_CURRENT_BINARY_DIR}/mock" "${CUDAToolkit_BIN_DIR}/ptxas"
  ${TENSORYARD_CUDA_ARCHITECTURES})

# These need a GPU, and are skipped without one.
function(add_gpu_test name)
  tensoryard_add_test(cuda-gpu-${name} LABELS slow COMMAND tensoryard-check ${plugin} ${ARGN})
endfunction()
add_gpu_test(conformance)
add_gpu_test(virtual-devices --set virtual_devices=2 --only ^contract --only ^partition)
add_gpu_test(without-graphs --set graphs=false --only ^partition)
add_gpu_test(tuning --set tuning=measure --only ^matmul --only ^conv --only ^partition)
add_gpu_test(without-libraries --set libraries=false --only ^fft)
foreach(generation IN ITEMS turing ampere)
  add_gpu_test(${generation} --set generation=${generation})
endforeach()
foreach(tile IN ITEMS 64x32 64x64 64x128 128x64)
  foreach(way IN ITEMS whole split cluster)
    add_gpu_test(hopper_product_${tile}_${way} --set prefer_kernel=hopper_product_${tile}_${way}
                 --only ^matmul --only ^conv)
  endforeach()
endforeach()
foreach(kernel IN ITEMS hopper_product_128x128 hopper_product_128x192 hopper_product_128x256
                        ampere_product_64x64 ampere_product_128x64 ampere_product_128x128
                        tiled_product_128)
  add_gpu_test(${kernel} --set prefer_kernel=${kernel} --only ^matmul --only ^conv)
endforeach()
foreach(kernel IN ITEMS hopper_attention ampere_attention_128x128 decode_attention)
  add_gpu_test(${kernel} --set prefer_kernel=${kernel} --only ^attention --only ^partition)
endforeach()
foreach(kernel IN ITEMS plain_matvec expand_tiles hopper_quantised_128)
  add_gpu_test(${kernel} --set prefer_kernel=${kernel} --only ^matmul --only ^gather
               --only ^partition)
endforeach()
tensoryard_add_test(cuda-gpu-large-tensors LABELS slow COMMAND
  ${TENSORYARD_PYTHON} "${CMAKE_CURRENT_SOURCE_DIR}/large.py" $<TARGET_FILE:tensoryard-cli>)

add_library(gpu-rig STATIC gpu_rig.c)
target_include_directories(gpu-rig PUBLIC ..)
target_link_libraries(gpu-rig PUBLIC tensoryard tensoryard-sdk)
foreach(name IN ITEMS reshaping half-sums)
  string(REPLACE "-" "_" source "${name}.c")
  add_executable(test-cuda-${name} ${source})
  target_link_libraries(test-cuda-${name} PRIVATE gpu-rig)
  tensoryard_add_test(cuda-gpu-${name} LABELS slow COMMAND test-cuda-${name})
endforeach()
add_executable(bench-graph-replay ../bench/graph_replay.c)
target_link_libraries(bench-graph-replay PRIVATE gpu-rig)
