pkg_check_modules(pcre2 IMPORTED_TARGET libpcre2-8)
if(NOT pcre2_FOUND)
  message(STATUS "tensoryard-llm is left out: it needs PCRE2 (libpcre2-8)")
  return()
endif()

# All but main.c is a library, for the tests and the fuzzer.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(llm-parts STATIC ${sources})
target_include_directories(llm-parts PUBLIC .)
target_link_libraries(llm-parts PUBLIC tensoryard PkgConfig::pcre2 m)

add_executable(tensoryard-llm main.c)
target_link_libraries(tensoryard-llm PRIVATE llm-parts)
install(TARGETS tensoryard-llm RUNTIME COMPONENT llm)
