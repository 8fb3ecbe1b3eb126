set(TENSORYARD_VULKAN AUTO CACHE STRING "Build the Vulkan plugin: AUTO, ON or OFF")
set_property(CACHE TENSORYARD_VULKAN PROPERTY STRINGS AUTO ON OFF)
set(TENSORYARD_VULKAN_TOOLS "" CACHE PATH "A prefix with a newer glslc and Vulkan headers")
if(NOT TENSORYARD_VULKAN)
  return()
endif()

find_program(glslc glslc HINTS "${TENSORYARD_VULKAN_TOOLS}/bin" ENV VULKAN_SDK PATH_SUFFIXES bin
             NO_CACHE)
find_path(headers vulkan/vulkan_core.h HINTS "${TENSORYARD_VULKAN_TOOLS}/include" ENV VULKAN_SDK
          PATH_SUFFIXES include NO_CACHE)
if(NOT glslc OR NOT headers)
  set(missing "glslc and the Vulkan headers (on Debian: glslc libvulkan-dev)")
  if(TENSORYARD_VULKAN STREQUAL AUTO)
    message(STATUS "The Vulkan plugin is left out: it needs ${missing}")
    return()
  endif()
  message(FATAL_ERROR "TENSORYARD_VULKAN needs ${missing}")
endif()

# Sets `result` to whether both the shader compiler and the headers know an extension.
function(check_extension in_glsl extension result)
  set(probe "${CMAKE_CURRENT_BINARY_DIR}/probe.comp")
  file(WRITE "${probe}" "#version 450\n#extension GL_${in_glsl} : require\nvoid main() {}\n")
  execute_process(COMMAND "${glslc}" --target-env=vulkan1.3 "${probe}" -o "${probe}.spv"
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  file(STRINGS "${headers}/vulkan/vulkan_core.h" declared REGEX "#define VK_${extension} 1")
  if(declared AND NOT failed)
    set(${result} 1 PARENT_SCOPE)
  else()
    set(${result} 0 PARENT_SCOPE)
    message(STATUS "The Vulkan plugin is built without ${extension}: glslc or the headers are old")
  endif()
endfunction()
check_extension(EXT_integer_dot_product KHR_shader_integer_dot_product with_dots)
check_extension(KHR_cooperative_matrix KHR_cooperative_matrix with_khr)
check_extension(NV_cooperative_matrix2 NV_cooperative_matrix2 with_nv2)

# Compiles shaders/SOURCE.comp to NAME.inc, the words of a C array. The driver optimises a shader
# once it is specialised, so glslc does not.
file(GLOB shader_includes CONFIGURE_DEPENDS shaders/*.glsl shaders/*.h)
function(add_shader name source version)
  set(path "${CMAKE_CURRENT_SOURCE_DIR}/shaders/${source}.comp")
  add_custom_command(
    OUTPUT ${name}.inc DEPENDS "${path}" ${shader_includes} "${glslc}" VERBATIM
    COMMAND "${glslc}" --target-env=vulkan${version} -mfmt=c -Werror ${ARGN} "${path}" -o ${name}.inc)
  set(shaders ${shaders} ${name}.inc PARENT_SCOPE)
endfunction()
foreach(name attention attention_decode attention_merge elementwise expand fft gather line matvec
             matvec_packed normalise product reduce rotary transpose window)
  add_shader(${name} ${name} 1.2)
endforeach()
add_shader(attention_step attention_decode 1.2 -DSTORES)
add_shader(product_integers product 1.2 -DINTEGERS)
add_shader(product_blocks product 1.2 -DBLOCKS)
if(with_dots)
  add_shader(matvec_dots matvec_packed 1.3 -DINTEGER_DOTS)
endif()
if(with_khr)
  add_shader(attention_khr attention 1.3 -DMATRICES)
  add_shader(product_blocks_khr product 1.3 -DMATRICES -DBLOCKS)
  add_shader(product_khr product 1.3 -DMATRICES)
endif()
if(with_nv2)
  add_shader(attention_nv2 attention_nv2 1.3)
  add_shader(product_nv2 product_nv2 1.3)
endif()

# Only Vulkan's folders are taken from the prefix, which may hold other libraries' headers too.
set(private_headers "${CMAKE_CURRENT_BINARY_DIR}/include")
file(REMOVE_RECURSE "${private_headers}")
file(COPY "${headers}/vulkan" DESTINATION "${private_headers}" FILES_MATCHING PATTERN *.h)
if(EXISTS "${headers}/vk_video")
  file(COPY "${headers}/vk_video" DESTINATION "${private_headers}")
endif()
add_library(tensoryard-vulkan-headers INTERFACE)
target_include_directories(tensoryard-vulkan-headers SYSTEM INTERFACE "${private_headers}")
target_compile_definitions(tensoryard-vulkan-headers INTERFACE VK_NO_PROTOTYPES
                           WITH_INTEGER_DOTS=${with_dots}
                           WITH_KHR_MATRICES=${with_khr} WITH_NV2_MATRICES=${with_nv2})

file(GLOB sources CONFIGURE_DEPENDS *.c lower/*.c)
tensoryard_add_plugin(vulkan ${sources} ${shaders})
target_include_directories(tensoryard-vulkan PRIVATE . "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(tensoryard-vulkan PRIVATE tensoryard-vulkan-headers)
