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

# The library is compiled for size, but for the hottest parts of planning and running.
target_compile_options(tensoryard-core PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Os>)
tensoryard_optimise(-O2 base/arena.c base/table.c graph/term.c plan/hazards.c plan/lower.c plan/pack.c
                    plan/realise.c plan/window.c run/cache.c run/dispatch.c
                    run/executor.c run/queue.c)
tensoryard_optimise(-O3 graph/evaluate.c)

tensoryard_add_subdirectories(.)
