if(NOT TARGET tensoryard-hip OR NOT gfx90a IN_LIST TENSORYARD_HIP_TARGETS)
  return()
endif()
get_target_property(kernel_files tensoryard-hip KERNEL_FILES)
get_target_property(kernel_options tensoryard-hip KERNEL_OPTIONS)
file(GLOB machine_files CONFIGURE_DEPENDS machines/*.cuh machines/*.h machines/*.cmake)
list(APPEND kernel_options "-I${CMAKE_CURRENT_SOURCE_DIR}/machines" -std=c++17)
set(kernel_unit "${PROJECT_BINARY_DIR}/plugins/hip/kernels.cu")
set(plugin "$<TARGET_FILE:tensoryard-hip>")
set(CMAKE_C_VISIBILITY_PRESET default)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(hip-pretend OBJECT pretend.c)
target_include_directories(hip-pretend PUBLIC "${PROJECT_SOURCE_DIR}/plugins/gpu/kernels")
target_link_libraries(hip-pretend PUBLIC tensoryard-hip-headers tensoryard-sdk Threads::Threads
                                         ${CMAKE_DL_LIBS})

# Runs tensoryard-check with a runtime that pretends to be an AMD GPU.
function(add_check name runtime target)
  tensoryard_add_test(hip-${name} LABELS slow COMMAND "${CMAKE_COMMAND}" -E env
    PRETEND_TARGET=${target} $<TARGET_FILE:tensoryard-check> ${plugin}
    --set runtime=$<TARGET_FILE:${runtime}> ${ARGN})
endfunction()

# ---- Without a GPU: a mock runtime for each version of ROCm, which runs kernels on the CPU ----

add_custom_command(
  OUTPUT host_kernels.o
  COMMAND "${TENSORYARD_HIP_CLANG}" -x c++ -O1 -fPIC -fno-strict-aliasing -fno-exceptions
          -Wno-pass-failed ${kernel_options} "-I${PROJECT_SOURCE_DIR}/sdk/kit/include"
          "-DAMD_MACHINE=\"host.cuh\"" -c "${kernel_unit}" -o host_kernels.o
  DEPENDS ${kernel_files} ${machine_files}
  COMMENT "Compiling the HIP kernels for the CPU"
  VERBATIM)
add_library(mock-hip SHARED mock_runtime.c mock_kernels.c machines/host_threads.c host_kernels.o)
target_link_libraries(mock-hip PUBLIC hip-pretend m)
foreach(major IN ITEMS 5 6 7 8)
  add_library(mock-rocm-${major} SHARED version.c)
  target_compile_definitions(mock-rocm-${major} PRIVATE ROCM=${major})
  target_link_libraries(mock-rocm-${major} PRIVATE mock-hip)
  set_target_properties(mock-rocm-${major} PROPERTIES OUTPUT_NAME amdhip64 SUFFIX .so.${major})
endforeach()

add_library(hip-rig STATIC rig.c)
target_link_libraries(hip-rig PUBLIC mock-hip PkgConfig::cmocka)
target_compile_definitions(hip-rig PRIVATE "PLUGIN_PATH=\"${plugin}\""
                           PUBLIC "MOCK_FOLDER=\"${CMAKE_CURRENT_BINARY_DIR}\"")
add_dependencies(hip-rig tensoryard-hip mock-rocm-5 mock-rocm-6 mock-rocm-7 mock-rocm-8)
set(suites graphs kernels)
# These pretend to be each of the usual targets.
if("${TENSORYARD_HIP_TARGETS}" MATCHES "^gfx90a;gfx942;gfx1030;gfx1100;gfx1201")
  list(APPEND suites devices)
  add_check(gfx1100 mock-rocm-5 gfx1100 --only ^matmul --only ^conv --only ^attention --every 7)
  add_check(gfx1201 mock-rocm-7 gfx1201 --only ^matmul --only ^conv --every 7
            --set prefer_kernel=wave_product_128)
endif()
foreach(suite IN LISTS suites)
  tensoryard_add_suite(hip-${suite} SOURCES ${suite}.c LIBRARIES hip-rig LABELS slow)
endforeach()
add_check(gfx90a mock-rocm-6 gfx90a --every 5)

# ---- With an AMD GPU. This test is skipped without one. ----

tensoryard_add_test(hip-gpu-amd LABELS slow COMMAND tensoryard-check ${plugin})

# ---- With an NVIDIA GPU. These tests are skipped without one. ----

find_package(CUDAToolkit 12.3 QUIET)
if(NOT TARGET CUDA::cuda_driver)
  return()
endif()
add_library(hip-forwarder SHARED forwarder.c version.c)
target_compile_definitions(hip-forwarder PRIVATE ROCM=6)
target_link_libraries(hip-forwarder PRIVATE hip-pretend CUDA::cuda_driver)

set(TENSORYARD_HIP_FORWARDED_ARCHITECTURE native CACHE STRING
    "The NVIDIA GPU on which the HIP plugin is tested, such as sm_90")
add_custom_command(
  OUTPUT forwarded.cubin
  COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -ptx -arch=compute_80 ${kernel_options}
          "-DAMD_MACHINE=\"nvidia.cuh\"" "${kernel_unit}" -o forwarded.ptx
  COMMAND "${CMAKE_COMMAND}" -DPTX=forwarded.ptx -P
          "${CMAKE_CURRENT_SOURCE_DIR}/machines/for_nvidia.cmake"
  COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -cubin -arch=${TENSORYARD_HIP_FORWARDED_ARCHITECTURE}
          forwarded.ptx -o forwarded.cubin
  DEPENDS ${kernel_files} ${machine_files}
  COMMENT "Compiling the HIP kernels for NVIDIA"
  VERBATIM)
add_custom_target(hip-forwarded-kernels DEPENDS forwarded.cubin)

add_check(gpu-gfx90a hip-forwarder gfx90a)
add_check(gpu-virtual-devices hip-forwarder gfx90a --set virtual_devices=2 --only ^contract
          --only ^partition)
foreach(target IN ITEMS gfx1030 gfx1100 gfx1201)
  add_check(gpu-${target} hip-forwarder ${target} --skip ^contract)
endforeach()
foreach(target IN ITEMS gfx942 gfx1100 gfx1201)
  add_check(gpu-${target}-large-tiles hip-forwarder ${target} --only ^matmul --only ^conv
            --set prefer_kernel=wave_product_128)
endforeach()
