# The CPU plugin and tensoryard-check alone, which need no library built for the target.
cmake_minimum_required(VERSION 3.20)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
project(TensoryardAarch64 VERSION 1.0.0 LANGUAGES C)

set(top "${PROJECT_SOURCE_DIR}/../../..")
include(GNUInstallDirs)
include("${top}/sdk/cmake/TensoryardBuild.cmake")
add_subdirectory("${top}/sdk" sdk)
add_subdirectory("${top}/plugins/cpu" cpu)

# Only the kernels differ from the native build, so the rest is compiled quickly.
foreach(target tensoryard-cases tensoryard-check tensoryard-cpu)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
