# A sanitizer's runtime cannot be loaded into a Python that started without it.
if(NOT TENSORYARD_SANITIZE)
  tensoryard_add_test(python COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_binding.py")
endif()
