# The host code that the CUDA and HIP plugins share. It is built only for a plugin that links it.
file(GLOB sources CONFIGURE_DEPENDS *.c runtime/*.c)
add_library(tensoryard-gpu OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(tensoryard-gpu PUBLIC . runtime)
target_link_libraries(tensoryard-gpu PUBLIC tensoryard-sdk)
