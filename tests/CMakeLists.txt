pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
set(TENSORYARD_PYTHON python3 CACHE STRING "The Python that runs the end-to-end tests")
set(needed "('gguf', 'onnx', 'onnxruntime', 'pytest')")
execute_process(COMMAND "${TENSORYARD_PYTHON}" -c
                        "from importlib.util import find_spec; exit(not all(map(find_spec, ${needed})))"
                RESULT_VARIABLE incomplete OUTPUT_QUIET ERROR_QUIET)
if(incomplete)
  message(STATUS "${TENSORYARD_PYTHON} lacks tests/requirements.txt, so its tests will be skipped")
  set(TENSORYARD_PYTHON "${CMAKE_CURRENT_SOURCE_DIR}/no-python.sh")
endif()
set(pytest "${TENSORYARD_PYTHON}" -B -m pytest -q -rs -p no:cacheprovider)

# Tests print and compare across integer types freely.
add_compile_options(-Wno-conversion)

# Registers a command as a test. Exit status 77 means skipped.
#   tensoryard_add_test(NAME COMMAND command... [LABELS label...])
# Labels: "threads" tests also run under TSan, and "slow" ones run under no sanitizer.
function(tensoryard_add_test name)
  cmake_parse_arguments(test "" "" "COMMAND;LABELS" ${ARGN})
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set(environment
      "XDG_CONFIG_HOME=${PROJECT_BINARY_DIR}/tests/config"
      "XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/tests/cache"
      "TENSORYARD_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
      "TENSORYARD_PLUGINS=${PROJECT_BINARY_DIR}/${TENSORYARD_PLUGIN_DIR}"
      "TENSORYARD_SOURCE=${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${test_LABELS}"
                                          ENVIRONMENT "${environment}")
endfunction()

# Builds only what the "threads" tests need.
add_custom_target(threads-tests)

# Builds the cmocka program test-NAME, and registers it.
#   tensoryard_add_suite(NAME SOURCES file... LIBRARIES target... [LABELS label...])
function(tensoryard_add_suite name)
  cmake_parse_arguments(suite "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(test-${name} ${suite_SOURCES})
  target_include_directories(test-${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(test-${name} PRIVATE ${suite_LIBRARIES} PkgConfig::cmocka m)
  tensoryard_add_test(${name} COMMAND test-${name} LABELS ${suite_LABELS})
  if("threads" IN_LIST suite_LABELS)
    add_dependencies(threads-tests test-${name})
  endif()
endfunction()

tensoryard_add_subdirectories(.)
