file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c program/*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.c)
tensoryard_add_plugin(cpu ${sources})
target_include_directories(tensoryard-cpu PRIVATE .)
target_compile_options(tensoryard-cpu PRIVATE $<$<CONFIG:Release>:-O2>)

# Compiles the kernels for one instruction set, with the flags that follow its name.
function(tensoryard_cpu_kernels isa)
  set(target tensoryard-cpu-${isa})
  add_library(${target} OBJECT ${kernel_sources})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE tensoryard-sdk)
  target_compile_definitions(${target} PRIVATE CPU_ISA=${isa})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2> -ffp-contract=fast
                                           -fno-math-errno -Wno-psabi ${ARGN})
  target_link_libraries(tensoryard-cpu PRIVATE ${target})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # GCC's first scheduling pass moves a tile's loads so far up that its sums are spilled.
  tensoryard_cpu_kernels(neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
else()
  tensoryard_cpu_kernels(portable)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  tensoryard_cpu_kernels(avx2 -mavx2 -mfma -mf16c)
  tensoryard_cpu_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  # Tools that read the compilation database need to see each source only once.
  set_target_properties(tensoryard-cpu-portable tensoryard-cpu-avx2
                        PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
