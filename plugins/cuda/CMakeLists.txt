set(TENSORYARD_CUDA AUTO CACHE STRING "Build the CUDA plugin: AUTO, ON or OFF")
set_property(CACHE TENSORYARD_CUDA PROPERTY STRINGS AUTO ON OFF)
if(NOT TENSORYARD_CUDA)
  return()
endif()
find_package(CUDAToolkit 12.3 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  if(NOT TENSORYARD_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "TENSORYARD_CUDA is ON, but no CUDA toolkit of version 12.3 or later was "
                        "found. Put its nvcc on the PATH, or set CUDAToolkit_ROOT.")
  endif()
  message(STATUS "No CUDA toolkit of version 12.3 or later: the cuda plugin is not built")
  return()
endif()

# Kernels are built once, to PTX for the oldest architecture that has their instructions. The
# driver compiles each for the GPU at hand once it has been specialised.
set(gpu "${PROJECT_SOURCE_DIR}/plugins/gpu")
file(GLOB kernel_headers CONFIGURE_DEPENDS "${gpu}/kernels/*.h" "${gpu}/kernels/*.cuh"
     "${gpu}/kernels/nvidia/*.cuh")
set(templates "")
set(TEMPLATE_LIST "")
foreach(entry IN ITEMS nvidia/math:75 moving:75 lines:75 reducing:75 product:75 attention:75 fft:75
                       blocks:75 matvec:75 decode_attention:75 arg_reduce:75
                       nvidia/ampere_product:75 nvidia/ampere_attention:75 nvidia/ampere_decode:75
                       nvidia/ampere_matvec:80 nvidia/hopper_product:90
                       nvidia/hopper_attention:90 nvidia/hopper_quantised:90
                       nvidia/tile_expansion:80)
  string(REPLACE ":" ";" entry "${entry}")
  list(GET entry 0 source)
  list(GET entry 1 architecture)
  get_filename_component(name "${source}" NAME)
  set(template "${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx")
  # From 9.0 up nvcc assembles what it writes, which placeholders do not survive. Hopper's own
  # instructions are inline assembly, which it passes on for any target.
  string(REPLACE 90 80 compiled_for "${architecture}")
  add_custom_command(
    OUTPUT "${template}"
    COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -ptx -std=c++17 -arch=compute_${compiled_for}
            $<$<STREQUAL:${name},math>:--keep-device-functions>
            $<$<BOOL:${TENSORYARD_WERROR}>:-Werror=all-warnings>
            "-I${TENSORYARD_SDK_INCLUDE}" "-DGPU_PRELUDE=\"nvidia/prelude.cuh\""
            "${gpu}/kernels/${source}.cu" -o "${template}"
    DEPENDS "${gpu}/kernels/${source}.cu" ${kernel_headers}
            "${TENSORYARD_SDK_INCLUDE}/tensoryard/ops.h"
            "${TENSORYARD_SDK_INCLUDE}/tensoryard/types.h"
    COMMENT "Compiling ${name}.cu to PTX"
    COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND templates "${template}")
  string(APPEND TEMPLATE_LIST " X(${name}, ${architecture})")
endforeach()
configure_file(template_list.h.in template_list.h @ONLY)
set_source_files_properties(templates.c PROPERTIES OBJECT_DEPENDS "${templates}")

file(GLOB sources CONFIGURE_DEPENDS *.c)
tensoryard_add_plugin(cuda ${sources} ${templates})
target_include_directories(tensoryard-cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(tensoryard-cuda PRIVATE tensoryard-gpu)
target_include_directories(tensoryard-cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
