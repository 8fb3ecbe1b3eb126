set(link "${PROJECT_SOURCE_DIR}/plugins/mpi/link")
if(NOT TARGET tensoryard-mpi)
  tensoryard_add_test(mpi COMMAND sh -c "echo 'skipped: the mpi plugin is not built' && exit 77")
  return()
endif()
find_package(MPI 3.1 REQUIRED QUIET COMPONENTS C)

tensoryard_add_suite(mpi-messages SOURCES messages.c "${link}/codec.c" "${link}/table.c"
                     "${link}/wire.c" LIBRARIES tensoryard-sdk)
target_include_directories(test-mpi-messages PRIVATE "${link}/..")

# Rank 0 of the jobs that the Python tests start.
add_executable(test-mpi-driver driver.c)
target_link_libraries(test-mpi-driver PRIVATE tensoryard-sdk PkgConfig::cmocka)
add_executable(test-mpi-program program.c)
target_link_libraries(test-mpi-program PRIVATE tensoryard MPI::MPI_C)

set(cards "${PROJECT_BINARY_DIR}/tests/cards")
add_library(card MODULE card.c)
target_link_libraries(card PRIVATE tensoryard-sdk)
target_compile_definitions(card PRIVATE SIM_LIBRARY="$<TARGET_FILE:tensoryard-sim>")
set_target_properties(card PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${cards}")
file(WRITE "${cards}/card.ini" "[plugin]\nname = card\nlibrary = libcard.so\nprobe = inline\n")

set(launched "${CMAKE_COMMAND}" -E env "TENSORYARD_MPIEXEC=${MPIEXEC_EXECUTABLE}" ${pytest})
set(contract ${launched} "${CMAKE_CURRENT_SOURCE_DIR}/test_contract.py")
tensoryard_add_test(mpi-contract COMMAND ${contract} -k "not conforms")
tensoryard_add_test(mpi-check COMMAND ${contract} -k conforms LABELS slow)
foreach(name IN ITEMS jobs models)
  tensoryard_add_test(mpi-${name} COMMAND ${launched} "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py"
                      LABELS slow)
endforeach()
