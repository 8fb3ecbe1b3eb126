# A plugin that runs matmul on CBLAS. Copy this folder, and build it against an installed SDK:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && cmake --install build
cmake_minimum_required(VERSION 3.20)
project(TensoryardBlas VERSION 1.0 LANGUAGES C)

find_package(Tensoryard REQUIRED)
find_package(BLAS REQUIRED)
find_path(CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)

add_library(tensoryard-blas MODULE blas.c gram.c)
set_target_properties(tensoryard-blas PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_include_directories(tensoryard-blas PRIVATE "${CBLAS_INCLUDE_DIR}")
target_link_libraries(tensoryard-blas PRIVATE Tensoryard::sdk BLAS::BLAS)

install(TARGETS tensoryard-blas LIBRARY DESTINATION "${Tensoryard_PLUGIN_DIR}")
install(FILES blas.ini DESTINATION "${Tensoryard_PLUGIN_DIR}")
