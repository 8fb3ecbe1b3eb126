set(TENSORYARD_MPI AUTO CACHE STRING "Build the MPI plugin: AUTO, ON or OFF")
set_property(CACHE TENSORYARD_MPI PROPERTY STRINGS AUTO ON OFF)
if(NOT TENSORYARD_MPI)
  return()
endif()
find_package(MPI 3.1 QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  if(NOT TENSORYARD_MPI STREQUAL "AUTO")
    message(FATAL_ERROR "TENSORYARD_MPI is ON, but no MPI of version 3.1 or later was found. Put "
                        "its mpicc on the PATH, or set MPI_HOME.")
  endif()
  message(STATUS "No MPI of version 3.1 or later: the mpi plugin is not built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c client/*.c link/*.c server/*.c)
tensoryard_add_plugin(mpi ${sources})
target_include_directories(tensoryard-mpi PRIVATE .)
target_link_libraries(tensoryard-mpi PRIVATE MPI::MPI_C)
# A cluster's MPI is seldom on the default library path. MPI's threads and the exit handler outlive
# every host, so the library is never unmapped.
set_target_properties(tensoryard-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
target_link_options(tensoryard-mpi PRIVATE LINKER:-z,nodelete)
