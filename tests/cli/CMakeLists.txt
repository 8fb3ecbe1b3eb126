foreach(name IN ITEMS commands discovery errors names npy)
  tensoryard_add_test(cli-${name} COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
endforeach()
