add_library(cpu-rig STATIC rig.c)
target_link_libraries(cpu-rig PUBLIC tensoryard-sdk PkgConfig::cmocka Threads::Threads
                                     ${CMAKE_DL_LIBS})
target_compile_definitions(cpu-rig PRIVATE "CPU_PLUGIN=\"$<TARGET_FILE:tensoryard-cpu>\"")
add_dependencies(cpu-rig tensoryard-cpu)

tensoryard_add_suite(cpu-products SOURCES products.c LIBRARIES cpu-rig)
tensoryard_add_suite(cpu-quantised SOURCES quantised.c LIBRARIES cpu-rig)
tensoryard_add_suite(cpu-ops SOURCES ops.c LIBRARIES cpu-rig)
tensoryard_add_suite(cpu-device SOURCES device.c LIBRARIES cpu-rig LABELS threads)
tensoryard_add_suite(cpu-tied SOURCES tied.c LIBRARIES run-rig tensoryard)

add_executable(bench-cpu-kernels ../bench/cpu_kernels.c)
target_link_libraries(bench-cpu-kernels PRIVATE cpu-rig)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  add_library(bench-hide-avx512 MODULE ../bench/hide_avx512.c)
  set_target_properties(bench-hide-avx512 PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY
                                                               "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endif()

# An instruction set that the processor lacks gives no device, and so a skipped test.
foreach(isa portable avx2 avx512)
  tensoryard_add_test(cpu-conformance-${isa}
                      COMMAND tensoryard-check $<TARGET_FILE:tensoryard-cpu> --set isa=${isa})
endforeach()
# These differ from the sets that they extend only in block-quantised products.
foreach(isa avx2-vnni avx512-vnni amx)
  tensoryard_add_test(
    cpu-conformance-${isa} COMMAND tensoryard-check $<TARGET_FILE:tensoryard-cpu> --set isa=${isa}
                                   --only matmul
    LABELS slow)
endforeach()
# The suites above already take these two through the sanitizers.
set_tests_properties(cpu-conformance-avx2 cpu-conformance-avx512 PROPERTIES LABELS slow)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  tensoryard_add_test(
    cpu-neon COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/aarch64/check.sh" "${CMAKE_CURRENT_BINARY_DIR}/aarch64"
                     -G "${CMAKE_GENERATOR}" -DTENSORYARD_WERROR=${TENSORYARD_WERROR}
    LABELS slow)
endif()
