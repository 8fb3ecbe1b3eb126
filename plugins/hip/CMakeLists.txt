set(TENSORYARD_HIP AUTO CACHE STRING "Build the HIP plugin: AUTO, ON or OFF")
set_property(CACHE TENSORYARD_HIP PROPERTY STRINGS AUTO ON OFF)
set(TENSORYARD_HIP_TARGETS "gfx90a;gfx942;gfx1030;gfx1100;gfx1201" CACHE STRING
    "The AMD GPUs for which the HIP plugin has kernels")
if(NOT TENSORYARD_HIP)
  return()
endif()

# Code object version 4 is the one that ROCm 5, 6 and 7 all load.
set(device_options -x hip --cuda-device-only --no-gpu-bundle-output -nogpulib -nogpuinc
    -mcode-object-version=4 -std=c++17 -O2 -fno-strict-aliasing -fno-slp-vectorize
    # Only a kernel can find its parameters, so lambdas must be inlined too.
    -fgpu-inline-threshold=1000000
    # However often a kernel reads its arguments, they must not be copied to private memory.
    -mllvm -instcombine-max-copied-from-constant-users=100000
    # Constants lifted out of the interpreters' loops would take registers from every kernel.
    -mllvm -disable-machine-licm)

find_path(TENSORYARD_HIP_INCLUDE hip/hip_runtime_api.h PATHS ENV ROCM_PATH /opt/rocm
          PATH_SUFFIXES include)
find_program(TENSORYARD_HIP_CLANG NAMES clang-19 amdclang clang-20 clang-21 clang
             PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin llvm/bin)
set(missing "")
if(NOT TENSORYARD_HIP_INCLUDE)
  set(missing "HIP's headers (libamdhip64-dev, or TENSORYARD_HIP_INCLUDE)")
else()
  foreach(target IN LISTS TENSORYARD_HIP_TARGETS)
    if(NOT "${TENSORYARD_HIP_CLANG}:${target}" IN_LIST TENSORYARD_HIP_PROVEN)
      execute_process(COMMAND "${TENSORYARD_HIP_CLANG}" ${device_options} --offload-arch=${target}
                              /dev/null -o "${CMAKE_CURRENT_BINARY_DIR}/empty.hsaco"
                      RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
      if(failed)
        set(missing "a clang with lld for ${target} (clang-19 and lld-19, or TENSORYARD_HIP_CLANG)")
        break()
      endif()
      set(TENSORYARD_HIP_PROVEN ${TENSORYARD_HIP_PROVEN} "${TENSORYARD_HIP_CLANG}:${target}"
          CACHE INTERNAL "")
    endif()
  endforeach()
endif()
if(missing)
  if(NOT TENSORYARD_HIP STREQUAL "AUTO")
    message(FATAL_ERROR "TENSORYARD_HIP is ON, but it needs ${missing}.")
  endif()
  message(STATUS "The hip plugin is not built: it needs ${missing}")
  return()
endif()

# One translation unit has every kernel, so that they share one copy of the interpreters.
set(kernels "${PROJECT_SOURCE_DIR}/plugins/gpu/kernels")
file(GLOB kernel_headers CONFIGURE_DEPENDS RELATIVE "${kernels}" "${kernels}/*.cuh")
file(GLOB kernel_sources CONFIGURE_DEPENDS RELATIVE "${kernels}" "${kernels}/*.cu")
file(GLOB kernel_files CONFIGURE_DEPENDS "${kernels}/*.*" "${kernels}/amd/*")
set(unit "")
foreach(file IN ITEMS ${kernel_headers} amd/float_interpreter.cu amd/general_interpreter.cu)
  string(APPEND unit "#include \"${file}\"\n")
endforeach()
foreach(file IN ITEMS ${kernel_sources} amd/wave_product.cu)
  string(MAKE_C_IDENTIFIER "${file}" space)
  string(APPEND unit "namespace ${space} {\n#include \"${file}\"\n}\n")
endforeach()
file(CONFIGURE OUTPUT kernels.cu CONTENT "${unit}")
list(APPEND kernel_files "${CMAKE_CURRENT_BINARY_DIR}/kernels.cu"
     "${TENSORYARD_SDK_INCLUDE}/tensoryard/ops.h" "${TENSORYARD_SDK_INCLUDE}/tensoryard/types.h")
set(kernel_options "-I${kernels}" "-I${TENSORYARD_SDK_INCLUDE}"
    "-DGPU_PRELUDE=\"amd/prelude.cuh\"")

set(code_objects "")
set(TARGET_LIST "")
foreach(target IN LISTS TENSORYARD_HIP_TARGETS)
  set(code_object "${CMAKE_CURRENT_BINARY_DIR}/${target}.hsaco")
  add_custom_command(
    OUTPUT "${code_object}"
    COMMAND "${TENSORYARD_HIP_CLANG}" ${device_options} --offload-arch=${target} ${kernel_options}
            "-DAMD_MACHINE=\"amd/machine.cuh\"" $<$<BOOL:${TENSORYARD_WERROR}>:-Werror> kernels.cu
            -o "${code_object}"
    DEPENDS ${kernel_files}
    COMMENT "Compiling the kernels for ${target}"
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND code_objects "${code_object}")
  string(APPEND TARGET_LIST " X(${target})")
endforeach()
configure_file(target_list.h.in target_list.h @ONLY)
set_source_files_properties(code_objects.c PROPERTIES OBJECT_DEPENDS "${code_objects}")

add_library(tensoryard-hip-headers INTERFACE)
target_include_directories(tensoryard-hip-headers SYSTEM INTERFACE "${TENSORYARD_HIP_INCLUDE}")
target_compile_definitions(tensoryard-hip-headers INTERFACE __HIP_PLATFORM_AMD__)

file(GLOB sources CONFIGURE_DEPENDS *.c)
tensoryard_add_plugin(hip ${sources} ${code_objects})
target_include_directories(tensoryard-hip PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(tensoryard-hip PRIVATE tensoryard-gpu tensoryard-hip-headers)
# The tests compile the same kernels for other machines.
set_target_properties(tensoryard-hip PROPERTIES KERNEL_FILES "${kernel_files}"
                                                KERNEL_OPTIONS "${kernel_options}")
