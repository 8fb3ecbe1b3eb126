# Builds fuzz-NAME from NAME.c and the other SOURCES, and registers a short seeded run of it.
# Clang with -fsanitize=fuzzer-no-link makes it a libFuzzer program; otherwise driver.c stands in.
#   tensoryard_add_fuzzer(NAME RUNS count [SOURCES file...] LIBRARIES target...)
function(tensoryard_add_fuzzer name)
  cmake_parse_arguments(fuzzer "" "RUNS" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(fuzz-${name} ${name}.c ${fuzzer_SOURCES})
  target_include_directories(fuzz-${name} PRIVATE "${PROJECT_SOURCE_DIR}/core")
  target_link_libraries(fuzz-${name} PRIVATE ${fuzzer_LIBRARIES} m)
  if(TENSORYARD_SANITIZE MATCHES "fuzzer-no-link")
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz-${name} PRIVATE fuzz-driver)
  endif()
  add_dependencies(fuzzers fuzz-${name})
  tensoryard_add_test(fuzz-${name} COMMAND "${TENSORYARD_PYTHON}" -B
                      "${CMAKE_CURRENT_SOURCE_DIR}/fuzz.py" ${name} --runs ${fuzzer_RUNS})
endfunction()

add_library(fuzz-driver OBJECT driver.c)
target_link_libraries(fuzz-driver PRIVATE tensoryard)
add_custom_target(fuzzers)
add_dependencies(fuzzers tensoryard-cpu tensoryard-sim)

set(cli "${PROJECT_SOURCE_DIR}/core/cli")
tensoryard_add_fuzzer(onnx RUNS 2000 LIBRARIES tensoryard-onnx)
tensoryard_add_fuzzer(npy RUNS 5000 SOURCES "${cli}/npy.c" "${cli}/files.c"
                      LIBRARIES tensoryard tensoryard-sdk)
tensoryard_add_fuzzer(ini RUNS 2000 LIBRARIES tensoryard)
tensoryard_add_fuzzer(builder RUNS 300 SOURCES builder_calls.c LIBRARIES tensoryard tensoryard-sdk)
if(TARGET llm-parts)
  tensoryard_add_fuzzer(gguf RUNS 2000 LIBRARIES llm-parts)
endif()
