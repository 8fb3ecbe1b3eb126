if(NOT TARGET tensoryard-llm)
  tensoryard_add_test(llm COMMAND sh -c "echo 'skipped: tensoryard-llm was not built' && exit 77")
  return()
endif()

add_executable(llm-dequantise dequantise.c)
target_link_libraries(llm-dequantise PRIVATE llm-parts)
tensoryard_add_suite(llm-sampler SOURCES sampler.c LIBRARIES llm-parts)

function(add_llm_test name labels)
  list(TRANSFORM ARGN REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/test_\\0.py" OUTPUT_VARIABLE files)
  tensoryard_add_test(llm-${name} COMMAND ${pytest} ${files} LABELS ${labels})
endfunction()

add_llm_test(engine "" command convert files tokenizers)
add_llm_test(devices slow backend splits)
add_llm_test(pretrained slow pretrained)
add_llm_test(transformers slow transformers)

# A sanitizer has its own allocator.
if(NOT TENSORYARD_SANITIZE)
  add_library(llm-count-allocations MODULE count_allocations.c)
  target_include_directories(llm-count-allocations PRIVATE "${PROJECT_SOURCE_DIR}/sdk/include")
  target_link_libraries(llm-count-allocations PRIVATE ${CMAKE_DL_LIBS})
endif()

if(TARGET tensoryard-vulkan)
  set(lavapipe /usr)
  if(TENSORYARD_VULKAN_TOOLS)
    set(lavapipe "${TENSORYARD_VULKAN_TOOLS}")
  endif()
  tensoryard_add_test(
    llm-vulkan LABELS slow
    COMMAND "${PROJECT_SOURCE_DIR}/tests/vulkan/on-lavapipe.sh" "${lavapipe}" ${pytest}
            "${CMAKE_CURRENT_SOURCE_DIR}/test_backend.py" --device vulkan:0 -k dequantiser)
endif()
