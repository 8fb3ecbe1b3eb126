# An instrumented library cannot be linked by a plain compiler.
if(NOT TENSORYARD_SANITIZE)
  tensoryard_add_test(packaging-install COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_install.py")
  tensoryard_add_test(packaging-manual COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_manual.py")
  tensoryard_add_test(packaging-template LABELS slow
                      COMMAND ${pytest} --exitfirst "${CMAKE_CURRENT_SOURCE_DIR}/test_template.py")
endif()
