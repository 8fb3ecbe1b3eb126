# The op definitions and the kit, linked statically into plugins and their hosts.
file(GLOB sources CONFIGURE_DEPENDS kit/*.c ops/*.c)
add_library(tensoryard-sdk STATIC ${sources})
add_library(Tensoryard::sdk ALIAS tensoryard-sdk)
set_target_properties(tensoryard-sdk PROPERTIES EXPORT_NAME sdk)
foreach(folder include kit/include ops/include)
  target_include_directories(tensoryard-sdk
                             PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${folder}>")
endforeach()
target_link_libraries(tensoryard-sdk PUBLIC m ${CMAKE_DL_LIBS})
# It is part of libtensoryard, so what only rewrites nodes is compiled for size.
tensoryard_optimise(-Os ops/*parts.c ops/attention.c ops/expect.c ops/fft.c ops/indexing.c
                    ops/movement.c ops/norm.c ops/pool.c ops/quantize.c ops/ranking.c ops/rotary.c
                    ops/softmax.c ops/vendor.c ops/convolution.c ops/window.c)
# Weights are converted by these loops as they load.
tensoryard_optimise(-O3 kit/copy.c kit/dequantise.c kit/half.c kit/values.c)

install(TARGETS tensoryard-sdk EXPORT TensoryardSdkTargets ARCHIVE COMPONENT development
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/ kit/include/ ops/include/ TYPE INCLUDE COMPONENT development)

# The package that find_package(Tensoryard) finds.
include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Tensoryard")
configure_package_config_file(cmake/TensoryardConfig.cmake.in TensoryardConfig.cmake
                              INSTALL_DESTINATION "${package_folder}"
                              PATH_VARS TENSORYARD_PLUGIN_DIR)
write_basic_package_version_file(TensoryardConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT TensoryardSdkTargets NAMESPACE Tensoryard:: DESTINATION "${package_folder}"
        COMPONENT development)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/TensoryardConfig.cmake"
              "${CMAKE_CURRENT_BINARY_DIR}/TensoryardConfigVersion.cmake"
        DESTINATION "${package_folder}" COMPONENT development)

# The template is a project of its own, which is built against an install.
install(DIRECTORY template DESTINATION "${CMAKE_INSTALL_DATADIR}/tensoryard" COMPONENT development)
add_subdirectory(check)
