# Builds one of the shipped plugins against an installed SDK, and installs it beside that SDK's own.
set(name "${TENSORYARD_ONLY_PLUGIN}")
if(NOT EXISTS "${PROJECT_SOURCE_DIR}/plugins/${name}/${name}.ini")
  message(FATAL_ERROR "There is no plugin ${name}. TENSORYARD_ONLY_PLUGIN is one of cpu, cuda, hip, "
                      "mpi, sim and vulkan.")
endif()
find_package(Tensoryard ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} REQUIRED CONFIG)
add_library(tensoryard-sdk ALIAS Tensoryard::sdk)
get_target_property(TENSORYARD_SDK_INCLUDE Tensoryard::sdk INTERFACE_INCLUDE_DIRECTORIES)
set(TENSORYARD_PLUGIN_DESTINATION "${Tensoryard_PLUGIN_DIR}")

# A missing toolkit is now an error.
string(TOUPPER "${name}" switch)
set(TENSORYARD_${switch} ON CACHE STRING "" FORCE)
add_subdirectory(plugins/gpu)
add_subdirectory(plugins/${name})
