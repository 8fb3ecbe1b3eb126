# Settings and functions that every folder of the build shares.
# The build tree has the layout of an install, so programs find their plugins in both.

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" tensoryard_is_top)
if(tensoryard_is_top AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(TENSORYARD_WERROR "Treat warnings as errors" OFF)
set(TENSORYARD_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE TY_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
# -O3 only makes most of this code larger. A project that includes this one and names no build type
# gets optimised kernels too.
add_compile_options($<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
if(TENSORYARD_WERROR)
  add_compile_options(-Werror)
endif()
if(TENSORYARD_SANITIZE)
  add_compile_options(-fsanitize=${TENSORYARD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TENSORYARD_SANITIZE})
endif()

# Some distributions give these as absolute paths, which the build tree could not mirror.
foreach(folder IN ITEMS BINDIR LIBDIR LIBEXECDIR)
  cmake_path(IS_PREFIX CMAKE_INSTALL_PREFIX "${CMAKE_INSTALL_${folder}}" NORMALIZE is_in_prefix)
  if(is_in_prefix)
    cmake_path(RELATIVE_PATH CMAKE_INSTALL_${folder} BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  endif()
endforeach()

set(TENSORYARD_PLUGIN_DIR "${CMAKE_INSTALL_LIBDIR}/tensoryard/plugins")
set(TENSORYARD_PLUGIN_DESTINATION "${TENSORYARD_PLUGIN_DIR}")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}")
file(RELATIVE_PATH library_from_program "${CMAKE_INSTALL_FULL_BINDIR}"
     "${CMAKE_INSTALL_FULL_LIBDIR}")
set(CMAKE_INSTALL_RPATH "$ORIGIN/${library_from_program}" "$ORIGIN")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Adds every folder under `parent` that has a CMakeLists.txt.
function(tensoryard_add_subdirectories parent)
  file(GLOB lists CONFIGURE_DEPENDS "${parent}/*/CMakeLists.txt")
  foreach(list IN LISTS lists)
    get_filename_component(folder "${list}" DIRECTORY)
    add_subdirectory("${folder}")
  endforeach()
endfunction()

# Gives the files that match the patterns their own level, such as -Os, in any build but Debug.
function(tensoryard_optimise level)
  file(GLOB files ${ARGN})
  set_property(SOURCE ${files} APPEND PROPERTY COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:${level}>)
endfunction()

# Installs a shared library that exports the symbols of the folder's exports.map, as Tensoryard::NAME.
function(tensoryard_publish_library target name)
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  add_library(Tensoryard::${name} ALIAS ${target})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
                                              "$<BUILD_INTERFACE:${TENSORYARD_SDK_INCLUDE}>")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}"
                                        LINKER:--no-undefined-version LINKER:-Bsymbolic-functions)
  set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION} EXPORT_NAME ${name}
                                             SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS "${exports}")
  install(TARGETS ${target} EXPORT TensoryardLibraryTargets
          LIBRARY COMPONENT library NAMELINK_COMPONENT development
          INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(DIRECTORY include/ TYPE INCLUDE COMPONENT development)
endfunction()

# Builds and installs libtensoryard-NAME.so from the other arguments, with the folder's NAME.ini.
# The target is tensoryard-NAME.
function(tensoryard_add_plugin name)
  set(folder "${PROJECT_BINARY_DIR}/${TENSORYARD_PLUGIN_DIR}")
  add_library(tensoryard-${name} MODULE ${ARGN})
  target_link_libraries(tensoryard-${name} PRIVATE tensoryard-sdk Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(tensoryard-${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}"
                                                      INSTALL_RPATH "")
  configure_file(${name}.ini "${folder}/${name}.ini" COPYONLY)
  install(TARGETS tensoryard-${name} LIBRARY DESTINATION "${TENSORYARD_PLUGIN_DESTINATION}"
          COMPONENT ${name})
  install(FILES ${name}.ini DESTINATION "${TENSORYARD_PLUGIN_DESTINATION}" COMPONENT ${name})
endfunction()
