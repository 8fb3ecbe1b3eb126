# This folder also builds by itself: against an install, or with -DTENSORYARD_GIT=URL from source.
cmake_minimum_required(VERSION 3.20)
project(Hello LANGUAGES C)

if(TENSORYARD_GIT)
  include(FetchContent)
  FetchContent_Declare(Tensoryard GIT_REPOSITORY "${TENSORYARD_GIT}" GIT_TAG main)
  FetchContent_MakeAvailable(Tensoryard)
elseif(NOT TARGET Tensoryard::tensoryard)
  find_package(Tensoryard 1.0 REQUIRED)
endif()

add_executable(tensoryard-hello hello.c)
target_link_libraries(tensoryard-hello PRIVATE Tensoryard::tensoryard)
