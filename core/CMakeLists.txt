pkg_check_modules(inih REQUIRED IMPORTED_TARGET inih)

# Compiled once, for the shared library and for the tests of its insides.
file(GLOB sources CONFIGURE_DEPENDS base/*.c config/*.c loader/*.c graph/*.c plan/*.c run/*.c)
add_library(tensoryard-core STATIC ${sources})
target_include_directories(tensoryard-core PUBLIC . include)
target_link_libraries(tensoryard-core PUBLIC tensoryard-sdk PkgConfig::inih Threads::Threads
                                             ${CMAKE_DL_LIBS})

add_library(tensoryard SHARED $<TARGET_OBJECTS:tensoryard-core>)
target_link_libraries(tensoryard PRIVATE tensoryard-sdk PkgConfig::inih Threads::Threads
                                         ${CMAKE_DL_LIBS})
tensoryard_publish_library(tensoryard tensoryard)
install(EXPORT TensoryardLibraryTargets NAMESPACE Tensoryard:: COMPONENT development
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/Tensoryard")

# What runs once, or waits for a device, is compiled for size.
tensoryard_optimise(-Os config/*.c loader/*.c graph/build_*.c plan/report*.c run/borrow.c
                    run/dlpack.c run/link*.c run/load.c run/p*.c run/sharding.c run/suspend.c
                    run/tensor_copy.c run/trace.c run/weights.c)
tensoryard_optimise(-O3 graph/evaluate.c)

tensoryard_add_subdirectories(.)
